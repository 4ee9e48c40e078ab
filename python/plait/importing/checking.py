"""Compares two computations of a loss, and of its gradients, from the same stand-in weights."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from plait.errors import InputError
from plait.importing.program import Source

# Wide enough for fp32 rounding in a deep model. A wrong mask or layout is off by far more.
_LOSS_TOLERANCE = 1e-4
_GRADIENT_TOLERANCE = 3e-3

_SKETCH_ROWS = 64


class RunningStatistics(TorchFunctionMode):
    """Has batch norm use them even in training, so that rows stay apart in a check."""

    calls = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is functional.batch_norm and args[1] is not None:
            self.calls += 1
            kwargs = {**kwargs, "training": False}
        return func(*args, **(kwargs or {}))


@dataclass
class Outcome:
    loss: float
    gradients: dict[str, torch.Tensor]
    noise: dict[str, float] = field(default_factory=dict)  # by which rounding alone moves them
    norms: int = 0  # calls of batch norm

    def distance(self, other: "Outcome", name: str) -> float:
        return float((self.gradients[name] - other.gradients[name]).norm())

    def difference_from(self, expected: "Outcome") -> str | None:
        if not math.isclose(self.loss, expected.loss, rel_tol=_LOSS_TOLERANCE, abs_tol=1e-6):
            return f"the loss is {self.loss:.6g} and not {expected.loss:.6g}"

        # Some gradients, such as a key bias's, are nothing but rounding.
        norms = {name: float(gradient.norm()) for name, gradient in expected.gradients.items()}
        floor = max(norms.values(), default=0) / 100
        for name in reversed(norms):
            allowed = _GRADIENT_TOLERANCE * (norms[name] + floor) + 2 * expected.noise.get(name, 0)
            if not self.distance(expected, name) <= allowed:
                return f"the gradient of {name} differs"
        return None


def nudged(x: torch.Tensor) -> torch.Tensor:
    """Other in its last bits, except for whole numbers, which may be masks or labels."""
    return x.where(x == x.round(), x * (1 + 2**-20)) if x.is_floating_point() else x


def _sketch(gradient: torch.Tensor) -> torch.Tensor:
    """A few random sums of a large matrix's rows, which have nearly its norms and distances."""
    if gradient.ndim < 2 or len(gradient) <= 4 * _SKETCH_ROWS:
        return gradient

    # PyTorch's own random numbers are held still in a check.
    mix = numpy.random.default_rng(0).standard_normal((_SKETCH_ROWS, len(gradient)), numpy.float32)
    return torch.from_numpy(mix) @ gradient.flatten(1).float() / math.sqrt(_SKETCH_ROWS)


def require_own_parameters(loss: torch.Tensor, sources: Iterable[Source]) -> None:
    """torch.export takes any other for a constant."""
    own = {id(source.tensor) for source in sources}
    seen, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, torch.nn.Parameter) and id(leaf) not in own:
            raise InputError(
                f"the loss uses a parameter of shape {list(leaf.shape)} that is not the model's; "
                "to train it, put both in an nn.ModuleDict, or else call requires_grad_(False)"
            )


def outcome_of(loss: torch.Tensor, sources: Iterable[Source]) -> Outcome:
    weights = {x.name: x.tensor for x in sources if x.tensor is not None and x.tensor.requires_grad}
    gradients: Iterable[torch.Tensor] = map(torch.zeros_like, weights.values())
    if loss.requires_grad and weights:
        gradients = torch.autograd.grad(loss.sum(), list(weights.values()), materialize_grads=True)
    sketches = (_sketch(gradient.to_dense()) for gradient in gradients)
    return Outcome(float(loss.detach()), dict(zip(weights, sketches, strict=True)))
