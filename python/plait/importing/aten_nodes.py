"""Writes the nodes that call ATen operators, in the form that docs/ops.md describes."""

import string
import urllib.parse
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from plait.importing.factors import Factor
from plait.importing.graph import (
    LOSS_WEIGHT,
    AtenCall,
    Element,
    Graph,
    Node,
    Operand,
    Stored,
    is_padded,
)
from plait.importing.losses import RowsMix
from plait.importing.program import Kind, Source, aten, leaves_of, named_arguments
from plait.importing.rules import Labels
from plait.importing.sizes import BATCH, Size, is_symbolic, prefix_form, symbols_in

# For an argument: the shape of the first result, as this rank has it.
SHAPE = object()

_PLACES = string.ascii_lowercase


def _type_name(dtype: torch.dtype | None) -> str:
    return str(dtype or "").removeprefix("torch.")


def operands_in(args: dict[str, Any]) -> list[Operand]:
    return [item for item in leaves_of(args) if isinstance(item, Operand)]


class AtenWriter:
    def __init__(self, graph: Graph, by_rows: bool) -> None:
        self.graph = graph
        self.by_rows = by_rows  # every op may run on some of the rows, whatever its rule
        self.block = 0
        self.loss_weight = Stored((), Element.FLOAT, Source(Kind.INPUT, LOSS_WEIGHT))
        self._rulers: dict[Size, Operand] = {}

    def append(
        self, op: str, inputs: list[Stored], outputs: list[Stored], **attributes: Any
    ) -> Node:
        self.graph.nodes.append(Node(op, inputs, outputs, attributes, self.block))
        return self.graph.nodes[-1]

    def call(
        self, call: AtenCall, labels: Sequence[Labels], wanted: Sequence[int], depth: int = 0
    ) -> None:
        """`labels` are those of the inputs and then of the outputs, `wanted` are the inputs that
        need gradients, and `depth` is that of a product."""
        if any(
            dim.size == 0 for x in operands_in(call.args) + call.outputs for dim in x.stored.dims
        ):
            raise NotImplementedError("a tensor without elements")
        inputs = operands_in(call.args)
        given = len(inputs)
        padded = [
            dim.size for x in inputs + call.outputs for dim in x.stored.dims if is_padded(dim)
        ]
        if BATCH in symbols_in(padded):
            raise NotImplementedError(
                f"a size such as {padded[0]}, which is no multiple of the rows"
            )
        symbols = symbols_in([*leaves_of(call.args), *padded])
        missing = symbols - {dim.size for x in inputs for dim in x.stored.dims}
        inputs += [self._ruler(symbol) for symbol in sorted(missing, key=str)]
        if not inputs:
            inputs.append(Operand(self.loss_weight, (), None))  # every node needs one

        def spell(symbol: Size) -> str:
            return next(
                f"@{index}{_PLACES[place]}"
                for index, x in enumerate(inputs)
                for place, dim in enumerate(x.stored.dims)
                if dim.size == symbol
            )

        extra = [[None] * len(x.axes) for x in inputs[given:]]
        words = self._words(
            inputs, call.outputs, [*labels[:given], *extra, *labels[given:]], BATCH in symbols
        )
        attributes: dict[str, Any] = {
            "call": _call_text(call, spell),
            "views": " ".join(_view_text(x, spell) for x in inputs + call.outputs),
            "signature": ",".join(words[: len(inputs)]) + "->" + ",".join(words[len(inputs) :]),
            "taken": call.taken,
            "wanted": list(wanted),
        }
        for x in call.outputs:
            x.stored.is_flexible = True
        stored = [x.stored for x in inputs], [x.stored for x in call.outputs]
        if depth:
            self.append("aten_product", *stored, **attributes, depth=depth).call = call
        else:
            self.append("aten", *stored, **attributes).call = call

    def _ruler(self, symbol: Size) -> Operand:
        """A value that is there only for its size."""
        if symbol not in self._rulers:
            ruler = Operand(Stored((Factor(symbol),), Element.INTEGER), ((0,),), torch.int64)
            args = named_arguments(aten.zeros.default, [SHAPE], {"device": torch.device("cpu")})
            self.call(AtenCall(aten.zeros.default, args, [ruler], [0]), [["size"]], [])
            self._rulers[symbol] = ruler
        return self._rulers[symbol]

    def _words(
        self,
        inputs: list[Operand],
        outputs: list[Operand],
        labels: Sequence[Labels],
        counts_rows: bool,
    ) -> list[str]:
        """A letter for each dimension that may be split, and "_" for the others."""
        rows = [sum(dim.size == BATCH for dim in x.stored.dims) for x in inputs + outputs]
        if self.by_rows and (max(rows) > 1 or (any(rows) and not all(rows[len(inputs) :]))):
            raise RowsMix

        letters: dict[Hashable, str] = {}
        words = []
        for x, word in zip(inputs + outputs, labels, strict=True):
            keys: list[Hashable] = [None] * len(x.stored.dims)
            for axis, label in zip(x.axes, word, strict=True):
                for part, place in enumerate(axis):
                    dim = x.stored.dims[place]
                    if dim.size == BATCH and self.by_rows:
                        keys[place] = BATCH
                    elif label is not None and (
                        dim.role or (dim.size == BATCH and not counts_rows)
                    ):
                        keys[place] = (label, part)
            for key in keys:
                letters.setdefault(key, "_" if key is None else _PLACES[len(letters)])
            words.append("".join(letters[key] for key in keys))
        return words


def _view_text(x: Operand, spell: Any) -> str:
    axes = "".join("".join(_PLACES[place] for place in axis) + ";" for axis in x.axes)
    used = [
        f" {_PLACES[place]}= {prefix_form(dim.size, spell)}"
        for place, dim in enumerate(x.stored.dims)
        if is_padded(dim)
    ]
    return f"{_type_name(x.dtype)}:{axes}{''.join(used)}"


def _call_text(call: AtenCall, spell: Any) -> str:
    places = iter(range(len(operands_in(call.args))))

    def text(item: Any) -> str:
        if isinstance(item, list | tuple):
            return " ".join(["[", *map(text, item), "]"])
        if isinstance(item, Operand):
            return f"${next(places)}"
        if item is None or isinstance(item, bool):
            return str(item).lower()
        if isinstance(item, int):
            return str(item)
        if isinstance(item, float):
            return f"float {item!r}"
        if is_symbolic(item):
            return f"{'int' if item.is_integer else 'float'} {prefix_form(item, spell)}"
        if isinstance(item, str):
            return "'" + urllib.parse.quote(item, safe=",->")
        if isinstance(item, torch.dtype):
            return ":" + _type_name(item)
        if item is SHAPE or isinstance(item, torch.device):
            return "shape" if item is SHAPE else "device"
        raise NotImplementedError(f"the argument {item!r}")

    schema = call.target._schema
    words = [f"{schema.name}.{schema.overload_name}".rstrip(".")]
    for argument in schema.arguments:
        item = call.args[argument.name]
        if argument.name == "device":
            item = torch.device("cpu")
        elif argument.N and isinstance(item, int):
            item = [item] * argument.N
        words.append(text(item))
    return " ".join(words)
