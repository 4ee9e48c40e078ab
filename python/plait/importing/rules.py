"""Which axes of an op's operands belong together, as einsum's letters would say.

An op that has no rule here still runs, but needs every axis whole except the rows.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from plait.importing.canonical import CONVOLUTIONS, ELEMENTWISE_LOSSES
from plait.importing.program import Op, Value

Labels = Sequence[Hashable]  # one for each axis; None belongs with no other


@dataclass
class Rule:
    """Axes with one label are split together. The op sums over one that no result has."""

    operands: Sequence[Labels]  # the inputs, and then the results
    whole: set[Hashable] = field(default_factory=set)  # labels that cannot be split


# Those with an overload that some supported PyTorch does not tag as pointwise.
_ELEMENTWISE = set(
    f"""_to_copy detach expand dropout gate where masked_fill rsub __and__ __or__ floor_divide
    log_sigmoid hardswish leaky_relu leaky_relu_backward multiply divide subtract true_divide
    {ELEMENTWISE_LOSSES}""".split()
)
_ALONG_DIM = set(
    [
        "softmax",
        "_softmax",
        "_safe_softmax",
        "log_softmax",
        "_log_softmax",
        "cumsum",
        "cumprod",
        "slice",
        "narrow",
        "cat",
        "split",
        "split_with_sizes",
        "chunk",
        "sort",
        "topk",
        "glu",
    ]
)
_REDUCTIONS = set(
    [
        "sum",
        "mean",
        "amax",
        "amin",
        "max",
        "min",
        "var",
        "std",
        "logsumexp",
        "any",
        "all",
        "argmax",
        "linalg_vector_norm",
        "select",
        "unbind",
    ]
)
_SPATIAL = set(
    [
        "max_pool1d",
        "max_pool2d",
        "max_pool3d",
        "avg_pool1d",
        "avg_pool2d",
        "avg_pool3d",
        "adaptive_avg_pool1d",
        "adaptive_avg_pool2d",
        "adaptive_avg_pool3d",
    ]
)


def is_elementwise(op: Op) -> bool:
    is_tagged = torch.Tag.pointwise in getattr(op.target, "tags", ())
    return is_tagged or op.name in _ELEMENTWISE


def reduced_axes(op: Op) -> set[int] | None:
    """Nothing if the op is not a reduction of one tensor."""
    if op.name not in _REDUCTIONS or len(op.inputs) != 1:
        return None
    return _axes(op.args.get("dim"), op.first.rank)


def _axes(dims: Any, rank: int) -> set[int]:
    dims = [dims] if isinstance(dims, int) else dims or range(rank)
    return {dim % max(rank, 1) for dim in dims}


def _from_right(value: Value) -> Labels:
    return range(-value.rank, 0)


def _alike(op: Op, whole: Iterable[int]) -> Rule:
    """The operands line up from the right, and the op works along its result's axes `whole`."""
    rank = op.result.rank
    return Rule([_from_right(x) for x in op.inputs + op.results], {axis - rank for axis in whole})


def _reduction(op: Op, reduced: set[int]) -> Rule:
    axes = range(op.first.rank)
    kept = [axis for axis in axes if axis not in reduced or op.args.get("keepdim")]
    return Rule([axes] + [kept] * len(op.results), set(reduced))


def _stack(op: Op) -> Rule:
    axes = list(range(op.result.rank))
    (new,) = _axes(op.args["dim"], op.result.rank)
    return Rule([axes[:new] + axes[new + 1 :]] * len(op.inputs) + [axes], {new})


def _matmul(op: Op) -> Rule | None:
    a, b = op.inputs
    if min(a.rank, b.rank) < 2:
        return None
    shapes = ((a, "mk"), (b, "kn"), (op.result, "mn"))
    return Rule([[*_from_right(x)[:-2], *last] for x, last in shapes])


def _einsum(op: Op) -> Rule | None:
    left, arrow, right = op.args["equation"].replace(" ", "").partition("->")
    words = [*left.split(","), right]
    is_plain = arrow and all(len(set(word)) == len(word) for word in words)
    return Rule(words) if is_plain else None


def _convolution(op: Op) -> Rule | None:
    x, weight = op.inputs
    if x.rank != weight.rank or op.args["groups"] != 1:
        return None
    is_transposed = op.args.get("transposed", "transpose" in op.name)
    space = [None] * (x.rank - 2)
    return Rule([[*word, *space] for word in ("ni", "io" if is_transposed else "oi", "no")])


def _group_norm(op: Op) -> Rule:
    axes = range(op.result.rank)
    return Rule([axes] + [[1]] * (len(op.inputs) - 1) + [axes], set(axes[1:]))


def _embedding(op: Op) -> Rule:
    ids = range(op.args["indices"].rank)
    counted = ids if op.args["scale_grad_by_freq"] else ()
    return Rule(["ve", ids, [*ids, "e"]], {"v", *counted})


def _cross_entropy(op: Op) -> Rule | None:
    if op.first.rank < 2 or op.args["target"].rank == op.first.rank:
        return None
    places = list(range(op.result.rank))
    weight = ["c"] if op.args["weight"] else []
    return Rule([[0, "c", *places[1:]], places, *weight, places], {"c"})


def _attention(op: Op) -> Rule:
    keys = "bhtd" if op.args["key"].shape[1] == op.args["query"].shape[1] else "bgtd"
    return Rule(["bhsd", keys, keys, "bsx", "bhsd"], set("stdx"))


def _pad(op: Op) -> Rule:
    """The amounts come in pairs, from the last axis on."""
    last = op.result.rank - 1
    return _alike(op, [last - i // 2 for i, amount in enumerate(op.args["pad"]) if amount != 0])


def _last(op: Op, count: int) -> Rule:
    return _alike(op, range(op.result.rank - count, op.result.rank))


_RULES: dict[str, Callable[[Op], Rule | None]] = {
    "matmul": _matmul,
    "einsum": _einsum,
    "stack": _stack,
    "group_norm": _group_norm,
    "embedding": _embedding,
    "cross_entropy_loss": _cross_entropy,
    "attention": _attention,
    # `Factoring` joins the vectors' "v" with "c", unless a reshape cuts the channels.
    "normalize": lambda op: Rule(["bchw", *"vvvv", "bchw"], set("hw")),
    "head_loss": lambda op: Rule([*("bse", "ve", "bs", "v")[: len(op.inputs)], ""], {"e"}),
    **dict.fromkeys(CONVOLUTIONS.split(), _convolution),
    **dict.fromkeys(
        ["layer_norm", "rms_norm"], lambda op: _last(op, len(op.args["normalized_shape"]))
    ),
    **dict.fromkeys(["pad", "constant_pad_nd"], _pad),
    **dict.fromkeys(["tril", "triu"], lambda op: _last(op, 2)),
    **dict.fromkeys(
        ["flip", "roll"], lambda op: _alike(op, _axes(op.args["dims"], op.result.rank))
    ),
}


def known_rule(op: Op) -> Rule | None:
    if op.name in _RULES:
        return _RULES[op.name](op)
    if is_elementwise(op):
        return _alike(op, [])
    if (reduced := reduced_axes(op)) is not None:
        return _reduction(op, reduced)
    if op.name in _ALONG_DIM:
        return _alike(op, _axes(op.args["dim"], op.result.rank))
    if op.name in _SPATIAL:
        return _last(op, int(op.name[-2]))
    if op.name.startswith("upsample_") and len(op.inputs) == 1:
        return _last(op, op.result.rank - 2)
    return None


def rule_of(op: Op) -> Rule:
    return known_rule(op) or Rule([[None] * x.rank for x in op.inputs + op.results])
