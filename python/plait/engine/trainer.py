"""One loss on the ranks: a C++ engine, and what it needs from Python."""

from typing import Any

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


def _array_of(tensor: Tensor) -> Any:
    """Contiguous and aligned, which a tensor that is mapped from a file need not be."""
    return numpy.require(numpy.atleast_1d(tensor.numpy()), requirements=["C", "A"])


class Trainer:
    def __init__(
        self, traced: TracedLoss, weights: ModelWeights, peers: Peers, settings: Settings
    ) -> None:
        self.traced = traced
        self._weights = weights
        self.native = _plait.Engine(
            traced.config, traced.words(settings), self.read, peers.membership()
        )
        self.layout = settings_of(self.native.layout())
        self.is_stale = False  # another loss has changed weights since this one last had them

    def read(self, name: str) -> Any:
        constants = self.traced.imported.constants
        tensor = constants[name] if name in constants else self._weights.get(name)
        return _array_of(tensor.to("cpu", torch.float32))

    def refresh(self) -> None:
        if self.is_stale:
            self.native.load_weights(self.read)
            self.is_stale = False

    def check(self, inputs: Inputs) -> None:
        replicas = self.layout["dp"]
        if self.traced.imported.mixes_rows and rows_of(inputs) % replicas != 0:
            raise InputError(
                f"the loss mixes rows, so all {replicas} replicas need equally many, and the batch "
                f"has {rows_of(inputs)}; drop a short last batch, or pass dp=1"
            )

    def step(self, inputs: Inputs) -> tuple[float, float, bool]:
        """Returns the loss, the gradient's norm, and whether the weights have changed."""
        imported = self.traced.imported
        tally = imported.tally(inputs)
        feed = imported.feed(inputs, tally)
        arrays = {name: _array_of(tensor) for name, tensor in feed.items()}
        self.refresh()
        rate = self.traced.loss.optimizer.rate(self.native.steps())
        return self.native.step(arrays, rate, imported.labels(tally))

    def trained_weights(self) -> dict[str, Tensor]:
        like = self._weights.tensors
        return {name: as_tensor(own, like[name]) for name, own in self.native.weights().items()}
