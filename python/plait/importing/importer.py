"""The steps of an import, and its result."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from plait.errors import InputError
from plait.importing.attention import fuse_attention, spell_out_attention
from plait.importing.checking import (
    Outcome,
    RunningStatistics,
    nudged,
    outcome_of,
    require_own_parameters,
)
from plait.importing.examples import Examples, Inputs, Length, as_traced
from plait.importing.fusing import fuse_layers
from plait.importing.graph import LOSS_WEIGHT, UPDATE, text_of
from plait.importing.indices import indices_in
from plait.importing.losses import RowsMix, root_by_rows, tally_name, whole_root
from plait.importing.mutation import without_shared_changes
from plait.importing.native import lower
from plait.importing.other_state import without_changes_in_place, without_drift
from plait.importing.precision import warn_of_fp64, with_wide_weights
from plait.importing.program import NOISE, Evaluator, Kind, Source, Value
from plait.importing.randomness import SteadyDraws
from plait.importing.reading import Reader
from plait.importing.replay import replay
from plait.importing.sizes import BATCH, bind
from plait.importing.stand_ins import stand_ins
from plait.importing.statistics import (
    chain_updates,
    require_fixed_momenta,
    require_no_other_readers,
    tracks_statistics,
    warn_of_idle_statistics,
)
from plait.importing.tracing import (
    Call,
    Trace,
    explained,
    quiet,
    require_any_rows,
    trace_longest,
    trace_model,
)

# As in src/models/imported.h.
IMPORT_KEY = "plait_import"
VERSION = 2

ENGINE_INPUTS = (NOISE, LOSS_WEIGHT, "loss_scale", "rate", UPDATE)


class Imported:
    """A model's graph, and what the host must do to feed it."""

    def __init__(self, reader: Reader, examples: Examples, fuses: bool, by_rows: bool) -> None:
        limits = reader.trace.limits
        loss = reader.loss()
        require_no_other_readers(loss)
        chain_updates(loss)
        spell_out_attention(loss)
        if fuses:
            fuse_attention(loss, reader.inputs, examples, limits)
            fuse_layers(loss)
        self._root = root_by_rows(loss, fuses) if by_rows else whole_root(loss)
        lowering = lower(self._root.loss, limits, by_rows)
        self._examples = examples
        counts = [count for count in self._root.tallies if isinstance(count, Value)]
        self._indices = indices_in(self._root.loss, *counts)

        self.nodes = lowering.graph
        self._constants = {
            x: x.tensor
            for x in self.nodes.state()
            if x.kind is Kind.CONSTANT and x.tensor is not None
        }
        self.fallback_ops = dict(lowering.fallback_ops.most_common())
        self.mixes_rows = not by_rows
        self.statistics = {x.name for x in self.nodes.state() if x.is_statistic}
        self.fixed_length = bool(examples.limits) and not limits
        self.not_one: set[str] = set()  # the sizes of a whole step that must not be 1

    @property
    def loss(self) -> Value:
        return self._root.loss

    @property
    def graph(self) -> str:
        return self.text({})

    def text(self, new: dict[str, tuple[float, float]]) -> str:
        return text_of(with_wide_weights(self.nodes), new)

    @property
    def constants(self) -> dict[str, torch.Tensor]:
        return {source.name: tensor for source, tensor in self._constants.items()}

    def store_weights_as(self, other: "Imported") -> None:
        """In the other's types, so that both graphs can run on one copy of them."""
        self.nodes.wide = other.nodes.wide

    def name_constants_as(self, other: "Imported") -> None:
        """Their names are numbers, which two traces of a model give out differently."""
        unmatched = other.constants
        for source, own in self._constants.items():
            twin = next((name for name, x in unmatched.items() if torch.equal(x, own)), "")
            source.name = twin or f"{source.name} of the shape {list(own.shape)}"
            unmatched.pop(twin, None)

    def tally(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """What the loss's means divide by, for these rows. Refuses an index beyond its table."""
        inputs = {name: as_traced(tensor) for name, tensor in inputs.items()}
        evaluate = Evaluator(inputs, self._examples.binding_of(inputs))
        if evaluate.binding[BATCH] == 0:
            return torch.zeros(len(self._root.tallies), dtype=torch.float64)

        for indices in self._indices:
            if indices.value.reads <= inputs.keys():
                indices.check(evaluate)

        counts = [
            float(evaluate(count) if isinstance(count, Value) else bind(count, evaluate.binding))
            for count in self._root.tallies
        ]
        return torch.tensor(counts, dtype=torch.float64)

    def labels(self, tally: torch.Tensor) -> int:
        """By which the engine divides the step's loss, given the tally of all its rows."""
        return 1 if self._root.divisor is None else round(float(tally[self._root.divisor]))

    def feed(self, inputs: Mapping[str, torch.Tensor], tally: torch.Tensor) -> Inputs:
        """The inputs of one micro-batch, but for its noise, in the graph's shapes.

        Those lack the axes of size 1, and have several for one that the model cuts up.
        """
        binding = self._examples.binding_of(inputs)
        shapes = {
            source.name: [int(bind(dim.size, binding)) for dim in stored.dims]
            for source, stored in self.nodes.sources().items()
            if source.kind is Kind.INPUT
        }
        tallies = {tally_name(i): count.reshape(1) for i, count in enumerate(tally)}
        return {
            name: as_traced(x if x.is_floating_point() else x.long())
            .reshape(shapes.get(name, x.shape))
            .contiguous()
            for name, x in {**inputs, **tallies}.items()
        }

    def difference_from(
        self, expected: Outcome, inputs: Inputs, sources: Mapping[str, Source]
    ) -> str | None:
        try:
            return outcome_of(self._loss(inputs), sources.values()).difference_from(expected)
        except (RuntimeError, IndexError) as error:
            return f"it fails: {str(error).partition(chr(10))[0]}"

    def try_sizes_of_one(self, model: nn.Module, call: Call) -> None:
        """A trace takes for granted that there are several rows and tokens. The model may not."""
        examples = self._examples
        sizes = examples.longest() if self.fixed_length else examples.usual
        self.not_one = {
            symbol.name
            for symbol in (BATCH, *self.nodes.limits)
            if self._differs_from(model, call, examples.sample(sizes | {symbol: 1}))
        }

    def _differs_from(self, model: nn.Module, call: Call, inputs: Inputs) -> bool:
        """In the loss, where the model has one."""
        expected = math.nan
        with contextlib.suppress(Exception), quiet(), SteadyDraws(), RunningStatistics():
            expected = float(call(model, inputs).detach())
        if math.isnan(expected):
            return False
        try:
            return self.difference_from(Outcome(expected, {}), inputs, {}) is not None
        except InputError:
            return False  # which a step will raise too

    def _loss(self, inputs: Inputs) -> torch.Tensor:
        """As the engine would compute it from the stand-in weights, with the first row apart."""
        tally = self.tally(inputs)
        is_whole = self.mixes_rows or self._examples.binding_of(inputs)[BATCH] == 1
        parts = [slice(None)] if is_whole else [slice(1), slice(1, None)]
        total = torch.zeros(())
        for rows in (self._examples.rows_of(inputs, part) for part in parts):
            total = total + replay(
                self.nodes, self.feed(rows, tally), self._examples.binding_of(rows)
            )
        return total / max(self.labels(tally), 1)


def reference(
    model: nn.Module, call: Call, inputs: Inputs, sources: Mapping[str, Source]
) -> Outcome:
    """What the model itself computes."""

    def outcome(change: Callable[[torch.Tensor], torch.Tensor]) -> Outcome:
        with (
            explained(model, "it fails on the example"),
            SteadyDraws(),
            RunningStatistics() as norms,
        ):
            changed = {name: change(x).clone() for name, x in inputs.items()}
            loss = call(model, changed)
            require_own_parameters(loss, sources.values())
            return replace(outcome_of(loss, sources.values()), norms=norms.calls)

    expected = outcome(lambda x: x)

    # Of the millions of ReLUs that an image passes, rounding flips a few.
    if any(x.is_floating_point() for x in inputs.values()):
        other = outcome(nudged)
        expected.noise = {name: other.distance(expected, name) for name in expected.gradients}
    return expected


def _trials(
    model: nn.Module, call: Call, trace: Trace, examples: Examples, sources: Mapping[str, Source]
) -> list[tuple[Inputs, Outcome]]:
    """Of other lengths than were traced, to show a size that is taken for a constant."""
    sizes: dict[Any, int] = examples.longest()
    for symbol, values in trace.limits.items():
        usual = examples.usual[symbol]
        sizes[symbol] = next(
            (n for n in values if n > usual), values[-2] if values[-1] == usual else usual
        )
    samples = [examples.sample({**sizes, **odd}) for odd in [{}, *trace.odd_sizes[:3]]]
    with (
        without_changes_in_place(sources.values()),
        without_drift(model, lambda: reference(model, call, samples[-1], sources)),
    ):
        trials = [(inputs, reference(model, call, inputs, sources)) for inputs in samples]
    if len({outcome.norms for _, outcome in trials}) > 1:
        raise InputError(
            "cannot import the model: how often it calls batch norm depends on the batch's size; "
            "call it once, and choose its groups of rows with micro_batch"
        )
    if not math.isfinite(loss := trials[0][1].loss):
        raise InputError(
            f"cannot check the import: with random weights the example's loss is {loss}; give an "
            "example with labels in its first rows, and a loss that is finite for any weights"
        )
    return [trial for trial in trials if math.isfinite(trial[1].loss)]


def _import_trace(
    model: nn.Module, call: Call, trace: Trace, examples: Examples, sources: dict[str, Source]
) -> Imported:
    with explained(model, "torch.export cannot undo its changes in place"):
        program = without_shared_changes(trace)

    trials: list[tuple[Inputs, Outcome]] = []
    difference = None
    for fuses, by_rows in ((True, True), (False, True), (True, False), (False, False)):
        try:
            imported = Imported(Reader(trace, program, sources), examples, fuses, by_rows)
        except RowsMix:
            continue
        trials = trials or _trials(model, call, trace, examples, sources)
        differences = (imported.difference_from(expected, x, sources) for x, expected in trials)
        if not (difference := next(filter(None, differences), None)):
            return imported
    raise InputError(
        f"cannot import the model: its trace computes something else ({difference}). torch.export "
        "misses an autograd.Function's own backward, hooks on gradients, branches on sizes and any "
        "state outside tensors; write those in plain operations"
    )


def import_checked(
    model: nn.Module, call: Call, examples: Examples, sources: dict[str, Source]
) -> Imported:
    """The fastest import that computes what the model does. Call it within `stand_ins`."""
    try:
        trace = trace_model(model, call, examples)
    except InputError:
        require_fixed_momenta(model)  # better explanations, if they apply
        require_any_rows(model, call, examples)
        raise
    try:
        return _import_trace(model, call, trace, examples, sources)
    except InputError:
        # A batch norm over tokens needs rows of one length, and so does code that tells them apart.
        may_need_one = trace.is_doubtful or any(map(tracks_statistics, model.modules()))
        if not (trace.limits and may_need_one):
            raise
    return _import_trace(model, call, trace_longest(model, call, examples), examples, sources)


def import_model(
    module: nn.Module,
    call: Call,
    example: Mapping[str, torch.Tensor],
    *,
    lengths: Mapping[str, Length] | None = None,
    most_rows: int = 0,
) -> Imported:
    """Imports `call(module, inputs)`, which gives the loss, for inputs like `example`.

    The first input's first dimension is the rows, and so is any other's of that size. A step has
    `most_rows`, or as many as the example. The module is left as it was. Raises InputError if it
    cannot be imported, or if the result fails its check.
    """
    for name in example:
        if name in ENGINE_INPUTS or '"' in name or name.startswith("tally."):
            raise InputError(f"an input cannot be called {name}; rename it")
    with stand_ins(module) as sources:
        examples = Examples(example, lengths or {}, most_rows)
        imported = import_checked(module, call, examples, sources)
        imported.try_sizes_of_one(module, call)
        warn_of_fp64(imported.loss)
        warn_of_idle_statistics(sources.values(), imported.statistics)
        return imported
