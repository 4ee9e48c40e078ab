"""Plait's graph, and the text of it that src/graph/text.h parses."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from plait.importing.factors import Factor
from plait.importing.program import Kind, Source
from plait.importing.ranges import largest
from plait.importing.sizes import BATCH, LENGTHS, Limits, is_symbolic

# The inputs that last a step, which the executor supplies.
LOSS_WEIGHT = "loss_weight"
UPDATE = "update"


class Element(enum.Enum):
    FLOAT = "fp32"
    COMPUTE = "bf16"  # src/models/imported.cpp puts the run's type in its place
    INTEGER = "int64"


@dataclass(eq=False, repr=False)
class Stored:
    """A value of the graph."""

    dims: tuple[Factor, ...]
    element: Element
    source: Source | None = None
    is_flexible: bool = False  # its writer can write any floating-point type


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in a value: for each axis, the places of the dimensions that make it."""

    dims: tuple[Factor, ...]
    axes: tuple[tuple[int, ...], ...]

    def factors(self) -> list[list[Factor]]:
        return [[self.dims[place] for place in axis] for axis in self.axes]


@dataclass(frozen=True)
class Operand:
    """A value as an ATen operator sees it. Without a type, it has the value's own."""

    stored: Stored
    axes: tuple[tuple[int, ...], ...]
    dtype: torch.dtype | None

    @property
    def layout(self) -> Layout:
        return Layout(self.stored.dims, self.axes)


@dataclass(frozen=True)
class AtenCall:
    target: Any
    args: dict[str, Any]
    outputs: list[Operand]
    taken: list[int]  # which of the operator's results they are


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Stored]
    outputs: list[Stored]
    attributes: dict[str, Any]
    block: int
    call: AtenCall | None = None


@dataclass
class Graph:
    limits: Limits
    nodes: list[Node] = field(default_factory=list)
    trained: set[Source] = field(default_factory=set)
    wide: set[str] = field(default_factory=set)  # the parameters that some op reads in fp32

    def sources(self) -> dict[Source, Stored]:
        return {x.source: x for node in self.nodes for x in node.inputs if x.source}

    def state(self) -> list[Source]:
        return [source for source in self.sources() if source.kind is not Kind.INPUT]


def is_padded(dim: Factor) -> bool:
    """A size such as seq + 1 has room for its largest value, and zeros beyond the actual one."""
    return is_symbolic(dim.size) and dim.size != BATCH and dim.size not in LENGTHS


def _dim_text(dim: Factor, limits: Limits) -> str:
    if dim.size == BATCH:
        return "batch=1"
    name = dim.size.name if dim.size in LENGTHS else dim.role or "d"
    return f"{name}={largest(dim.size, limits)}" + (f"*{dim.readers}" if dim.readers > 1 else "")


def _setting_text(setting: Any) -> str:
    if isinstance(setting, bool):
        return str(setting).lower()
    if isinstance(setting, list):
        return f"[{' '.join(map(str, setting))}]"
    return f'"{setting}"' if isinstance(setting, str) else repr(setting)


def parameter_line(
    name: str, shape: Sequence[int], aliases: Sequence[str], clauses: str, start: str = ""
) -> str:
    others = "".join(f' alias("{alias}")' for alias in aliases)
    return f'parameter "{name}" {_setting_text(list(shape))}{start}{others} {clauses}'.rstrip()


def text_of(graph: Graph, new: dict[str, tuple[float, float]]) -> str:
    """`new` has the mean and deviation of the parameters that stored weights may lack."""
    return "\n".join(_lines(graph, new)) + "\n"


def _lines(graph: Graph, new: dict[str, tuple[float, float]]) -> Iterator[str]:
    numbers: dict[Stored, int] = {}

    def declare(x: Stored) -> str:
        numbers[x] = len(numbers)
        dims = " ".join(_dim_text(dim, graph.limits) for dim in x.dims)
        return f"%{numbers[x]} {x.element.value}[{dims}]"

    places = {source: place for place, source in enumerate(graph.state())}
    for source in places:
        assert source.tensor is not None
        start = " init({} {} -1)".format(*new[source.name]) if source.name in new else ""
        flags = {
            "may_be_new": start,
            "frozen": source not in graph.trained,
            "statistic": source.is_statistic,
        }
        clauses = " ".join(flag for flag, is_set in flags.items() if is_set)
        yield parameter_line(source.name, source.tensor.shape, source.aliases, clauses, start)
    for source, x in graph.sources().items():
        if source in places:
            yield f'value {declare(x)} "weight" run of({places[source]})'
        else:
            yield f'value {declare(x)} "{source.name}"' + " step" * (
                source.name in (LOSS_WEIGHT, UPDATE)
            )

    blocks: dict[int, int] = {}
    for index, node in enumerate(graph.nodes):
        if node.block not in blocks:
            blocks[node.block] = len(blocks)
            yield f"forward block({blocks[node.block]}):"
        inputs = " ".join(f"%{numbers[x]}" for x in node.inputs)
        settings = " ".join(f"{name}={_setting_text(x)}" for name, x in node.attributes.items())
        outputs = ", ".join(map(declare, node.outputs))
        yield f"  {index}: {outputs} = {node.op}({inputs}) {{{settings}}}"
    yield f'result "loss" %{numbers[graph.nodes[-1].outputs[0]]}'
