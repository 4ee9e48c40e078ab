"""One spelling for each of the things that ATen can spell in many ways.

Later steps know only `reshape` and `permute` as views, `matmul` as a product, `full` as a constant,
and no bias or reduction within another op.
"""

from collections.abc import Callable
from typing import Any

import torch

from plait.importing.program import Emitter, Op, Value, aten, before_views, map_leaves
from plait.importing.randomness import draws, recipe_for
from plait.importing.sizes import is_symbolic
from plait.importing.statistics import normalized

Rewrite = Callable[[Op, Emitter], Any]  # gives the op's results anew, or None to keep it

CONVOLUTIONS = "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution"
ELEMENTWISE_LOSSES = (
    "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div binary_cross_entropy "
    "binary_cross_entropy_with_logits"
)
_NONE, _MEAN = 0, 1  # ATen's reductions

_rewrites: dict[str, Rewrite] = {}


def _rewrites_of(names: str) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        _rewrites.update(dict.fromkeys(names.split(), rewrite))
        return rewrite

    return register


def canonical(op: Op, emit: Emitter) -> Any:
    """The op's results. Raises NotImplementedError, with the cause, if Plait cannot run it."""
    rewrite = _rewrites.get(op.name) or (_random if draws(op.target, op.args) else None)
    results = rewrite(op, emit) if rewrite else None
    return op.outputs if results is None else results


@_rewrites_of("alias clone contiguous lift_fresh lift_fresh_copy")
def _identity(op: Op, emit: Emitter) -> Any:
    return op.first


@_rewrites_of(
    "view reshape _unsafe_view view_as reshape_as flatten unflatten ravel squeeze unsqueeze"
)
def _reshape(op: Op, emit: Emitter) -> Any:
    return None if "dtype" in op.args else emit.reshape(op.first, op.result.shape)


@_rewrites_of("permute transpose swapaxes swapdims t numpy_T mT movedim moveaxis")
def _permute(op: Op, emit: Emitter) -> Any:
    # Where each axis goes shows in the sizes of a tensor whose sizes all differ.
    marked = torch.empty([axis + 2 for axis in range(op.first.rank)], device="meta")
    moved = op.target(marked, *list(op.args.values())[1:])
    return emit.permute(op.first, [size - 2 for size in moved.shape])


@_rewrites_of("to _to_copy type_as")
def _cast(op: Op, emit: Emitter) -> Any:
    return emit.cast(op.first, op.result.dtype)


@_rewrites_of("slice")
def _slice(op: Op, emit: Emitter) -> Any:
    return op.first if op.first.shape == op.result.shape else None


@_rewrites_of("expand expand_as broadcast_to broadcast_tensors")
def _expand(op: Op, emit: Emitter) -> Any:
    return [emit.expand(x, result.shape) for x, result in zip(op.inputs, op.results, strict=False)]


@_rewrites_of("copy")
def _copy(op: Op, emit: Emitter) -> Any:
    return emit.expand(emit.cast(op.args["src"], op.result.dtype), op.result.shape)


@_rewrites_of(
    "full full_like new_full zeros zeros_like new_zeros zero ones ones_like new_ones "
    "empty empty_like new_empty fill scalar_tensor"
)
def _constant(op: Op, emit: Emitter) -> Any:
    given = [op.args[name] for name in ("fill_value", "value", "s") if name in op.args]
    number = given[0] if given else int("ones" in op.name)
    if isinstance(number, Value):
        return emit.expand(emit.cast(number, op.result.dtype), op.result.shape)
    return emit.full(op.result.shape, number, op.result.dtype)


@_rewrites_of("cat concat concatenate")
def _cat(op: Op, emit: Emitter) -> Any:
    parts = [emit.cast(part, op.result.dtype) for part in op.first if 0 not in part.shape]
    if len(parts) == 1:
        return parts[0]
    return emit.call(aten.cat.default, parts, op.args["dim"], shape=op.result.shape)


@_rewrites_of("split split_with_sizes chunk tensor_split")
def _split(op: Op, emit: Emitter) -> Any:
    """Equal parts of a layer's output, as of queries, keys and values, become a dimension."""
    made = before_views(op.first)
    if bias := made.made_by("add"):
        made = before_views(bias.first)
    shape, dim = op.result.shape, op.args["dim"] % op.first.rank
    is_even = all(part.shape == shape for part in op.results) and not is_symbolic(shape[dim])
    if not (is_even and made.made_by("matmul", *CONVOLUTIONS.split())):
        return None
    stacked = emit.reshape(op.first, (*shape[:dim], len(op.results), *shape[dim:]))
    op.target, op.args = aten.unbind.int, {"self": stacked, "dim": dim}
    return None


def _plus(emit: Emitter, x: Value, bias: Value | None) -> Value:
    return emit.each(aten.add.Tensor, x, bias) if bias else x


def _times(emit: Emitter, x: Value, factor: Any) -> Value:
    return x if factor == 1 else emit.each(aten.mul.Tensor, x, factor)


@_rewrites_of("linear")
def _linear(op: Op, emit: Emitter) -> Any:
    if op.args["weight"].rank != 2:
        return None
    return _plus(emit, emit.matmul(op.first, emit.swap_last(op.args["weight"])), op.args["bias"])


@_rewrites_of("mm bmm addmm baddbmm")
def _product(op: Op, emit: Emitter) -> Any:
    product = _times(emit, emit.matmul(*op.inputs[-2:]), op.args.get("alpha", 1))
    beta = op.args.get("beta", 0)
    return _plus(emit, product, _times(emit, op.first, beta) if beta else None)


@_rewrites_of(CONVOLUTIONS)
def _convolution(op: Op, emit: Emitter) -> Any:
    bias, op.args["bias"] = op.args["bias"], None
    ones = (1,) * (op.args["weight"].rank - 2)
    return _plus(emit, op.result, bias and emit.reshape(bias, bias.shape + ones))


@_rewrites_of("embedding embedding_bag")
def _embedding(op: Op, emit: Emitter) -> Any:
    op.args["sparse"] = False


@_rewrites_of("dropout native_dropout feature_dropout")
def _dropout(op: Op, emit: Emitter) -> Any:
    x = op.first
    if op.args["train"] is False:
        return [x, None]
    if op.name != "feature_dropout":
        return [emit.dropout(x, op.args["p"]), None]
    channels = emit.full(x.shape[:2] + (1,) * (x.rank - 2), 1, x.dtype)
    return emit.each(aten.mul.Tensor, x, emit.dropout(channels, op.args["p"]))


@_rewrites_of("scaled_dot_product_attention")
def _attention(op: Op, emit: Emitter) -> Any:
    """Its dropout is no reason to refuse it: attention.py rewrites every one."""


def _random(op: Op, emit: Emitter) -> Any:
    recipe = recipe_for(op.target)
    if not recipe:
        raise NotImplementedError(
            f"{op.name} draws random numbers, which would differ between layouts; draw them with "
            "torch.rand, torch.randn or nn.Dropout, or pass them in with the batch"
        )
    args = map_leaves(
        op.args, lambda x: emit.each(aten.detach.default, x) if isinstance(x, Value) else x
    )
    uniform = emit.own("uniform", {}, op.result.shape, torch.float32)
    return emit.cast(recipe(emit.each, uniform, args), op.result.dtype)


@_rewrites_of(
    "batch_norm instance_norm native_batch_norm _native_batch_norm_legit "
    "_native_batch_norm_legit_functional"
)
def _batch_norm(op: Op, emit: Emitter) -> Any:
    if not (
        op.args.get("running_mean") and op.args.get("training", op.args.get("use_input_stats"))
    ):
        return None
    return [normalized(op, emit)] + [None] * (len(op.outputs) - 1)


@_rewrites_of("cross_entropy_loss nll_loss nll_loss_nd nll_loss2d " + ELEMENTWISE_LOSSES)
def _loss(op: Op, emit: Emitter) -> Any:
    """A mean becomes a sum and a count."""
    reduction = op.args["reduction"]
    if reduction == _NONE:
        return None
    shape = op.first.shape
    if "ignore_index" in op.args:
        shape = shape[:1] + shape[2:] if len(shape) > 1 else ()
    each = emit.own(op.target, op.args | {"reduction": _NONE}, shape, op.result.dtype)
    if reduction != _MEAN:
        return emit.total(each)

    target = op.args["target"]
    if "ignore_index" not in op.args or target.dtype.is_floating_point:
        return emit.call(aten.mean.default, each, shape=())
    counts = emit.each(aten.ne.Scalar, target, op.args["ignore_index"], to=torch.bool)
    counts = emit.cast(counts, torch.int64)
    if weight := op.args["weight"]:
        classes = emit.each(aten.mul.Tensor, target, counts)
        weights = emit.call(aten.index.Tensor, weight, [classes], shape=target.shape)
        counts = emit.each(aten.mul.Tensor, weights, counts)
    return emit.each(aten.div.Tensor, emit.total(each), emit.total(counts))
