"""From ATen ops to Plait's graph. A view makes no node: it only changes how a value is read."""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from plait.importing.aten_nodes import SHAPE, AtenWriter
from plait.importing.canonical import CONVOLUTIONS
from plait.importing.factors import Factor, Factoring
from plait.importing.graph import UPDATE, AtenCall, Element, Graph, Layout, Operand, Stored
from plait.importing.precision import SOFTMAXES, STEEP, precise_values, read_by
from plait.importing.program import (
    NOISE,
    Kind,
    Op,
    Source,
    Value,
    aten,
    map_leaves,
    named_arguments,
)
from plait.importing.ranges import largest
from plait.importing.sizes import BATCH, LENGTHS, Limits, element_count

_EXACT_IN_FP32 = 1 << 24


def layout_for(
    axes: Sequence[Sequence[Factor]], is_complex: bool = False, sort: bool = True
) -> Layout:
    """Plait's own ops have the rows first, and then the length."""
    dims = [dim for axis in axes for dim in axis]
    has_one_length = sum(dim.size in LENGTHS for dim in dims) == 1

    def precedence(i: int) -> int:
        return (
            0 if dims[i].size == BATCH else 1 if has_one_length and dims[i].size in LENGTHS else 2
        )

    order = sorted(range(len(dims)), key=precedence) if sort else list(range(len(dims)))
    places = iter(order.index(i) for i in range(len(dims)))
    stored = [dims[i] for i in order] + [Factor(2)] * is_complex
    return Layout(
        tuple(stored or [Factor(1)]), tuple(tuple(next(places) for _ in axis) for axis in axes)
    )


def _element_for(dtype: torch.dtype) -> Element:
    return Element.FLOAT if dtype.is_floating_point or dtype.is_complex else Element.INTEGER


def _product_depth(op: Op, limits: Limits) -> int:
    """How many products go into each element of the result; 0 for an op of another kind."""
    if op.name == "matmul":
        return largest(op.first.shape[-1], {BATCH: (1,), **limits})
    if op.name in CONVOLUTIONS.split():
        return int(element_count(op.args["weight"].shape[1:]))
    return 0


class Lowering(AtenWriter):
    """Knows where each tensor lies, and runs any op through ATen."""

    def __init__(self, ops: list[Op], factoring: Factoring, graph: Graph, by_rows: bool) -> None:
        super().__init__(graph, by_rows)
        self.factoring = factoring
        self.operands: dict[Value, Operand] = {}
        self.noise = Stored((Factor(BATCH),), Element.INTEGER, Source(Kind.INPUT, NOISE))
        self.fallback_ops: Counter[str] = Counter()

        # The values through which the loss's gradient flows.
        self.live = set(ops[-1].results)
        for op in reversed(ops):
            if self.live.intersection(op.results):
                self.live.update(x for x in op.inputs if x.trained)
        self.precise = precise_values(ops)
        self.scores = read_by(SOFTMAXES, ops)
        self.magnified = read_by(STEEP, ops)
        self.used = {x for op in ops for x in op.inputs}
        graph.trained = {x.source for x in self.live if x.source}

    def salt(self, op: Op) -> int:
        name = f"{op.origin.module} {len(self.graph.nodes)}"
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7], "little")

    @functools.cached_property
    def step_noise(self) -> Stored:
        """For a value without rows, whose random numbers all rows of a step must share."""
        update = Operand(Stored((), Element.FLOAT, Source(Kind.INPUT, UPDATE)), (), torch.int64)
        noise = Operand(Stored((Factor(1),), Element.INTEGER), (), torch.int64)
        self.call(AtenCall(aten.alias.default, {"self": update}, [noise], [0]), [[], []], [])
        return noise.stored

    def operand(self, value: Value) -> Operand:
        if value not in self.operands:
            self._declare(value)
        return self.operands[value]

    def _declare(self, value: Value) -> None:
        source = value.source
        assert source is not None
        layout = layout_for(self.factoring.axes(value), sort=False)
        element = Element.COMPUTE if value.weighted else _element_for(value.dtype)
        if value.dtype.is_complex:
            raise NotImplementedError(f"the complex tensor {source.name}")
        if source.tensor is not None and element is Element.INTEGER:
            element = Element.FLOAT  # as all state is
            if source.tensor.long().abs().max() > _EXACT_IN_FP32:
                raise NotImplementedError(f"integers as large as those in {source.name}")
        stored = Stored(
            layout.dims,
            element,
            source,
            is_flexible=value.users == 1 and value.dtype.is_floating_point,
        )
        self.operands[value] = Operand(stored, layout.axes, value.dtype)

        # A rank is fed only its own rows, and can gather the others' only from a node.
        if value.has_rows and not self.by_rows:
            self.operands[value] = self.copy(value, self.operands[value], layout, element)

    def bind(self, value: Value, stored: Stored, axes: Sequence[Sequence[int]]) -> None:
        """Says where a result lies. It is copied if that is not in its own dimensions."""
        made = Operand(stored, tuple(map(tuple, axes)), value.dtype)
        own = self.factoring.axes(value)
        if made.layout.factors() != own:
            made = self.copy(value, made, layout_for(own), stored.element)
        self.operands[value] = made

    def copy(self, value: Value, x: Operand, layout: Layout, element: Element) -> Operand:
        pairs = enumerate(zip(x.layout.factors(), layout.factors(), strict=True))
        labels = [axis if before == after else None for axis, (before, after) in pairs]
        is_float = Element.INTEGER not in (x.stored.element, element)
        result = Operand(
            Stored(layout.dims, element), layout.axes, None if is_float else value.dtype
        )
        args = {"self": Operand(x.stored, x.axes, result.dtype)}
        self.call(
            AtenCall(aten.alias.default, args, [result], [0]), [labels, labels], [0] * value.trained
        )
        return Operand(result.stored, result.axes, value.dtype)

    def arranged(
        self, value: Value, layout: Layout | None = None, element: Element = Element.COMPUTE
    ) -> Stored:
        """The value in this layout, or in the one that it has, with this type of elements."""
        x = self.operand(value)
        layout = layout or x.layout
        may_narrow = value.weighted or (x.stored.source and not value.rowed)
        if (
            x.layout == layout
            and x.stored.is_flexible
            and may_narrow
            and element is Element.COMPUTE
        ):
            x.stored.element = element
        if x.layout != layout or x.stored.element is not element:
            x = self.copy(value, x, layout, element)
        x.stored.is_flexible = False
        return x.stored

    def view(self, op: Op) -> bool:
        """Returns false for any other op, and for a reshape that cuts across dimensions."""
        if op.name == "permute":
            x = self.operand(op.first)
            axes = [x.axes[axis] for axis in op.args["dims"]]
        elif self.factoring.is_view(op):
            x = self.operand(op.first)
            places = iter(place for axis in x.axes for place in axis)
            axes = [tuple(next(places) for _ in axis) for axis in self.factoring.axes(op.result)]
        elif op.name == "detach" and not op.first.trained and not op.first.weighted:
            x = self.operand(op.first)
            axes = list(x.axes)
        else:
            return False
        self.operands[op.result] = Operand(x.stored, tuple(axes), x.dtype)
        return True

    def through_aten(self, op: Op) -> None:
        depth = _product_depth(op, self.graph.limits)
        is_narrow = bool(depth) and op.result.weighted and op.result.dtype == torch.float32

        def operand(item: Any) -> Any:
            if not isinstance(item, Value):
                return item
            if is_narrow:
                return Operand(self.arranged(item), self.operand(item).axes, None)
            x = self.operand(item)
            if x.stored.source and item.weighted and op.name != "embedding":
                self.graph.wide.add(x.stored.source.name)
            return x

        args = map_leaves(op.args, operand)
        if op.name in ("expand", "reshape", "full"):
            args["shape" if op.name == "reshape" else "size"] = SHAPE

        labels: list[list[Hashable]] = self.factoring.labels(op)
        words, outputs, taken = labels[: len(op.inputs)], [], []
        for value, word in zip(op.results, labels[len(op.inputs) :], strict=True):
            if value not in self.used:
                continue
            layout = layout_for(self.factoring.axes(value), value.dtype.is_complex)
            stored = Stored(
                layout.dims, Element.COMPUTE if is_narrow else _element_for(value.dtype)
            )
            self.operands[value] = Operand(stored, layout.axes, value.dtype)
            outputs.append(Operand(stored, layout.axes, None if is_narrow else value.dtype))
            taken.append(op.outputs.index(value))
            words.append(word)

        is_live = bool(self.live.intersection(op.results))
        wanted = [i for i, x in enumerate(op.inputs) if is_live and x.trained]
        self.call(AtenCall(op.target, args, outputs, taken), words, wanted, depth)
        self.fallback_ops[op.name] += 1

    def repeated(self, value: Value, layout: Layout) -> Stored:
        """Keys or values with a copy of each head for every query head that reads it."""
        copies = math.prod(dim.size for dim in layout.factors()[1]) // value.shape[1]
        target = aten.repeat_interleave.self_int
        args = named_arguments(target, [self.operand(value), copies, 1], {})
        result = Operand(Stored(layout.dims, Element.COMPUTE), layout.axes, value.dtype)
        labels = ["rows", None, None, None]
        self.call(AtenCall(target, args, [result], [0]), [labels, labels], [0] * value.trained)
        return result.stored
