"""The planner, for a PyTorch model."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import nn

import _plait
from plait.engine.batches import BatchForm
from plait.engine.losses import SGD, AdamW, Loss, LossFunction, models_own_loss
from plait.engine.settings import Settings, Words, check_settings, settings_of
from plait.engine.tracing import Problem, TracedLoss, unwrapped
from plait.engine.weights import ModelWeights

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Plan:
    settings: Settings  # for `parallelize`
    step_seconds: float
    peak_bytes: list[int]  # by rank
    fits: bool


class Plans(list[Plan]):
    """Best first. If none fits, there is just the nearest. They print as a table."""

    def __init__(self, plans: list[Plan], table: str) -> None:
        super().__init__(plans)
        self._table = table

    def __str__(self) -> str:
        return self._table


def _plan_of(entry: dict[str, Any]) -> Plan:
    words: Words = {}
    for word in entry["flags"]:
        if word.startswith("--"):
            name, _, value = word.removeprefix("--").partition("=")
            words[name] = [value] if value else []
        else:
            words[name].append(word)
    return Plan(settings_of(words), entry["step_seconds"], entry["peak_bytes"], entry["fits"])


def plan(
    model: nn.Module,
    example_batch: Any,
    *,
    optimizer: AdamW | SGD | None = None,
    loss: LossFunction | None = None,
    **settings: Unpack[Settings],
) -> Plans:
    """Ranks the ways to train a model on a `cluster`, such as "2x8xH100", or else on this machine.

    It needs none of the devices, and the model may be on the meta device.
    """
    check_settings(settings)
    model, _ = unwrapped(model)
    form = BatchForm(example_batch)
    problem = Problem(model, form, form.inputs(example_batch), settings)
    only = Loss(loss or models_own_loss, optimizer=optimizer or AdamW())
    with ModelWeights(model, None, seed=0).real_buffers():
        traced = TracedLoss(problem, only, problem.first_limits(settings))

    answer, table = _plait.plan(traced.config, traced.words(settings))
    return Plans([_plan_of(entry) for entry in json.loads(answer)["plans"]], table.rstrip())
