"""`plait.parallelize`, which makes an engine for one loss or for several."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from torch import nn

from plait.engine.engine import Engine
from plait.engine.folders import Folder
from plait.engine.losses import SGD, AdamW, Loss, LossFunction, models_own_loss
from plait.engine.settings import Settings, check_settings
from plait.engine.trainers import ONLY
from plait.errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack


@overload
def parallelize(
    model: nn.Module,
    example_batch: Any,
    *,
    optimizer: AdamW | SGD | None = None,
    loss: LossFunction | None = None,
    weights: Folder | None = None,
    per_rank: bool = False,
    **settings: Unpack[Settings],
) -> Engine[float]: ...


@overload
def parallelize(
    model: nn.Module,
    example_batch: Any,
    *,
    losses: Mapping[str, Loss],
    weights: Folder | None = None,
    per_rank: bool = False,
    **settings: Unpack[Settings],
) -> Engine[dict[str, float]]: ...


def parallelize(
    model: nn.Module,
    example_batch: Any,
    *,
    optimizer: AdamW | SGD | None = None,
    loss: LossFunction | None = None,
    losses: Mapping[str, Loss] | None = None,
    weights: Folder | None = None,
    per_rank: bool = False,
    **settings: Unpack[Settings],
) -> Engine[Any]:
    """Traces a model, plans the layout that `settings` leave open, and puts it on the ranks.

    The ranks are torchrun's processes, or else threads. The engine trains a copy of the weights.

    example_batch: a tensor, or tuples and dicts of them, with the rows of a whole step.
    loss: `loss(model, batch)`, in place of the loss that the model returns.
    losses: several, by name, in place of `loss` and `optimizer`.
    weights: a folder of safetensors to start from, as for a model on the meta device.
    per_rank: each process has rows of its own, as from a DistributedSampler, and not all of them.
    """
    check_settings(settings)
    if losses is None:
        losses = {ONLY: Loss(loss or models_own_loss, optimizer=optimizer or AdamW())}
    elif loss or optimizer:
        raise InputError("each of 'losses' has its own function and optimizer; omit the others")
    elif not losses or not all(re.fullmatch(r"[\w-]+", name) for name in losses):
        raise InputError("'losses' needs one or more, with names of letters, digits, _ and -")
    return Engine(model, example_batch, losses, weights, per_rank, settings)
