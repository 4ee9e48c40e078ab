"""One loss on the ranks: a C++ engine, and what it needs from Python."""

import math
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

import _plait
from plait.engine.batches import Inputs, rows_of
from plait.engine.peers import Peers
from plait.engine.settings import Settings, settings_of
from plait.engine.tracing import TracedLoss
from plait.engine.weights import ModelWeights, as_tensor
from plait.errors import InputError
from plait.importing.sizes import BATCH


def _array_of(tensor: Tensor) -> Any:
    """Contiguous and aligned, which a tensor that is mapped from a file need not be."""
    return numpy.require(numpy.atleast_1d(tensor.numpy()), requirements=["C", "A"])


class Feed(NamedTuple):
    arrays: dict[str, Any]
    labels: int
    rows: int


class Trainer:
    def __init__(
        self, traced: TracedLoss, weights: ModelWeights, peers: Peers, settings: Settings
    ) -> None:
        self.traced = traced
        self.evaluated: TracedLoss | None = None
        self._weights = weights
        self.native = _plait.Engine(
            traced.config, traced.words(settings), self.read, peers.membership()
        )
        self.layout = settings_of(self.native.layout())
        if traced.imported.mixes_rows and len(set(self.layout.get("replica_rows", []))) > 1:
            raise InputError(
                "the loss mixes rows, so all replicas need equally many; pass "
                f"replica_rows={[1] * self.layout['dp']}"
            )
        self.is_stale = False  # another loss has changed weights since this one last had them

    def read(self, name: str) -> Any:
        constants = self.traced.imported.constants
        tensor = constants[name] if name in constants else self._weights.in_fp32(name)
        return _array_of(tensor.to("cpu", torch.float32))

    def refresh(self) -> None:
        if self.is_stale:
            self.native.load_weights(self.read)
            self.is_stale = False

    def prepare(self, inputs: Inputs, rate: float) -> Feed:
        """Refuses bad input, and changes nothing."""
        if not 0 <= rate < math.inf:
            raise InputError(f"the learning rate is {rate}; give a number from 0 up")
        return self._feed(self.traced, inputs)

    def step(self, feed: Feed, rate: float) -> tuple[float, float, bool]:
        """Returns the loss, the gradient's norm, and whether the weights have changed."""
        self.refresh()
        return self.native.step(feed.arrays, rate, feed.labels, feed.rows)

    def evaluate_as(self, traced: TracedLoss) -> None:
        if traced.imported.mixes_rows and not self.traced.imported.mixes_rows:
            raise InputError(
                "the loss mixes rows only in eval mode, and the layout splits them; evaluate a "
                "copy that has its weights"
            )
        self.native.evaluate_as(traced.config)
        self.evaluated = traced

    def evaluate(self, inputs: Inputs) -> float:
        assert self.evaluated is not None
        self.evaluated.check_lengths(inputs)
        if self.evaluated.imported.mixes_rows and rows_of(inputs) > self.traced.limits.rows:
            raise InputError(
                f"the loss mixes rows, and the engine has room for {self.traced.limits.rows} of "
                f"them; evaluate fewer at a time, or start it with batch={rows_of(inputs)}"
            )
        feed = self._feed(self.evaluated, inputs)
        self.refresh()
        return self.native.evaluate(*feed)

    def trained_weights(self) -> dict[str, Tensor]:
        like = self._weights.tensors
        return {name: as_tensor(own, like[name]) for name, own in self.native.weights().items()}

    def _feed(self, traced: TracedLoss, inputs: Inputs) -> Feed:
        imported, replicas = traced.imported, self.layout["dp"]
        if imported.mixes_rows and rows_of(inputs) % replicas != 0:
            raise InputError(
                f"the loss mixes rows, so all {replicas} replicas need equally many, and the batch "
                f"has {rows_of(inputs)}; drop a short last batch, or pass dp=1"
            )
        if rows_of(inputs) == 1 and BATCH.name in imported.not_one:
            raise InputError(
                "the model's code treats one row apart, and is imported for several; drop a last "
                "batch of one row"
            )

        tally = imported.tally(inputs)
        arrays = {name: _array_of(x) for name, x in imported.feed(inputs, tally).items()}
        for side, length in traced.problem.sizes_of(inputs).lengths.items():
            arrays[f"size of {side}"] = numpy.array([length])  # as in src/runtime/arena.h
        return Feed(arrays, imported.labels(tally), rows_of(inputs))
