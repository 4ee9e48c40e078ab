"""Labels and other indices, which the host checks before a step.

Plait's kernels take an index beyond a table for one that another rank holds, and a failure in one
of ATen's would end the engine.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from plait.errors import InputError
from plait.examples import NO_LABEL
from plait.importing.program import Evaluator, Op, Value, ops_for
from plait.importing.sizes import Size, bind, element_count

_WRAPPING = ("index_fill", "put", "take", "take_along_dim")


@dataclass(frozen=True)
class Indices:
    what: str
    value: Value
    end: Size
    ignored: Size | None = None
    wraps: bool = False  # a negative one counts from the end

    def check(self, evaluate: Evaluator) -> None:
        given, end = evaluate(self.value).long(), bind(self.end, evaluate.binding)
        start = -end if self.wraps else 0
        is_wrong = (given < start) | (given >= end)
        if self.ignored is not None:
            is_wrong &= given != bind(self.ignored, evaluate.binding)
        if is_wrong.any():
            first = int(given[is_wrong][0])
            raise InputError(f"{self.what} is {first}, but must be from {start} to {end - 1}")


def indices_by_axis(op: Op) -> list[Value | None]:
    """Those of `x[...]`, with None for each axis that is taken whole or by a mask."""
    found: list[Value | None] = []
    for index in op.args["indices"]:
        is_mask = index and index.dtype in (torch.bool, torch.uint8)
        found += [None] * index.rank if is_mask else [index]
    return found


def _indices_of(op: Op) -> Iterator[Indices]:
    args, into = op.args, f"an index into {op.origin.module or 'a tensor'}"
    has_labels = "ignore_index" in args or op.name == "multi_margin_loss"
    if op.name in ("embedding", "embedding_bag"):
        yield Indices(into, args["indices"], args["weight"].shape[0])
    elif op.name in ("index", "index_put"):
        pairs = zip(indices_by_axis(op), op.first.shape, strict=False)
        yield from (Indices(into, index, size, wraps=True) for index, size in pairs if index)
    elif op.name in _WRAPPING or (isinstance(args.get("index"), Value) and "dim" in args):
        shape, dim = op.first.shape, args.get("dim")
        end = shape[dim] if shape and dim is not None else element_count(shape)
        yield Indices(into, args.get("index") or args["indices"], end, wraps=op.name in _WRAPPING)
    elif op.name == "one_hot":
        yield Indices("a class of one_hot", op.first, op.result.shape[-1])
    elif op.name == "head_loss":
        yield Indices("a label", args["labels"], args["weight"].shape[0], NO_LABEL)
    elif has_labels and not args["target"].dtype.is_floating_point:
        classes = op.first.shape[min(1, op.first.rank - 1)]
        yield Indices("a label", args["target"], classes, args.get("ignore_index"))


def indices_in(*results: Value) -> list[Indices]:
    """Those that depend on no weight. Each comes before any that is computed from it."""
    return [x for op in ops_for(*results) for x in _indices_of(op) if not x.value.weighted]
