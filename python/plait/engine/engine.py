"""A PyTorch model that is spread over its ranks, for a loop of the user's own."""

from __future__ import annotations

import copy
import math
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

import torch
from torch import Tensor, nn

from plait.engine.batches import BatchForm, Inputs, has_rows
from plait.engine.losses import SGD, AdamW, Loss, LossFunction, models_own_loss
from plait.engine.peers import find_peers
from plait.engine.settings import Settings, check_settings
from plait.engine.tracing import Limits, Problem, TracedLoss
from plait.engine.trainer import Trainer
from plait.engine.weights import ModelWeights
from plait.errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A float for one loss, and a dict by name for several.
Figure = TypeVar("Figure", float, dict[str, float])
Folder = str | os.PathLike[str]

# The name of a loss that is alone. Its checkpoints get no folder of their own.
_ONLY = ""

_DTYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


class Engine(Generic[Figure]):
    """`parallelize` makes one. Under torchrun, all processes make the same calls."""

    def __init__(
        self,
        model: nn.Module,
        example_batch: Any,
        losses: Mapping[str, Loss],
        weights: Folder | None,
        per_rank: bool,
        settings: Settings,
    ) -> None:
        self._losses = dict(losses)
        self._per_rank = per_rank
        self._settings = settings
        self._peers = find_peers()
        self._grad_norms: dict[str, float] = {}

        form = BatchForm(example_batch)
        example = form.inputs(example_batch)
        if per_rank:
            example = self._joined(example, has_rows(example))
        self._problem = Problem(model, form, self._peers.gather(example)[0])

        own = [*model.parameters(), *model.buffers()]
        self._peers.copy_from_first(tensor for tensor in own if not tensor.is_meta)
        self._weights: ModelWeights = ModelWeights(model, weights, settings.get("seed", 42))
        self._start(self._trace(self._problem.first_limits(settings)))

    @property
    def rank(self) -> int:
        """This process's rank under torchrun, and otherwise 0."""
        return self._peers.rank

    @property
    def steps(self) -> int:
        """Those taken so far, the ones before a resumed checkpoint included."""
        return self._first.native.steps()

    @property
    def layout(self) -> Settings:
        """The settings in use, for the first loss, with those that the planner chose."""
        return self._first.layout.copy()

    @property
    def grad_norm(self) -> Figure:
        """Of the last step, before clipping."""
        return self._figure(self._grad_norms)

    def step(self, /, *batch: Any, **keywords: Any) -> Figure:
        """Updates the weights, and returns the loss from before the update.

        The batch has the example's form. A tuple may be given as arguments, and a dict as keywords.
        With several losses, those that are due run in order, each after the update before it.
        """
        inputs = self._inputs(_one_batch(batch, keywords))
        self._make_room(inputs)

        # What one loss refuses must reach none of the others.
        feeds = {
            name: trainer.prepare(inputs)
            for name, trainer in self._trainers.items()
            if self.steps % self._losses[name].every == 0
        }

        losses, self._grad_norms = {}, {}
        for name, trainer in self._trainers.items():
            if name not in feeds:
                trainer.native.skip()
                continue
            losses[name], self._grad_norms[name], applied = trainer.step(feeds[name])
            if applied:
                self._pass_on_weights(trainer)
            elif self._settings.get("precision") != "fp16" or not math.isfinite(losses[name]):
                what = f"the loss {name}".strip()
                warnings.warn(f"{what} or its gradient is not finite; no update", stacklevel=2)
        return self._figure(losses)

    def state_dict(self) -> dict[str, Tensor]:
        """The whole model on the CPU, in every process, for `load_state_dict`."""
        is_alone = len(self._trainers) == 1
        return self._weights.state_dict(self._first.trained_weights() if is_alone else {})

    def save_pretrained(self, folder: Folder, dtype: torch.dtype | None = None) -> None:
        """Writes safetensors, by default in the model's type, and a transformers model's config.

        Each rank writes its own part, so all must see the folder. Its other files stay.
        """
        model = self._problem.model
        if hasattr(model, "peft_config"):
            raise InputError(
                "the model has a PEFT adapter, which only PEFT can save; call "
                "model.load_state_dict(engine.state_dict()), and then model.save_pretrained"
            )
        dtype = dtype or next(model.parameters()).dtype
        if dtype not in _DTYPES:
            raise InputError(
                f"cannot save in {dtype}; pass a dtype of {', '.join(map(str, _DTYPES))}"
            )

        first = self._first
        first.refresh()
        first.native.save_weights(
            os.fspath(folder), _DTYPES[dtype], self._weights.facts(), first.read
        )
        self._peers.on_first(lambda: _save_config(model, Path(folder), dtype))

    def save(self, folder: Folder) -> None:
        """Adds a checkpoint of the weights and the optimizers, which any layout can resume."""
        for name, trainer in self._trainers.items():
            trainer.refresh()
            trainer.native.save(os.fspath(Path(folder, name)))
        self._peers.gather(None)  # the first process may hold the store, so it must not leave yet

    def resume(self, folder: Folder) -> int:
        """Goes back to the last checkpoint that `save` left in a folder, and returns its steps."""
        places = {name: Path(folder, name) for name in self._trainers}
        if _ONLY not in places:
            step = self._peers.on_first(lambda: _last_common_step(list(places.values())))
            places = {name: place / f"step-{step}" for name, place in places.items()}

        for name, trainer in self._trainers.items():
            trainer.native.resume(os.fspath(places[name]), trainer.read)
            self._pass_on_weights(trainer)
        return self.steps

    @property
    def _first(self) -> Trainer:
        return next(iter(self._trainers.values()))

    def _figure(self, values: dict[str, float]) -> Figure:
        return cast(Figure, values.get(_ONLY, math.nan) if _ONLY in self._losses else dict(values))

    def _trace(self, limits: Limits) -> dict[str, TracedLoss]:
        problem = self._problem
        with problem.first_modes(), self._weights.real_buffers():
            return {name: TracedLoss(problem, own, limits) for name, own in self._losses.items()}

    def _start(self, traced: dict[str, TracedLoss]) -> None:
        self._trainers: dict[str, Trainer] = {}  # which frees the devices' memory first
        for name, own in traced.items():
            self._trainers[name] = Trainer(own, self._weights, self._peers, self._settings)

    def _pass_on_weights(self, changed: Trainer) -> None:
        """Each loss has its own copy of the weights that it reads."""
        if len(self._trainers) > 1:
            self._weights.latest |= changed.trained_weights()
            for trainer in self._trainers.values():
                trainer.is_stale = trainer.is_stale or trainer is not changed

    def _joined(self, own: Inputs, by_row: list[str]) -> Inputs:
        parts = self._peers.gather(own)
        for name in by_row:
            if len(shapes := {part[name].shape[1:] for part in parts}) > 1:
                raise InputError(
                    f"the rows of '{name}' have the shapes {sorted(map(list, shapes))} in "
                    "different processes; pad them to one length"
                )
        return parts[0] | {name: torch.cat([part[name] for part in parts]) for name in by_row}

    def _inputs(self, batch: Any) -> Inputs:
        inputs = self._problem.form.inputs(batch)
        if self._per_rank:
            inputs = self._joined(inputs, self._problem.by_row)
        else:
            self._peers.require_same(inputs)
        self._problem.check(inputs, self._settings)
        return inputs

    def _make_room(self, inputs: Inputs) -> None:
        """Plans and compiles again for a batch that is larger than all before it."""
        before = {name: trainer.traced for name, trainer in self._trainers.items()}
        if all(traced.takes(inputs) for traced in before.values()):
            return
        larger = self._trace(self._problem.grown(self._first.traced.limits, inputs))

        # The state waits on the disk, because the layout may change.
        folder = self._peers.on_first(lambda: tempfile.mkdtemp(prefix=".plait-state-", dir="."))
        try:
            self.save(folder)
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)  # each process, since a peer may be gone
            raise
        try:
            self._start(larger)
        except Exception:
            self._start(before)
            raise
        finally:
            self.resume(folder)
            self._peers.on_first(lambda: shutil.rmtree(folder))


def _one_batch(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if arguments and keywords:
        raise InputError("a step takes its batch as arguments or as keywords; do not mix the two")
    return keywords or (arguments[0] if len(arguments) == 1 else arguments)


def _last_common_step(folders: list[Path]) -> int:
    """A save that was cut short leaves a step that only some losses have."""

    def steps_in(folder: Path) -> set[int]:
        names = [path.parent.name.removeprefix("step-") for path in folder.glob("*/manifest.json")]
        return {int(name) for name in names if name.isdigit()}

    if not (common := set.intersection(*map(steps_in, folders))):
        raise InputError(
            f"there is no checkpoint of all these losses in {folders[0].parent}; name a folder "
            "that `save` wrote to"
        )
    return max(common)


def _save_config(model: Any, folder: Path, dtype: torch.dtype) -> None:
    if not hasattr(getattr(model, "config", None), "save_pretrained"):
        return
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    config.dtype = dtype
    config.save_pretrained(folder)
    if generation := getattr(model, "generation_config", None):
        generation.save_pretrained(folder)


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
        losses = {_ONLY: Loss(loss or models_own_loss, optimizer=optimizer or AdamW())}
    elif loss or optimizer:
        raise InputError("each of 'losses' has its own function and optimizer; omit the others")
    elif not losses or not all(re.fullmatch(r"[\w-]+", name) for name in losses):
        raise InputError("'losses' needs one or more, with names of letters, digits, _ and -")
    return Engine(model, example_batch, losses, weights, per_rank, settings)
