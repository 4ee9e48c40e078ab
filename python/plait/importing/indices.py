"""Labels and other indices, which the host checks before a step.

Plait's kernels take an index beyond a table for one that another rank holds, and a failure in one
of ATen's would end the engine.
"""

from dataclasses import dataclass

import torch

from plait.errors import InputError
from plait.examples import NO_LABEL
from plait.importing.program import Op, Value, ops_for
from plait.importing.sizes import Size, is_symbolic


@dataclass(frozen=True)
class Indices:
    what: str
    value: Value
    end: Size
    ignored: int | None = None

    def check(self, given: torch.Tensor) -> None:
        is_wrong = (given < 0) | (given >= self.end)
        if self.ignored is not None:
            is_wrong &= given != self.ignored
        if is_wrong.any():
            first = int(given[is_wrong][0])
            raise InputError(f"{self.what} is {first}, but must be from 0 to {self.end - 1}")


def _indices_of(op: Op) -> Indices | None:
    args, into = op.args, f"an index into {op.origin.module or 'a tensor'}"
    if op.name == "embedding":
        return Indices(into, args["indices"], args["weight"].shape[0])
    if op.name in ("gather", "index_select") and op.first.rank > 0:
        return Indices(into, args["index"], op.first.shape[args["dim"]])
    if op.name == "head_loss":
        return Indices("a label", args["labels"], args["weight"].shape[0], NO_LABEL)
    if "ignore_index" in args and not args["target"].dtype.is_floating_point:
        classes = op.first.shape[min(1, op.first.rank - 1)]
        return Indices("a label", args["target"], classes, args["ignore_index"])
    return None


def indices_in(loss: Value) -> list[Indices]:
    """Those that follow from the batch alone."""
    found = filter(None, map(_indices_of, ops_for(loss)))
    return [x for x in found if not (x.value.weighted or is_symbolic(x.end))]
