"""Names the dimensions that tensor parallelism splits: heads, hidden widths and the vocabulary.

The names decide only how much the ranks exchange. Each op's signature keeps any choice correct.
"""

from collections import defaultdict
from collections.abc import Iterator

from plait.importing.canonical import CONVOLUTIONS
from plait.importing.factors import Factor, Factoring
from plait.importing.program import Op, Value, before_views
from plait.importing.sizes import is_symbolic

# `--tp` cannot exceed any named size, so a small one is better left whole.
_LEAST_WIDTH = 8


class _Namer:
    def __init__(self, ops: list[Op], factoring: Factoring) -> None:
        self.ops = [op for op in ops if not factoring.is_view(op)]
        self.factoring = factoring
        self.needed_whole: set[Factor] = set()
        self.summed: set[Factor] = set()

        # The dimensions that would compete with each for the ranks: those of one value or op.
        self.rivals: dict[Factor, set[Factor]] = defaultdict(set)
        for value in factoring.values:
            dims = factoring.dims(value)
            for i, dim in enumerate(dims):
                self.rivals[dim].update(dims[:i], dims[i + 1 :])
        for op in self.ops:
            self.note(op)

    def note(self, op: Op) -> None:
        free: set[Factor] = set()
        for value, labels in zip(op.inputs + op.results, self.factoring.labels(op), strict=True):
            for axis, label in zip(self.factoring.axes(value), labels, strict=True):
                if label is not None:
                    free.update(axis)
                elif value.weighted:
                    self.needed_whole.update(axis)
        if op.name == "attention":
            return  # its heads and KV heads go together
        for dim in free:
            self.rivals[dim] |= free - {dim}
        self.summed |= free.difference(*map(self.factoring.dims, op.results))

    def name(self, dims: list[Factor], role: str, least: int = 2) -> None:
        """Gives the role to the first of `dims` that can take it."""
        for dim in dims:
            rivals = self.rivals[dim]
            if dim.role or is_symbolic(dim.size) or dim.size < least or dim in rivals:
                continue
            if not any(rival.role for rival in rivals):
                dim.role = role
                return

    def of(self, *names: str) -> Iterator[Op]:
        return (op for op in self.ops if op.name in names)

    def name_heads(self) -> None:
        for op in self.of("attention"):
            self.name(self.factoring.axes(op.result)[1], "heads")
        for op in self.of("attention"):
            self.name_kv_heads(op)
        for op in self.of("matmul", "einsum"):
            if len(op.inputs) == 2 and all(x.weighted and x.rowed for x in op.inputs):
                first, second = map(self.factoring.dims, op.inputs)
                shared = [
                    dim for dim in self.factoring.dims(op.result) if dim in first and dim in second
                ]
                self.name(shared, "heads")

    def name_kv_heads(self, op: Op) -> None:
        """Neighbouring ranks may hold one KV head, and each a part of its gradient. That is right
        only if no op needs all the heads or sums over them, and all attentions read them alike."""
        kv_heads = self.factoring.axes(op.args["key"])[1]
        if len(kv_heads) != 1:
            return
        (dim,) = kv_heads
        readers = {
            self.readers_of(dim, other)
            for other in self.of("attention", "normalize")
            if any(dim in self.factoring.dims(x) for x in other.inputs)
        }
        weights = [self.factoring.dims(x) for x in self.factoring.values if x.source]
        if (
            dim.role
            or dim in self.needed_whole | self.summed
            or any(dim in dims[1:] for dims in weights)
            or any(rival.role for rival in self.rivals[dim])
        ):
            return
        if len(readers) == 1 and (count := readers.pop()):
            dim.role, dim.readers = "kv_heads", count

    def readers_of(self, dim: Factor, op: Op) -> int | None:
        """The query heads for each KV head, if `dim` is the op's KV heads and those are split."""
        if op.name != "attention":
            return None  # batch norm may gather its channels
        heads, *shared = (self.factoring.axes(x)[1] for x in op.inputs[:3])
        is_split = [head.role for head in heads] == ["heads"]
        return heads[0].size // dim.size if is_split and shared == [[dim], [dim]] else None

    def name_vocabulary(self) -> None:
        tables = [op.args["weight"] for op in self.of("embedding") if op.args["indices"].rowed]
        words = max((table.shape[0] for table in tables), default=0)
        heads = [op.args["weight"] for op in self.of("head_loss") if op.first.shape[1] != 1]
        for table in heads + [table for table in tables if table.shape[0] == words]:
            self.name(self.factoring.axes(table)[0], "vocab", _LEAST_WIDTH)

    def widths_of(self, op: Op, weight: Value) -> list[Factor]:
        dims = self.factoring.dims(weight)
        made = [dim for dim in self.factoring.dims(op.result) if dim in dims]
        return sorted(made, key=lambda dim: 0 if is_symbolic(dim.size) else -dim.size)

    def name_widths(self) -> None:
        """First those that cost no gather, and then one for each weight that is still whole."""
        widths = [
            self.widths_of(op, weight)
            for op in self.of("matmul", "einsum", *CONVOLUTIONS.split())
            for weight in op.inputs
            if weight.weighted and before_views(weight).source
        ]
        for dims in widths:
            hidden = [dim for dim in dims if dim in self.summed and dim not in self.needed_whole]
            self.name(hidden, "mlp", _LEAST_WIDTH)
        for dims in widths:
            self.name(dims, "mlp", _LEAST_WIDTH)


def name_roles(ops: list[Op], factoring: Factoring) -> None:
    namer = _Namer(ops, factoring)
    namer.name_heads()
    namer.name_vocabulary()
    namer.name_widths()
