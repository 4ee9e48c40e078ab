"""Random weights that take the place of a module's own while it is traced and checked.

They need no more memory than a few layers, work for a module on the meta device, and leave no layer
at the zero or the identity from which it may start, which would hide a wrong import.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from plait.errors import InputError
from plait.importing.examples import as_traced
from plait.importing.program import Kind, Origin, Source
from plait.importing.traceable import without_own_economies

_LARGE = 1 << 20  # elements; larger weights share their memory
_HUGE = 1 << 24  # larger ones get no gradients
_SHIFTS = 64


class _Weights:
    def __init__(self) -> None:
        self.pools: dict[torch.Size, torch.Tensor] = {}
        self.made = 0
        self.kinds: set[tuple[type, str, torch.Size]] = set()

    def is_checked(self, name: str, owner: nn.Module, parameter: torch.Tensor) -> bool:
        """Of large weights that differ only in their layer's number, the first stands for all."""
        if not parameter.requires_grad or parameter.numel() > _HUGE:
            return False
        kind = (type(owner), re.sub(r"\d+", "", name), parameter.shape)
        is_first = kind not in self.kinds
        self.kinds.add(kind)
        return is_first or parameter.numel() <= _LARGE

    def like(self, name: str, parameter: torch.Tensor) -> torch.Tensor:
        shape, count = parameter.shape, parameter.numel()
        if len(shape) < 2:
            return torch.randn(shape).mul_(0.2).add_(0 if name.endswith("bias") else 1)
        deviation = 1 / math.sqrt(max(math.prod(shape[1:]), 1))
        if count <= _LARGE:
            return torch.randn(shape).mul_(deviation)

        if shape not in self.pools:
            self.pools[shape] = torch.empty(count + 16 * _SHIFTS).uniform_(-deviation, deviation)
        self.made += 1
        return self.pools[shape].narrow(0, 16 * (self.made % _SHIFTS), count).view(shape)


def _buffer_source(name: str, buffer: torch.Tensor) -> Source:
    if buffer.is_meta:
        filler = torch.full(buffer.shape, buffer.is_floating_point(), dtype=buffer.dtype)
        return Source(Kind.BUFFER, name, as_traced(filler))
    return Source(Kind.BUFFER, name, as_traced(buffer).clone(), is_known=True)


def _require_no_hooks(name: str, parameter: nn.Parameter) -> None:
    """Its stand-in would lack them, and so the check of the import would not miss them."""
    hooks = parameter._backward_hooks or parameter._post_accumulate_grad_hooks
    if hooks and parameter.requires_grad:
        raise InputError(
            f"cannot import the model: {name} has a hook on its gradient, which Plait would not "
            "run; remove it, and write its effect in plain operations"
        )


def _put(owner: nn.Module, key: str, tensor: Any) -> None:
    (owner._parameters if key in owner._parameters else owner._buffers)[key] = tensor


def _restore(table: dict[str, Any], contents: dict[str, Any]) -> None:
    table.clear()
    table.update(contents)


def _require_python(module: nn.Module) -> None:
    for path, own in module.named_modules():
        if isinstance(own, torch.jit.ScriptModule):
            raise Origin(module=path).refusal("it is TorchScript; give the module it was made from")


@contextlib.contextmanager
def stand_ins(module: nn.Module) -> Iterator[dict[str, Source]]:
    """Yields the parameters and buffers under all their names. Randomness within it repeats."""
    _require_python(module)
    weights = _Weights()
    by_identity: dict[int, Source] = {}
    sources: dict[str, Source] = {}
    places = [
        (f"{path}.{key}".lstrip("."), owner, key, own)
        for path, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for key, own in table.items()
        if own is not None
    ]

    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        contextlib.ExitStack() as undo,
    ):
        torch.default_generator.manual_seed(0)
        undo.enter_context(without_own_economies())
        for owner in module.modules():  # which may keep a cache of a call, or replace a layer
            for table in (vars(owner), owner._modules):
                undo.callback(_restore, table, dict(table))
        for name, owner, key, own in places:
            if id(own) in by_identity:
                by_identity[id(own)].aliases.append(name)
            elif isinstance(own, nn.Parameter) and own.is_floating_point():
                _require_no_hooks(name, own)
                is_checked = weights.is_checked(name, owner, own)
                tensor = nn.Parameter(weights.like(name, own), requires_grad=is_checked)
                by_identity[id(own)] = Source(
                    Kind.PARAMETER, name, tensor, trains=own.requires_grad
                )
            else:
                by_identity[id(own)] = _buffer_source(name, own)
            sources[name] = by_identity[id(own)]
            undo.callback(_put, owner, key, own)
            _put(owner, key, sources[name].tensor)
        yield sources
