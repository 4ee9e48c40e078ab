"""Finds the ops through which one row depends on others, or on its place among them.

The check on numbers misses these where the example hides them: behind a random number, a factor of
zero, or rows that are all alike.
"""

from plait.importing.indices import indices_by_axis
from plait.importing.program import Op, Value, leaves_of
from plait.importing.rules import known_rule
from plait.importing.sizes import BATCH, Size, symbols_in

# These may join whole batches along the rows and part them again, so the check decides.
_JOINS_AND_CUTS = {
    "cat",
    "chunk",
    "narrow",
    "repeat_interleave",
    "slice",
    "slice_backward",
    "slice_scatter",
    "split",
    "split_with_sizes",
    "tensor_split",
}
_BROADCAST = ("cosine_similarity", "linalg_vecdot")  # before they count their `dim`
_CARRIERS = ("reshape", "permute", "expand", "repeat", "tile", "_to_copy")


def _has_rows(size: Size) -> bool:
    return BATCH in symbols_in([size])


def _row_numbers(x: Value | None) -> Value | None:
    """The `arange` over the rows of which it is a copy."""
    while x and (carrier := x.made_by(*_CARRIERS)):
        x = carrier.first
    return x if x and x.made_by("arange") and x.has_rows else None


def _makes_offsets(op: Op) -> bool:
    """Such as `arange(rows) * length + places`, with which a row finds its own elements."""
    return (
        op.name in ("add", "mul", "repeat_interleave", *_CARRIERS)
        and not op.result.dtype.is_floating_point
        and any(_row_numbers(x) or _are_offsets(x) for x in op.inputs)
    )


def _are_offsets(x: Value) -> bool:
    if not x.op or x.weighted or not x.has_rows or _row_numbers(x):
        return False
    return _makes_offsets(x.op)


def _picks_other_rows(op: Op) -> bool:
    """Each row picks itself in `logp[arange(rows), labels]`, and under a boolean mask."""
    for size, index in zip(op.first.shape, indices_by_axis(op), strict=False):
        numbers = _row_numbers(index)
        if index and (numbers or _has_rows(size)) and not (numbers and numbers.shape == (size,)):
            return True
    return False


def _works_along_rows(op: Op) -> bool:
    if rule := known_rule(op):
        made = rule.operands[len(op.inputs) :]
        kept = {label for word in made for label in word} - rule.whole - {None}
        return any(
            _has_rows(size) and label not in kept
            for x, word in zip(op.inputs, rule.operands, strict=False)
            for size, label in zip(x.shape, word, strict=True)
        )
    if not (isinstance(op.first, Value) and op.first.has_rows):
        return False
    if "batch_norm" in op.name:
        return bool(op.args.get("training"))
    dims = leaves_of([op.args.get(name) for name in ("dim", "dims", "dimension")])
    shape = max((x.shape for x in op.inputs), key=len) if op.name in _BROADCAST else op.first.shape
    return op.name == "take" or any(_has_rows(shape[d]) for d in dims if d is not None)


def mixes_rows(op: Op) -> bool:
    if op.name == "embedding_bag":  # whose offsets count the rows
        return bool(op.args["scale_grad_by_freq"]) and op.result.has_rows
    if _makes_offsets(op):
        return False
    if any(map(_are_offsets, op.inputs)):  # the check decides whether they stay within their rows
        return op.name not in ("index", "index_put", "index_select")
    if op.name in (*_CARRIERS, "arange"):
        return False
    if op.name in ("index", "index_put"):
        return _picks_other_rows(op)
    if any(map(_row_numbers, op.inputs)):
        return True
    if isinstance(op.target, str) or op.name in _JOINS_AND_CUTS:
        return False
    return any(map(_has_rows, op.args.values())) or _works_along_rows(op)
