"""A PyTorch model that is spread over its ranks, for a loop of the user's own."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from plait.engine.batches import BatchForm, Inputs, has_rows, joined
from plait.engine.folders import last_common_step, save_config
from plait.engine.losses import Loss
from plait.engine.peers import agreed, find_peers, require_same
from plait.engine.settings import Settings
from plait.engine.tracing import Limits, Problem, TracedLoss, unwrapped
from plait.engine.trainer import Trainer
from plait.engine.weights import ModelWeights
from plait.errors import InputError

# A float for one loss, and a dict by name for several.
Figure = TypeVar("Figure", float, dict[str, float])
Folder = str | os.PathLike[str]

# The name of a loss that is alone. Its checkpoints get no folder of their own.
ONLY = ""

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
        self._seed: int = agreed("the seed", self._peers.gather(settings.get("seed", 42)))

        model, self._prefix = unwrapped(model)
        form = BatchForm(example_batch)
        example = form.inputs(example_batch)
        if per_rank:
            example = joined(self._peers.gather(example), has_rows(example))
        self._problem = Problem(model, form, self._peers.gather(example)[0])

        own = [*model.parameters(), *model.buffers()]
        self._peers.copy_from_first(tensor for tensor in own if not tensor.is_meta)
        self._weights: ModelWeights = ModelWeights(model, weights, self._seed)
        self._start(self._trace(self._problem, self._problem.first_limits(settings)))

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
        due = {name: loss for name, loss in self._losses.items() if self.steps % loss.every == 0}
        inputs, rates = self._batch_of_all("step", batch, keywords, due)
        self._make_room(inputs)

        # What one loss refuses must reach none of the others.
        feeds = {name: self._trainers[name].prepare(inputs, rates[name]) for name in rates}

        losses, self._grad_norms = {}, {}
        for name, trainer in self._trainers.items():
            if name not in feeds:
                trainer.native.skip()
                continue
            losses[name], self._grad_norms[name], applied = trainer.step(feeds[name], rates[name])
            if applied:
                self._pass_on_weights(trainer)
            elif self._settings.get("precision") != "fp16" or not math.isfinite(losses[name]):
                what = f"the loss {name}".strip()
                warnings.warn(f"{what} or its gradient is not finite; no update", stacklevel=2)
        return self._figure(losses)

    def evaluate(self, /, *batch: Any, **keywords: Any) -> Figure:
        """Returns the loss as after `model.eval()`, and changes no weight or statistic.

        It takes a batch as `step` does, or one with more rows. The first call compiles.
        """
        inputs, _ = self._batch_of_all("evaluate", batch, keywords, due={})
        self._make_room(self._taken_at_once(inputs))

        for trainer in self._trainers.values():
            if trainer.evaluated is None:
                with self._weights.real_buffers():
                    trainer.evaluate_as(trainer.traced.in_evaluation())
        return self._figure({name: own.evaluate(inputs) for name, own in self._trainers.items()})

    def state_dict(self) -> dict[str, Tensor]:
        """The whole model on the CPU, in every process, for `load_state_dict`."""
        is_alone = len(self._trainers) == 1
        state = self._weights.state_dict(self._first.trained_weights() if is_alone else {})
        return {self._prefix + name: tensor for name, tensor in state.items()}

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
        self._peers.on_first(lambda: save_config(model, Path(folder), dtype))

    def save(self, folder: Folder) -> None:
        """Adds a checkpoint of the weights and the optimizers, which any layout can resume."""
        for name, trainer in self._trainers.items():
            trainer.refresh()
            trainer.native.save(os.fspath(Path(folder, name)))
        self._peers.gather(None)  # the first process may hold the store, so it must not leave yet

    def resume(self, folder: Folder) -> int:
        """Goes back to the last checkpoint that `save` left in a folder, and returns its steps."""
        places = {name: Path(folder, name) for name in self._trainers}
        if ONLY not in places:
            step = self._peers.on_first(lambda: last_common_step(list(places.values())))
            places = {name: place / f"step-{step}" for name, place in places.items()}
            for name, trainer in self._trainers.items():  # so that none is loaded alone
                trainer.native.check_resume(os.fspath(places[name]), trainer.read)

        for name, trainer in self._trainers.items():
            trainer.native.resume(os.fspath(places[name]), trainer.read)
            self._pass_on_weights(trainer)
        return self.steps

    @property
    def _first(self) -> Trainer:
        return next(iter(self._trainers.values()))

    def _figure(self, values: dict[str, float]) -> Figure:
        return cast(Figure, values.get(ONLY, math.nan) if ONLY in self._losses else dict(values))

    def _trace(self, problem: Problem, limits: Limits) -> dict[str, TracedLoss]:
        with problem.first_modes(), self._weights.real_buffers():
            return {name: TracedLoss(problem, own, limits) for name, own in self._losses.items()}

    def _start(self, traced: dict[str, TracedLoss]) -> None:
        self._trainers: dict[str, Trainer] = {}  # which frees the devices' memory first
        for name, own in traced.items():
            settings = self._settings.copy()
            settings["seed"] = self._seed ^ zlib.crc32(name.encode())  # for noise of its own
            self._trainers[name] = Trainer(own, self._weights, self._peers, settings)

    def _pass_on_weights(self, changed: Trainer) -> None:
        """Each loss has its own copy of the weights that it reads."""
        if len(self._trainers) > 1:
            self._weights.latest |= changed.trained_weights()
            for trainer in self._trainers.values():
                trainer.is_stale = trainer.is_stale or trainer is not changed

    def _batch_of_all(
        self, call: str, arguments: tuple[Any, ...], keywords: dict[str, Any], due: dict[str, Loss]
    ) -> tuple[Inputs, dict[str, float]]:
        """The inputs, and the rates of the losses that are due. If one process refuses, all do."""
        inputs: Inputs = {}

        def own_part() -> tuple[str, dict[str, Any], list[float]]:
            inputs.update(self._problem.form.inputs(_one_batch(arguments, keywords)))
            rates = [loss.optimizer.rate(self.steps) for loss in due.values()]
            return call, inputs if self._per_rank else self._peers.checksums(inputs), rates

        calls, parts, rates = zip(*self._peers.on_each(own_part), strict=True)
        agreed("the call", calls)
        if self._per_rank:
            inputs = joined(parts, self._problem.by_row)
        else:
            require_same(parts)
        by_loss = zip(due, zip(*rates, strict=True), strict=True)
        return inputs, {name: agreed("the learning rate", own) for name, own in by_loss}

    def _taken_at_once(self, inputs: Inputs) -> Inputs:
        """Evaluation takes further rows in turns, so they are no reason to plan again."""
        self._problem.regrouped(inputs).check_shapes(inputs)
        rows, by_row = self._first.traced.limits.rows, self._problem.by_row
        return inputs | {name: inputs[name][:rows] for name in by_row}

    def _trace_larger(self, problem: Problem, inputs: Inputs) -> dict[str, TracedLoss]:
        limits = self._first.traced.limits
        fixed = _of_fixed_length({name: own.traced for name, own in self._trainers.items()})
        if problem is not self._problem:
            limits, fixed = Limits(limits.rows, problem.first_limits(self._settings).lengths), set()

        # A model may take any length only up to some bound, which doubling would pass.
        doubled, tight = (problem.grown(limits, inputs, factor) for factor in (2, 1))
        for grown in [doubled] if doubled == tight else [doubled, tight]:
            if _of_fixed_length(larger := self._trace(problem, grown)) <= fixed:
                return larger
        raise InputError(
            f"the model's code takes varying lengths up to {limits.lengths}, but not up to this "
            "batch's; cut its rows, or pad all batches to one length"
        )

    def _make_room(self, inputs: Inputs) -> None:
        """Plans and compiles again for a batch that is larger than all before it."""
        before = {name: trainer.traced for name, trainer in self._trainers.items()}
        problem = self._problem.regrouped(inputs)
        problem.check(inputs, self._settings)
        if problem is self._problem and all(traced.takes(inputs) for traced in before.values()):
            return

        try:
            larger = self._trace_larger(problem, inputs)
        except InputError:
            self._problem.check(inputs, self._settings)  # a better explanation, if it applies
            raise

        # The state waits on the disk, because the layout may change.
        folder = self._peers.on_first(lambda: tempfile.mkdtemp(prefix=".plait-state-", dir="."))
        try:
            self.save(folder)
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)  # each process, since a peer may be gone
            raise
        try:
            self._start(larger)
            self._problem = problem
        except Exception:
            self._start(before)
            raise
        finally:
            self.resume(folder)
            self._peers.on_first(lambda: shutil.rmtree(folder))


def _of_fixed_length(traced: dict[str, TracedLoss]) -> set[str]:
    return {name for name, own in traced.items() if own.imported.fixed_length}


def _one_batch(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if arguments and keywords:
        raise InputError("a batch is given as arguments or as keywords; do not mix the two")
    return keywords or (arguments[0] if len(arguments) == 1 else arguments)
