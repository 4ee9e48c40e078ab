"""Changes to PyTorch and Python during an import, with which more models can be traced."""

import builtins
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch._subclasses import FakeTensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction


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


class _LstmEndsAsItStarts(TorchFunctionMode):
    """PyTorch 2.11 traces an LSTM's final states with one dimension too many."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not torch.lstm or result[1].ndim == 3:
            return result
        return result[0], *(end.squeeze(1) for end in result[1:])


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


class _DataIsDetached(TorchFunctionMode):
    """torch.export takes `x.data` for a constant."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            return func(*args, **(kwargs or {}))
        if func.__name__ == "__set__":
            raise NotImplementedError("it assigns to .data, and Plait keeps no such change")
        return args[0].detach()


_usual_len = len


def _symbolic_len(x: Any) -> Any:
    """Python's own gives only integers, and so would fix the number of rows."""
    return x.shape[0] if isinstance(x, FakeTensor) and x.ndim else _usual_len(x)


@contextlib.contextmanager
def traceable() -> Iterator[None]:
    """None of these changes a result, and the check of an import runs the model without them."""
    with (
        _NoLayerDrop(),
        _LstmEndsAsItStarts(),
        _RecurrentDropout(),
        _DataIsDetached(),
        patch.object(Distribution, "_validate_args", False),  # a branch, only to raise an error
        patch.object(builtins, "len", _symbolic_len),
    ):
        yield


@contextlib.contextmanager
def without_caches(model: nn.Module) -> Iterator[bool]:
    """Yields whether any of transformers' models within it had been keeping its keys."""
    configs: list[Any] = [getattr(module, "config", None) for module in model.modules()]
    caching = [x for x in configs if hasattr(x, "model_type") and getattr(x, "use_cache", False)]
    try:
        for config in caching:
            config.use_cache = False
        yield bool(caching)
    finally:
        for config in caching:
            config.use_cache = True


def _keep_autocast_off(*device_and_switch: Any) -> None:
    if device_and_switch[-1]:
        warnings.warn("Plait ignores torch.autocast; choose with precision=", stacklevel=1)


def _without_checkpoint(function: Any, keeps_generators: bool, *args: Any) -> Any:
    return function(*args)


def _without_peers(norm: Any, x: torch.Tensor) -> Any:
    if norm.process_group not in (None, torch.distributed.group.WORLD) and norm.training:
        raise NotImplementedError("Plait synchronizes all replicas; leave out its process_group")
    return nn.BatchNorm1d.forward(norm, x)


@contextlib.contextmanager
def without_own_economies() -> Iterator[None]:
    """The engine's settings choose the precision, what is computed twice, and what ranks share."""
    with (
        patch.object(nn.SyncBatchNorm, "forward", _without_peers),
        torch.autocast("cpu", enabled=False),
        patch.object(torch, "set_autocast_enabled", _keep_autocast_off),
        patch.object(CheckpointFunction, "apply", _without_checkpoint),
    ):
        yield
