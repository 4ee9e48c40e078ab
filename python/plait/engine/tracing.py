"""One loss of a model, as a graph that the engine and the planner read."""

import contextlib
import copy
import json
import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor, nn

from plait.engine.batches import BatchForm, Inputs, has_rows, length_groups, rows_of, told_apart
from plait.engine.inner_gradients import with_gradients_spelled_out
from plait.engine.losses import Loss, LossFunction
from plait.engine.settings import Settings, Words, words_of
from plait.errors import InputError
from plait.importing import Imported, Length, import_model
from plait.importing.importer import IMPORT_KEY, VERSION
from plait.importing.statistics import tracks_statistics

_LEAST_FREE_LENGTH = 3  # a trace takes a lower limit for the only length


@dataclass(frozen=True)
class Limits:
    """The largest batch that an engine is compiled for."""

    rows: int
    lengths: dict[str, int]


def unwrapped(model: nn.Module) -> tuple[nn.Module, str]:
    """Without what compiles or spreads it, and the prefix which that gives its tensors' names."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        key = "module"
    elif isinstance(getattr(model, "_orig_mod", None), nn.Module):
        key = "_orig_mod"
    else:
        return model, ""
    inner, prefix = unwrapped(getattr(model, key))
    return inner, f"{key}.{prefix}"


class Problem:
    """A model and the form of its batches."""

    def __init__(
        self, model: nn.Module, form: BatchForm, example: Inputs, settings: Settings
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"the model is a {type(model).__name__}; pass a torch.nn.Module")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise InputError("the model has lazy modules without sizes; call it once first")
        self.model = model
        self.form = form
        self.example = example
        self.by_row = has_rows(example)
        self.config = getattr(model, "config", None)

        # A lone column holds labels or actions, unless `seq` or a later batch shows otherwise.
        has_encoder = getattr(self.config, "is_encoder_decoder", False)
        self.groups = length_groups(example, has_encoder, least=1 if settings.get("seq") else 2)
        self.training = [module for module in model.modules() if module.training]
        self._modes: list[tuple[object, str, bool]] = [
            *((module, "training", module.training) for module in model.modules()),
            *((tensor, "requires_grad", tensor.requires_grad) for tensor in model.parameters()),
        ]

    @contextlib.contextmanager
    def first_modes(self) -> Iterator[None]:
        """For a later trace. Since the first, the user may have evaluated with the model."""
        with contextlib.ExitStack() as undo:
            for owner, name, mode in self._modes:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, mode)
            yield

    def regrouped(self, inputs: Inputs) -> "Problem":
        """Itself, unless these inputs show other lengths than were known."""
        groups = told_apart(self.groups, self.example, inputs)
        if groups == self.groups:
            return self
        other = copy.copy(self)
        other.groups = groups
        return other

    def sizes_of(self, inputs: Inputs) -> Limits:
        lengths = {side: inputs[names[0]].shape[1] for side, names in self.groups.items()}
        return Limits(rows_of(inputs), lengths)

    def varying_sizes(self) -> dict[str, list[int]]:
        """For a trace: each input's rows and length, where it has them. Rows equal no length."""
        lengths = self.sizes_of(self.example).lengths
        rows = min({3, 5, 7} - set(lengths.values()))
        sizes = {name: [rows] if name in self.by_row else [] for name in self.example}
        for side, names in self.groups.items():
            for name in names:
                sizes[name].append(lengths[side])
        return sizes

    def first_limits(self, settings: Settings) -> Limits:
        own = self.sizes_of(self.example)
        if settings.get("seq") and not self.groups:
            raise InputError("the example has no rows of tokens, so 'seq' bounds nothing; omit it")
        lengths = {
            side: settings.get("seq") or max(length, _LEAST_FREE_LENGTH)
            for side, length in own.lengths.items()
        }
        return Limits(settings.get("batch") or own.rows, lengths)

    def check_shapes(self, inputs: Inputs) -> None:
        """Refuses sizes that contradict each other or the example's."""
        sizes = self.sizes_of(inputs)
        length_of = {n: sizes.lengths[side] for side, names in self.groups.items() for n in names}
        for name, example in self.example.items():
            shape = list(example.shape)
            if name in self.by_row:
                shape[0] = sizes.rows
            if name in length_of:
                shape[1] = length_of[name]
            if list(inputs[name].shape) != shape or not inputs[name].numel():
                raise InputError(
                    f"the batch's '{name}' is {list(inputs[name].shape)}, and by the example and "
                    f"the other inputs it should be {shape}; only the number of rows and the "
                    "second dimension of tokens may change, not to 0, and to at most two lengths"
                )

    def check(self, inputs: Inputs, settings: Settings) -> None:
        """Refuses those too that contradict the settings."""
        self.check_shapes(inputs)
        sizes = self.sizes_of(inputs)
        if sizes.rows > (settings.get("batch") or sizes.rows):
            raise InputError(f"the batch has {sizes.rows} rows, more than 'batch'; raise that")
        longest = max(sizes.lengths.values(), default=0)
        if longest > (settings.get("seq") or longest):
            raise InputError(f"the batch's rows have {longest} tokens, more than 'seq'; raise that")

    def grown(self, limits: Limits, inputs: Inputs, factor: int) -> Limits:
        """With room for these inputs. Lengths grow by `factor`, within the model's positions."""
        sizes = self.sizes_of(inputs)
        positions = getattr(self.config, "max_position_embeddings", None) or 0
        lengths = {
            side: most if own <= most else max(own, min(factor * most, positions))
            for side, own in sizes.lengths.items()
            for most in [limits.lengths[side]]
        }
        return Limits(max(limits.rows, sizes.rows), lengths)


@contextlib.contextmanager
def _training_only(model: nn.Module, names: set[str]) -> Iterator[None]:
    others = [t for name, t in model.named_parameters() if t.requires_grad and name not in names]
    try:
        for tensor in others:
            tensor.requires_grad_(False)
        yield
    finally:
        for tensor in others:
            tensor.requires_grad_(True)


@contextlib.contextmanager
def _warning_of_other_draws() -> Iterator[None]:
    """It is no refusal, because a model may draw a number and ignore it, as for a chance of 0."""

    def generators() -> str:
        return repr((random.getstate(), numpy.random.get_state()))

    before = generators()
    yield
    if generators() != before:
        warnings.warn(
            "the loss draws random numbers from Python or NumPy, and every step will use those of "
            "the trace; draw them with torch.rand, or pass them in with the batch",
            stacklevel=1,
        )


@contextlib.contextmanager
def _in_fp32() -> Iterator[None]:
    """The trace is, whatever type the program has made PyTorch's default."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _import(problem: Problem, function: LossFunction, limits: Limits) -> Imported:
    model, example = problem.model, problem.example
    lengths = {side: Length(names, limits.lengths[side]) for side, names in problem.groups.items()}

    def call(model: nn.Module, inputs: Inputs) -> Tensor:
        return function(model, problem.form.batch(inputs))

    try:
        return import_model(model, call, example, lengths=lengths, most_rows=limits.rows)
    except InputError:
        spelled_out = with_gradients_spelled_out(model, call, example, problem.varying_sizes())
        if spelled_out is None:
            raise
    return import_model(model, spelled_out, example, lengths=lengths, most_rows=limits.rows)


def _is_plain_batch_norm(module: nn.Module) -> bool:
    """Traced in training it is Plait's own op, which in evaluation reads the running statistics."""
    is_batch_norm = type(module).forward in (nn.BatchNorm1d.forward, nn.SyncBatchNorm.forward)
    return is_batch_norm and tracks_statistics(module)


def _require_plain_batch_norms(model: nn.Module, statistics: set[str]) -> None:
    for name in sorted(statistics):
        if not _is_plain_batch_norm(model.get_submodule(name.rpartition(".")[0])):
            raise InputError(
                f"a batch norm still takes the batch's statistics and updates {name}; give it "
                "training=self.training, or evaluate a copy that has its weights"
            )


class TracedLoss:
    def __init__(self, problem: Problem, loss: Loss, limits: Limits) -> None:
        self.problem = problem
        self.loss = loss
        self.limits = limits
        with (
            _training_only(problem.model, loss.trained_in(problem.model)),
            _warning_of_other_draws(),
            _in_fp32(),
        ):
            self.imported = _import(problem, loss.function, limits)

    @property
    def config(self) -> str:
        return json.dumps({IMPORT_KEY: {"version": VERSION, "graph": self.imported.graph}})

    def in_evaluation(self) -> "TracedLoss":
        """As the model computes it in eval mode, from the same weights and constants."""
        other = self
        with self.problem.first_modes():
            for module in self.problem.training:
                module.training = _is_plain_batch_norm(module)
            try:
                if self.problem.training:
                    other = TracedLoss(self.problem, self.loss, self.limits)
                _require_plain_batch_norms(self.problem.model, other.imported.statistics)
            except InputError as error:
                raise InputError(f"in eval mode, {error}") from error
        if other is not self:
            other.imported.store_weights_as(self.imported)
            other.imported.name_constants_as(self.imported)
        return other

    def check_lengths(self, inputs: Inputs) -> None:
        sizes, most = self.problem.sizes_of(inputs), self.limits
        if self.imported.fixed_length and sizes.lengths != most.lengths:
            raise InputError(
                f"the model's code fixes its lengths at {most.lengths}, and the batch has "
                f"{sizes.lengths}; pad every batch to those"
            )
        if any(sizes.lengths.get(side) == 1 for side in self.imported.not_one):
            raise InputError(
                "the model's code treats rows of one token apart, and is imported for longer "
                "ones; drop such a batch"
            )

    def takes(self, inputs: Inputs) -> bool:
        self.check_lengths(inputs)
        sizes, most = self.problem.sizes_of(inputs), self.limits
        is_short = all(length <= most.lengths[side] for side, length in sizes.lengths.items())
        return is_short and sizes.rows <= most.rows

    def words(self, settings: Settings) -> Words:
        if settings.get("dropout") and not self.problem.training:
            raise InputError("the model is in eval mode, and has no dropout; call model.train()")
        sizes = {"batch": self.limits.rows, "seq": max(self.limits.lengths.values(), default=1)}
        whole = {"micro_batch": self.limits.rows} if self.imported.mixes_rows else {}
        norms = {"sync_batch_norm": self._synchronizes(settings.get("sync_batch_norm"))}
        return words_of({**self.loss.optimizer.settings(), **whole, **settings, **norms, **sizes})

    def _synchronizes(self, asked: bool | None) -> bool | None:
        modules = self.problem.training
        if not self.imported.statistics:
            # A norm without running statistics sees all rows anyway, and one that only another
            # loss runs is no reason to refuse this one.
            has_norms = any(hasattr(module, "track_running_stats") for module in modules)
            return None if has_norms else asked
        is_converted = any(isinstance(module, nn.SyncBatchNorm) for module in modules)
        return is_converted if asked is None else asked
