"""Runs Plait's graph in PyTorch, so that an import can be checked against its model."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from plait.importing.aten_nodes import SHAPE
from plait.importing.attention import visible
from plait.importing.fusing import ACTIVATIONS
from plait.importing.graph import Element, Graph, Node, Operand, Stored
from plait.importing.program import call_operator, map_leaves
from plait.importing.randomness import STEADY_DRAW
from plait.importing.sizes import Binding, bind

Tensor = torch.Tensor


def _activate(x: Tensor, kind: str) -> Any:
    target, args = ACTIVATIONS[kind]
    return target(x, **args)


def _matmul(a: Tensor, b: Tensor, depth: int, transpose_b: bool = False) -> Any:
    summed = range(b.ndim - depth, b.ndim) if transpose_b else range(depth)
    return torch.tensordot(a, b, (list(range(a.ndim - depth, a.ndim)), list(summed)))


def _attention(
    query: Tensor, key: Tensor, value: Tensor, spans: Tensor, noise: Tensor, **settings: Any
) -> Any:
    mask = visible(spans, key.shape[1], settings["causal"], settings["window"])
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    result = functional.scaled_dot_product_attention(
        query, key, value, mask, scale=settings["scale"], enable_gqa=True
    )
    return result.transpose(1, 2) / (1 - settings["rate"])


def _head_loss(
    x: Tensor, head: Tensor, labels: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Any:
    logits = functional.linear(x, head, bias)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")


def _batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float, **_: float
) -> Any:
    return (x - mean) * (variance + eps).rsqrt() * weight + bias


def _dropout(x: Tensor, noise: Tensor, rate: float, salt: int) -> Tensor:
    return x * (rate <= STEADY_DRAW) / (1 - rate)


_KERNELS: dict[str, Callable[..., Any]] = {
    "activate": _activate,
    "add": torch.add,
    "attention": _attention,
    "batch_norm": _batch_norm,
    "embedding": lambda ids, table, padding_row: torch.embedding(table, ids, padding_row),
    "gate": lambda gate, x, kind: _activate(gate, kind) * x,
    "head_loss": _head_loss,
    "layer_norm": lambda x, weight, bias, eps: torch.layer_norm(x, weight.shape, weight, bias, eps),
    "matmul": _matmul,
    "rms_norm": lambda x, weight, eps: torch.rms_norm(x, weight.shape, weight, eps),
    "scale": lambda x, factor: x * factor,
    "sum_loss": lambda terms, weight: terms.sum(),
    "unstack": lambda x, dim: x.unbind(dim),
    **dict.fromkeys(["dropout", "nested_dropout"], _dropout),
}


class _Replay:
    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.tensors: dict[Stored, Tensor] = {}

    def sizes(self, x: Stored) -> list[int]:
        return [bind(dim.size, self.binding) for dim in x.dims]

    def keep(self, x: Stored, tensor: Tensor) -> None:
        dtype = torch.int64 if x.element is Element.INTEGER else torch.float32
        self.tensors[x] = tensor.reshape(self.sizes(x)).to(dtype)

    def order(self, x: Operand) -> list[int]:
        places = [place for axis in x.axes for place in axis]
        return places + [place for place in range(len(x.stored.dims)) if place not in places]

    def shape(self, x: Operand) -> list[int]:
        sizes = self.sizes(x.stored)
        return [math.prod(sizes[place] for place in axis) for axis in x.axes]

    def load(self, x: Operand) -> Tensor:
        tensor = self.tensors[x.stored].permute(self.order(x))
        if x.dtype and x.dtype.is_complex:
            return torch.view_as_complex(tensor.reshape([*self.shape(x), 2]).contiguous()).to(
                x.dtype
            )
        return tensor.reshape(self.shape(x)).to(x.dtype or tensor.dtype)

    def store(self, x: Operand, tensor: Tensor) -> None:
        order, sizes = self.order(x), self.sizes(x.stored)
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        tensor = tensor.reshape([sizes[place] for place in order])
        self.keep(x.stored, tensor.permute([order.index(place) for place in range(len(order))]))

    def run(self, node: Node) -> None:
        if call := node.call:

            def argument(item: Any) -> Any:
                if isinstance(item, Operand):
                    return self.load(item)
                return self.shape(call.outputs[0]) if item is SHAPE else bind(item, self.binding)

            with torch.set_grad_enabled(bool(node.attributes["wanted"])):
                results = call_operator(call.target, map_leaves(call.args, argument))
                for x, index in zip(call.outputs, call.taken, strict=True):
                    self.store(x, results[index])
        elif node.op == "uniform":
            self.keep(node.outputs[0], torch.full(self.sizes(node.outputs[0]), STEADY_DRAW))
        else:
            made = _KERNELS[node.op](*(self.tensors[x] for x in node.inputs), **node.attributes)
            for stored, tensor in zip(
                node.outputs, made if isinstance(made, tuple) else [made], strict=False
            ):
                self.keep(stored, tensor)


def replay(graph: Graph, inputs: Mapping[str, Tensor], binding: Binding) -> Tensor:
    """The loss of one micro-batch, before it is divided by the step's labels."""
    machine = _Replay(binding)
    for source, x in graph.sources().items():
        tensor = inputs.get(source.name) if source.tensor is None else source.tensor
        machine.keep(x, torch.zeros(machine.sizes(x)) if tensor is None else tensor)
    for node in graph.nodes:
        machine.run(node)
    return machine.tensors[graph.nodes[-1].outputs[0]]
