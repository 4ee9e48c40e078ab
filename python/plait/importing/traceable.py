"""Changes to PyTorch and Python, for the time of a trace, with which more models can be traced.

None changes a result, and the check of an import runs the model without them.
"""

import builtins
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode


class _NoLayerDrop(TorchFunctionMode):
    """Decides `torch.rand([]) < 0`, by which many models skip a layer with a chance of zero."""

    draw: torch.Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        compares = getattr(func, "__name__", "") in ("lt", "__lt__") and len(args) == 2
        if compares and args[0] is self.draw and isinstance(args[1], int | float) and args[1] <= 0:
            return False
        result = func(*args, **(kwargs or {}))
        if func is torch.rand and result.ndim == 0:
            self.draw = result
        return result


class _RecurrentDropout(TorchFunctionMode):
    """Runs an LSTM or its like a layer at a time, so that the dropout between them is Plait's."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_recurrent = func in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
        is_packed = len(args) != 9 or not isinstance(args[3], bool)
        if not is_recurrent or is_packed or not (args[5] and args[6]):
            return func(*args, **(kwargs or {}))

        x, start, weights, has_biases, layers, rate, *options = args
        starts = [
            each.unflatten(0, (layers, -1)) for each in (start if func is torch.lstm else [start])
        ]
        count = len(weights) // layers
        ends = []
        for layer in range(layers):
            own = [each[layer] for each in starts]
            x, *end = func(
                torch.dropout(x, rate, True) if layer else x,
                own if func is torch.lstm else own[0],
                weights[layer * count : (layer + 1) * count],
                has_biases,
                1,
                0.0,
                *options,
            )
            ends.append(end)
        return x, *map(torch.cat, zip(*ends, strict=True))


@contextlib.contextmanager
def _unchecked_distributions() -> Iterator[None]:
    """torch.distributions branches on its arguments, only to raise an error."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


@contextlib.contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python's `len` gives only integers, and so would fix the number of rows."""
    usual = builtins.len

    def length(x: Any) -> Any:
        return x.shape[0] if isinstance(x, FakeTensor) and x.ndim else usual(x)

    builtins.len = length
    try:
        yield
    finally:
        builtins.len = usual


@contextlib.contextmanager
def traceable() -> Iterator[None]:
    with _NoLayerDrop(), _RecurrentDropout(), _unchecked_distributions(), _symbolic_len():
        yield
