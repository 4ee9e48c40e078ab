"""Finds state that a model changes as it runs, where the trace does not show it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from plait.errors import InputError
from plait.importing.program import Kind, Origin, Source


def changed_state(name: str) -> str:
    if name.endswith(("weight_u", "weight_v", "._u", "._v")):  # eval mode would let the norm drift
        return (
            f"it changes {name} as it runs, and Plait lacks spectral norm; use a gradient penalty "
            "or weight_norm"
        )
    return (
        f"it changes {name} as it runs, and Plait keeps no such state; leave the change out, or "
        "put that module in eval mode"
    )


def _refusal(name: str) -> InputError:
    return Origin(module=name.rpartition(".")[0]).refusal(changed_state(name))


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, 0, 0, equal_nan=True)


@contextlib.contextmanager
def without_changes_in_place(sources: Iterable[Source]) -> Iterator[None]:
    """Refuses one to a buffer, as spectral norm makes."""
    before = {
        (x.name, x.tensor): x.tensor.clone()
        for x in sources
        if x.kind is Kind.BUFFER and x.tensor is not None and not x.is_statistic
        if x.tensor.is_floating_point()
    }
    yield
    for (name, buffer), old in before.items():
        if not _are_equal(buffer, old):
            raise _refusal(name)


def _kept_tensors(model: nn.Module) -> dict[str, Tensor]:
    return {
        f"{path}.{key}".lstrip("."): kept
        for path, module in model.named_modules()
        for key, kept in (vars(module) | module._buffers).items()
        if isinstance(kept, Tensor) and not kept.is_meta
    }


@contextlib.contextmanager
def without_drift(model: nn.Module, run_again: Callable[[], object]) -> Iterator[None]:
    """Refuses a tensor that every call replaces by another, as a moving average, unlike a cache."""
    before = _kept_tensors(model)
    yield
    replaced = {name: x for name, x in _kept_tensors(model).items() if x is not before.get(name)}
    if not replaced:
        return
    run_again()
    for name, latest in _kept_tensors(model).items():
        if name in replaced and not _are_equal(latest, replaced[name]):
            raise _refusal(name)
