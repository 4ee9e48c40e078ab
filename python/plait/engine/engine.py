"""A PyTorch model that is spread over its ranks, for a loop of the user's own."""

from __future__ import annotations

import contextlib
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import torch
from torch import Tensor, nn

from plait.engine.batches import BatchForm, Inputs, has_rows, joined
from plait.engine.folders import Folder, save_config
from plait.engine.losses import Loss
from plait.engine.peers import agreed, find_peers, require_same
from plait.engine.settings import Settings
from plait.engine.tracing import Limits, Problem, TracedLoss, unwrapped
from plait.engine.trainers import ONLY, Trainers
from plait.engine.untrained import note_untrained, warn_of_other_untrained
from plait.engine.weights import ModelWeights
from plait.errors import InputError

# A float for one loss, and a dict by name for several.
Figure = TypeVar("Figure", float, dict[str, float])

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
        seed = settings.get("seed")
        self._seed: int = agreed("the seed", self._peers.gather(42 if seed is None else seed))

        model, self._prefix = unwrapped(model)
        form = BatchForm(example_batch)
        example = form.inputs(example_batch)
        if per_rank:
            example = joined(self._peers.gather(example), has_rows(example))
        self._problem = Problem(model, form, self._peers.gather(example)[0], settings)

        own = [*model.parameters(), *model.buffers()]
        self._peers.copy_from_first(tensor for tensor in own if not tensor.is_meta)
        self._weights: ModelWeights = ModelWeights(model, weights, self._seed)
        traced = self._trace(self._problem, self._problem.first_limits(settings))
        seeded = settings | {"seed": self._seed}
        self._trainers = Trainers(traced, self._weights, self._peers, seeded)

    @property
    def rank(self) -> int:
        """This process's rank under torchrun, and otherwise 0."""
        return self._peers.rank

    @property
    def steps(self) -> int:
        """Those taken so far, the ones before a resumed checkpoint included."""
        return self._trainers.first.native.steps()

    @property
    def layout(self) -> Settings:
        """The settings in use, for the first loss, with those that the planner chose."""
        return self._trainers.first.layout.copy()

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
        self._trainers.warn_of_changed_optimizers()
        with self._batch_of_all("step", batch, keywords, due) as (inputs, rates):
            self._make_room(inputs)
            updates = self._trainers.step(inputs, rates)
            self._grad_norms = {name: own.grad_norm for name, own in updates.items()}

        seeks_scale = self._settings.get("precision") == "fp16"
        for name, own in updates.items():
            if not own.is_applied and not (seeks_scale and math.isfinite(own.loss)):
                what = f"the loss {name}".strip()
                warnings.warn(f"{what} or its gradient is not finite; no update", stacklevel=2)
        return self._figure({name: own.loss for name, own in updates.items()})

    def evaluate(self, /, *batch: Any, **keywords: Any) -> Figure:
        """Returns the loss as after `model.eval()`, and changes no weight or statistic.

        It takes a batch as `step` does, or one with more rows. The first call compiles.
        """
        with self._batch_of_all("evaluate", batch, keywords, due={}) as (inputs, _):
            self._make_room(self._taken_at_once(inputs))
            for trainer in self._trainers.by_name.values():
                if trainer.evaluated is None:
                    with self._weights.real_buffers():
                        trainer.evaluate_as(trainer.traced.in_evaluation())
            losses = {name: own.evaluate(inputs) for name, own in self._trainers.by_name.items()}
        return self._figure(losses)

    def state_dict(self) -> dict[str, Tensor]:
        """The whole model on the CPU, in every process, for `load_state_dict`."""
        trained = {}  # of several losses, each process has them already
        if len(self._trainers.by_name) == 1:
            with self._peers.at_call("state_dict"):
                trained = self._trainers.first.trained_weights()
        state = self._weights.state_dict(trained)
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

        with self._peers.at_call("save_pretrained"):
            first = self._trainers.first
            first.refresh()
            first.native.save_weights(
                os.fspath(folder), _DTYPES[dtype], self._weights.facts(), first.read
            )
            self._peers.on_first(lambda: save_config(model, Path(folder), dtype))

    def save(self, folder: Folder) -> None:
        """Adds a checkpoint of the weights and the optimizers, which any layout can resume."""
        with self._peers.at_call("save"):
            self._trainers.save(folder)

            # The first process may hold the store, so it must not leave before the others are done.
            checkpoint = self._checkpoint_in(folder)
            self._peers.on_first(lambda: note_untrained(checkpoint, self._untrained(), self._seed))

    def resume(self, folder: Folder) -> int:
        """Goes back to the last checkpoint that `save` left in a folder, and returns its steps."""
        with self._peers.at_call("resume"):
            self._trainers.resume(folder)
            agreed("the checkpoint's step", self._peers.gather(self.steps))

        is_one = Path(folder, "manifest.json").exists()
        checkpoint = Path(folder) if is_one else self._checkpoint_in(folder)
        warn_of_other_untrained(checkpoint, self._untrained(), self._seed)
        return self.steps

    def _figure(self, values: dict[str, float]) -> Figure:
        return cast(Figure, values.get(ONLY, math.nan) if ONLY in self._losses else dict(values))

    def _trace(self, problem: Problem, limits: Limits) -> dict[str, TracedLoss]:
        with problem.first_modes(), self._weights.real_buffers():
            return {name: TracedLoss(problem, own, limits) for name, own in self._losses.items()}

    def _untrained(self) -> dict[str, Tensor]:
        losses = self._trainers.traced.values()
        return self._weights.untrained({name for x in losses for name in x.imported.statistics})

    def _checkpoint_in(self, folder: Folder) -> Path:
        """The first loss's, of this step."""
        return Path(folder, next(iter(self._losses)), f"step-{self.steps}")

    @contextlib.contextmanager
    def _batch_of_all(
        self, call: str, arguments: tuple[Any, ...], keywords: dict[str, Any], due: dict[str, Loss]
    ) -> Iterator[tuple[Inputs, dict[str, float]]]:
        """The inputs, and the rates of the losses that are due. If one process refuses, all do."""
        inputs: Inputs = {}

        def own_part() -> tuple[int, dict[str, Any], list[float]]:
            inputs.update(self._problem.form.inputs(_one_batch(arguments, keywords)))
            rates = [loss.optimizer.rate(self.steps) for loss in due.values()]
            return self.steps, inputs if self._per_rank else self._peers.checksums(inputs), rates

        with self._peers.at_call(call, own_part) as of_each:
            steps, parts, rates = zip(*of_each, strict=True)
            agreed("the number of steps", steps)
            if self._per_rank:
                inputs = joined(parts, self._problem.by_row)
            else:
                require_same(parts)
            by_loss = zip(due, zip(*rates, strict=True), strict=True)
            yield inputs, {name: agreed("the learning rate", own) for name, own in by_loss}

    def _taken_at_once(self, inputs: Inputs) -> Inputs:
        """Evaluation takes further rows in turns, so they are no reason to plan again."""
        self._problem.regrouped(inputs).check_shapes(inputs)
        rows, by_row = self._trainers.first.traced.limits.rows, self._problem.by_row
        return inputs | {name: inputs[name][:rows] for name in by_row}

    def _trace_larger(self, problem: Problem, inputs: Inputs) -> dict[str, TracedLoss]:
        limits = self._trainers.first.traced.limits
        fixed = _of_fixed_length(self._trainers.traced)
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
        before = self._trainers.traced
        problem = self._problem.regrouped(inputs)
        problem.check(inputs, self._settings)
        if problem is self._problem and all(traced.takes(inputs) for traced in before.values()):
            return

        try:
            larger = self._trace_larger(problem, inputs)
        except InputError:
            self._problem.check(inputs, self._settings)  # a better explanation, if it applies
            raise
        self._trainers.go_on_as(larger)
        self._problem = problem


def _of_fixed_length(traced: dict[str, TracedLoss]) -> set[str]:
    return {name for name, own in traced.items() if own.imported.fixed_length}


def _one_batch(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if arguments and keywords:
        raise InputError("a batch is given as arguments or as keywords; do not mix the two")
    return keywords or (arguments[0] if len(arguments) == 1 else arguments)
