"""Joins norms and activations that a model computes in pieces.

There are many ways to write each, so the pieces are recognized by what they compute: a run of ops
with one input is tried on numbers, beside the functions that Plait has.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from plait.importing.program import (
    Emitter,
    Evaluator,
    Op,
    Value,
    aten,
    leaves_of,
    map_leaves,
    ops_for,
    replace,
)
from plait.importing.rules import is_elementwise, reduced_axes
from plait.importing.sizes import is_symbolic, symbols_in

_MOST_PIECES = 14

Function = tuple[Any, dict[str, Any]]  # an operator, and its arguments after the first

ACTIVATIONS: dict[str, Function] = {
    "gelu": (aten.gelu.default, {"approximate": "none"}),
    "gelu_tanh": (aten.gelu.default, {"approximate": "tanh"}),
    "relu": (aten.relu.default, {}),
    "silu": (aten.silu.default, {}),
    "tanh": (aten.tanh.default, {}),
}

# Relative and absolute. A model may cut GELU's constants short, but these have none, and an epsilon
# beside them keeps a logarithm or a division finite.
_TOLERANCES = {
    aten.relu.default: (0.0, 0.0),
    **dict.fromkeys([aten.silu.default, aten.tanh.default], (1e-14, 1e-14)),
}


def activation_of(op: Op | None) -> str | None:
    for kind, (target, args) in ACTIVATIONS.items():
        if op and op.target is target and args.items() <= op.args.items():
            return kind
    return None


def _is_piece(op: Op) -> bool:
    if (
        isinstance(op.target, str)
        or op.name in ("detach", "expand")
        or symbols_in(leaves_of(op.args))
    ):
        return False
    if op.name == "full":
        return op.result.is_scalar
    reduced = reduced_axes(op)
    return is_elementwise(op) if reduced is None else reduced == {op.first.rank - 1}


def _runs_ending_in(op: Op, places: dict[Op, int]) -> Iterator[tuple[Value, list[Op]]]:
    """Each value of which alone the op's result is a function, with the ops in between."""

    def place_of(x: Value) -> int:
        if x.made_by("full"):
            return len(places)
        return -1 if x.op is None else places.get(x.op, -1)

    pieces: list[Op] = []
    needed = set(op.results)
    while needed and len(pieces) < _MOST_PIECES:
        latest = max(needed, key=place_of)
        if not latest.op or len(latest.op.results) > 1 or not _is_piece(latest.op):
            return
        pieces.append(latest.op)
        needed = (needed - {latest}) | set(latest.op.inputs)
        if len(needed) == 1 and len(pieces) > 1:
            yield next(iter(needed)), pieces


@functools.cache
def _trial_numbers(width: int) -> torch.Tensor:
    """Rows so small that an epsilon matters, and so large or so uneven that a limit does."""
    scales = torch.tensor([1e-7, 1e-5, 1e-3, 0.1, 1, 3, 30, 1e4, 1, 1], dtype=torch.float64)
    generator = torch.Generator().manual_seed(0)
    numbers = torch.randn(len(scales), width, generator=generator, dtype=torch.float64) + 0.3
    numbers[-2:, 0] = torch.tensor([-1e3, 1e3])
    return numbers * scales[:, None]


@torch.enable_grad()
def _is_flat_at_zero(function: Callable[[torch.Tensor], torch.Tensor], rank: int) -> bool:
    """As ReLU is. Other spellings have a slope there, on which a layer that starts at 0 relies."""
    zero = torch.zeros((1,) * rank, dtype=torch.float64, requires_grad=True)
    return not torch.autograd.grad(function(zero).sum(), zero)[0].any()


def _recognize(x: Value, pieces: list[Op]) -> Function | None:
    candidates = list(ACTIVATIONS.values())
    width = 64
    if not all(is_elementwise(op) or op.name == "full" for op in pieces):
        width = x.shape[-1]
        numbers = [n for op in pieces for n in leaves_of(op.args) if isinstance(n, float)]
        candidates = [
            (target, {"normalized_shape": [width], "eps": eps})
            for target in (aten.rms_norm.default, aten.layer_norm.default)
            for eps in numbers
            if 0 < eps < 0.1
        ]

    def in_pieces(numbers: torch.Tensor) -> Any:
        evaluate = Evaluator({}, {})
        evaluate.known[x] = numbers
        return evaluate(pieces[0].result)

    trial = _trial_numbers(width).reshape((1,) * (x.rank - 2) + (-1, width))
    result = in_pieces(trial)
    for target, args in candidates:
        expected = target(trial, **args)
        tolerances = _TOLERANCES.get(target, (1e-5, 1e-6))
        if result.shape == trial.shape and torch.allclose(result.double(), expected, *tolerances):
            is_alike = target is not aten.relu.default or _is_flat_at_zero(in_pieces, x.rank)
            return (target, args) if is_alike else None
    return None


def _fuse_pieces(loss: Value) -> None:
    ops = ops_for(loss)
    places = {op: i for i, op in enumerate(ops)}
    recognized: dict[str, Function | None] = {}  # the layers repeat
    for op in reversed(ops):
        y = op.result
        if not (y.weighted and y.dtype == torch.float32 and y.rank > 1) or is_symbolic(y.shape[-1]):
            continue
        for x, pieces in _runs_ending_in(op, places):
            if (x.shape, x.dtype) != (y.shape, y.dtype):
                continue
            names = {piece.result: f"%{i}" for i, piece in enumerate(pieces)} | {x: "x"}
            spell = functools.partial(
                lambda names, item: names[item] if isinstance(item, Value) else item, names
            )
            key = str(
                [x.shape, *((piece.target, map_leaves(piece.args, spell)) for piece in pieces)]
            )
            if key not in recognized:
                recognized[key] = _recognize(x, pieces)
            if function := recognized[key]:
                replace(y, Emitter(op.origin).call(function[0], x, shape=y.shape, **function[1]))
                break


def _fuse_with_operand(op: Op, x: Value, other: Value) -> Value | None:
    emit = Emitter(op.origin)
    if op.name == "mul" and (kind := activation_of(x.op)) and x.op and x.shape == other.shape:
        return emit.own("gate", {"gate": x.op.first, "x": other, "kind": kind}, x.shape, x.dtype)

    norm = x.made_by("rms_norm", "layer_norm")
    if not norm or other.rowed or list(other.shape) != list(norm.args["normalized_shape"]):
        return None
    name = "weight" if op.name == "mul" else "bias"
    if name not in norm.args or norm.args[name] or norm.args.get("bias"):
        return None
    return emit.own(norm.target, norm.args | {name: other}, x.shape, x.dtype)


def fuse_layers(loss: Value) -> None:
    _fuse_pieces(loss)
    for op in ops_for(loss):
        if op.name not in ("mul", "add") or len(op.inputs) != 2 or op.args.get("alpha", 1) != 1:
            continue
        for x, other in (op.inputs, op.inputs[::-1]):
            is_plain = x.users == 1 and x.weighted and x.dtype == other.dtype == torch.float32
            if is_plain and (fused := _fuse_with_operand(op, x, other)):
                replace(op.result, fused)
                break
