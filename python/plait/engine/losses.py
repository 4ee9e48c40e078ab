"""What is to be minimized, over which parameters, and how."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from plait.errors import InputError

LossFunction = Callable[[Any, Any], Tensor]


@dataclass
class _Optimizer:
    lr: float | Callable[[int], float] = 1e-3  # or a function of the steps taken so far
    _: KW_ONLY
    weight_decay: float = 0.0  # not applied to parameters with one dimension
    clip: float | None = None  # the largest norm of the whole gradient

    def rate(self, step: int) -> float:
        return float(self.lr(step) if callable(self.lr) else self.lr)

    def settings(self) -> dict[str, object]:
        return {"weight_decay": self.weight_decay, "clip": self.clip or 0}


@dataclass
class AdamW(_Optimizer):
    """As `torch.optim.AdamW`. Only `lr` may be changed once an engine has it."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    moments: Literal["fp32", "bf16"] = "fp32"

    def settings(self) -> dict[str, object]:
        own = {"optimizer": "adamw", "betas": self.betas, "eps": self.eps, "moments": self.moments}
        return super().settings() | own


@dataclass
class SGD(_Optimizer):
    """As `torch.optim.SGD` without momentum. Only `lr` may be changed once an engine has it."""

    def settings(self) -> dict[str, object]:
        return super().settings() | {"optimizer": "sgd"}


def models_own_loss(model: nn.Module, batch: Any) -> Tensor:
    """Calls the model with a dict as keywords, or with a tuple as arguments."""
    if isinstance(batch, Mapping):
        output = model(**batch)
    else:
        output = model(*batch) if isinstance(batch, list | tuple) else model(batch)

    if isinstance(output, Mapping):
        output = output.get("loss")
    elif isinstance(output, list | tuple):
        scalars = [x for x in output if isinstance(x, Tensor) and x.ndim == 0]
        output = scalars[0] if len(scalars) == 1 else output[0]  # as (logits, loss)
    loss = getattr(output, "loss", output)
    if not isinstance(loss, Tensor) or loss.ndim != 0:
        raise InputError(
            f"{type(model).__name__} returns no scalar loss; add its labels to the batch, or pass "
            "loss=lambda model, batch: ..."
        )
    return loss


@dataclass
class Loss:
    """One of several losses. It is computed, and its parameters updated, in the steps whose number
    from 0 is a multiple of `every`."""

    function: LossFunction = models_own_loss  # of the model and a batch
    parameters: nn.Module | Iterable[nn.Parameter] | None = None  # default: all
    optimizer: AdamW | SGD = field(default_factory=AdamW)
    every: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, AdamW | SGD):
            raise InputError(
                f"the optimizer is a {type(self.optimizer).__module__}."
                f"{type(self.optimizer).__name__}; use plait.AdamW or plait.SGD"
            )
        if not isinstance(self.every, int) or self.every < 1:
            raise InputError(f"'every' is {self.every!r}; give a whole number from 1 up")
        if isinstance(self.parameters, nn.Module):
            self.parameters = self.parameters.parameters()
        if self.parameters is not None:
            self.parameters = list(self.parameters)

    def trained_in(self, model: nn.Module) -> set[str]:
        """The names of the parameters that it updates."""
        named = {id(tensor): (name, tensor) for name, tensor in model.named_parameters()}
        chosen = named.keys() if self.parameters is None else set(map(id, self._listed()))
        if not chosen <= named.keys():
            raise InputError(
                "a loss has parameters that are not the model's; pass one module that holds all "
                "networks, such as an nn.ModuleDict"
            )
        names = {name for name, tensor in map(named.__getitem__, chosen) if tensor.requires_grad}
        if not names:
            raise InputError("a loss has no parameter that requires a gradient; give it some")
        return names

    def _listed(self) -> list[nn.Parameter]:
        assert isinstance(self.parameters, list)
        return self.parameters
