"""The model as ATen ops on whole tensors: the form in which the importer rewrites it."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from plait.errors import InputError
from plait.importing.sizes import BATCH, Binding, Shape, bind, element_count, symbols_in

aten = torch.ops.aten

NOISE = "noise"  # the input with each row's random key


class Kind(enum.Enum):
    INPUT = enum.auto()
    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    CONSTANT = enum.auto()  # a tensor that the module uses without registering it


@dataclass(eq=False)
class Source:
    """Where a value comes from, if no op computes it."""

    kind: Kind
    name: str
    tensor: torch.Tensor | None = None  # a stand-in, for a parameter
    aliases: list[str] = field(default_factory=list)
    trains: bool = False
    is_statistic: bool = False  # of batch norm, in training
    is_known: bool = False  # `tensor` has the values that a run will have


@dataclass(frozen=True)
class Origin:
    index: int = 0  # in the order of execution
    module: str = ""
    line: str = ""

    def refusal(self, cause: str) -> InputError:
        place = f"the module {self.module}" if self.module else "the model"
        return InputError(f"cannot import {place}{self.line and ', at '}{self.line}: {cause}")


@dataclass(eq=False, repr=False)
class Value:
    shape: Shape
    dtype: torch.dtype
    op: "Op | None" = None
    source: Source | None = None

    # What it depends on, as `ops_for` last found.
    reads: frozenset[str] = frozenset()  # inputs, and buffers whose values are not known
    weighted: bool = False  # a parameter
    trained: bool = False  # a trained parameter, through ops that have gradients
    rowed: bool = False  # the rows, or their number
    users: int = 0

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_rows(self) -> bool:
        return BATCH in symbols_in(self.shape)

    @property
    def is_scalar(self) -> bool:
        return bool(element_count(self.shape) == 1)

    def made_by(self, *names: str) -> "Op | None":
        return self.op if self.op and self.op.name in names else None


def leaves_of(item: Any) -> Iterator[Any]:
    """The items within nested lists and dicts."""
    if isinstance(item, list | tuple | dict):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from leaves_of(inner)
    else:
        yield item


def map_leaves(item: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(item, dict):
        return {key: map_leaves(inner, change) for key, inner in item.items()}
    if isinstance(item, list | tuple):
        return [map_leaves(inner, change) for inner in item]
    return change(item)


@dataclass(eq=False, repr=False)
class Op:
    target: Any  # an operator, or the name of one of Plait's own ops
    args: dict[str, Any]  # all of them, by their names and in their order
    origin: Origin
    outputs: list[Value | None] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.target if isinstance(self.target, str) else name_of(self.target)

    @property
    def inputs(self) -> list[Value]:
        return [item for item in leaves_of(self.args) if isinstance(item, Value)]

    @property
    def results(self) -> list[Value]:
        return [value for value in self.outputs if value]

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def first(self) -> Any:
        return next(iter(self.args.values()))


def name_of(target: Any) -> str:
    return str(target._schema.name.removeprefix("aten::"))


def named_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    declared = target._schema.arguments
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(declared)
    }


def call_operator(target: Any, args: Mapping[str, Any]) -> list[Any]:
    """The results, with those of lists in turn."""
    declared = target._schema.arguments
    positional = [args[argument.name] for argument in declared if not argument.kwarg_only]
    keywords = {argument.name: args[argument.name] for argument in declared if argument.kwarg_only}
    return list(leaves_of(target(*positional, **keywords)))


def broadcast(values: Sequence[Value]) -> Shape:
    rank = max(value.rank for value in values)
    shapes = [(1,) * (rank - value.rank) + value.shape for value in values]
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True))


@dataclass(frozen=True)
class Emitter:
    """Makes new ops in the place of an original one."""

    origin: Origin

    def own(self, target: Any, args: dict[str, Any], shape: Shape, dtype: torch.dtype) -> Value:
        op = Op(target, args, self.origin)
        op.outputs.append(Value(tuple(shape), dtype, op))
        return op.result

    def call(
        self, target: Any, *args: Any, shape: Shape, to: torch.dtype | None = None, **kwargs: Any
    ) -> Value:
        """The result has the type of the first tensor, unless `to` is given."""
        named = named_arguments(target, args, kwargs)
        dtype = to or next(item for item in leaves_of(named) if isinstance(item, Value)).dtype
        return self.own(target, named, shape, dtype)

    def each(self, target: Any, *args: Any, to: torch.dtype | None = None, **kwargs: Any) -> Value:
        """An elementwise op."""
        shape = broadcast([item for item in args if isinstance(item, Value)])
        return self.call(target, *args, shape=shape, to=to, **kwargs)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape == tuple(shape):
            return x
        return self.call(aten.reshape.default, x, list(shape), shape=shape)

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        shape = tuple(x.shape[axis] for axis in order)
        return self.call(aten.permute.default, x, list(order), shape=shape)

    def swap_last(self, x: Value) -> Value:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        if (swap := x.made_by("permute")) and swap.args["dims"] == order:
            original: Value = swap.first
            return original
        return self.permute(x, order)

    def expand(self, x: Value, shape: Shape) -> Value:
        if x.shape == tuple(shape):
            return x
        return self.call(aten.expand.default, x, list(shape), shape=shape)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if x.dtype == dtype else self.each(aten._to_copy.default, x, dtype=dtype, to=dtype)

    def full(self, shape: Shape, number: Any, dtype: torch.dtype) -> Value:
        return self.call(aten.full.default, list(shape), number, dtype=dtype, shape=shape, to=dtype)

    def total(self, x: Value) -> Value:
        return self.call(aten.sum.default, x, shape=())

    def matmul(self, a: Value, b: Value) -> Value:
        leading = broadcast([Value(x.shape[:-2], x.dtype) for x in (a, b)])
        return self.call(aten.matmul.default, a, b, shape=(*leading, *a.shape[-2:-1], b.shape[-1]))

    def dropout(self, x: Value, rate: float) -> Value:
        if rate == 1:
            return self.each(aten.mul.Tensor, x, 0)
        return self.own("dropout", {"self": x, "rate": float(rate)}, x.shape, x.dtype)


def replace(old: Value, new: Value) -> None:
    """Has the op that was just made for `new` compute `old`."""
    assert new.op is not None
    old.op = new.op
    old.op.outputs = [old]


def before_views(value: Value) -> Value:
    while view := value.made_by("reshape", "permute"):
        value = view.first
    return value


def ops_for(*results: Value) -> list[Op]:
    """The ops that the results need, in the order of execution. Updates the values' facts."""
    needed: dict[Op, None] = {}
    pending = list(results)
    while pending:
        op = pending.pop().op
        if op and op not in needed:
            needed[op] = None
            pending += op.inputs

    ordered: dict[Op, None] = {}

    def visit(op: Op) -> None:
        for value in op.inputs:
            value.users = 0
            if value.op and value.op not in ordered:
                visit(value.op)
        ordered[op] = None

    for op in sorted(needed, key=lambda op: op.origin.index):
        if op not in ordered:
            visit(op)
    for op in ordered:
        _note_dependencies(op)
    return list(ordered)


def source_value(source: Source, shape: Shape, dtype: torch.dtype) -> Value:
    weighted = source.kind is Kind.PARAMETER
    reads = frozenset([] if weighted or source.is_known else [source.name])
    value = Value(shape, dtype, None, source, reads, weighted, source.trains)
    value.rowed = value.has_rows
    return value


def _note_dependencies(op: Op) -> None:
    inputs = op.inputs
    for value in inputs:
        value.users += 1
    draws = [NOISE] if op.target in ("dropout", "uniform", "attention") else []
    reads = frozenset(draws).union(*(value.reads for value in inputs))
    passes_gradient = op.name != "detach" and any(value.trained for value in inputs)
    rowed = any(value.rowed for value in inputs) or BATCH in symbols_in(leaves_of(op.args))
    for result in op.results:
        result.reads = reads
        result.weighted = any(value.weighted for value in inputs)
        result.trained = passes_gradient and (
            result.dtype.is_floating_point or result.dtype.is_complex
        )
        result.rowed = rowed or result.has_rows


class Evaluator:
    """Computes values from some inputs, and remembers them."""

    def __init__(self, inputs: Mapping[str, torch.Tensor], binding: Binding) -> None:
        self.inputs = inputs
        self.binding = binding
        self.known: dict[Value, torch.Tensor] = {}

    def __call__(self, value: Value) -> torch.Tensor:
        if value in self.known:
            return self.known[value]
        if source := value.source:
            return self.inputs[source.name] if source.tensor is None else source.tensor

        assert value.op is not None
        args = map_leaves(value.op.args, self.argument)
        for output, tensor in zip(
            value.op.outputs, call_operator(value.op.target, args), strict=False
        ):
            if output:
                self.known[output] = tensor
        return self.known[value]

    def argument(self, item: Any) -> Any:
        return self(item) if isinstance(item, Value) else bind(item, self.binding)
