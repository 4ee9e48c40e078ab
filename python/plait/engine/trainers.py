"""The trainers of an engine's losses, which step, save and start again together."""

import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

from plait.engine.batches import Inputs
from plait.engine.folders import Folder, last_common_step
from plait.engine.peers import Peers
from plait.engine.settings import Settings
from plait.engine.tracing import TracedLoss
from plait.engine.trainer import Trainer
from plait.engine.weights import ModelWeights

# The name of a loss that is alone. Its checkpoints get no folder of their own.
ONLY = ""


class Update(NamedTuple):
    loss: float
    grad_norm: float
    is_applied: bool


class Trainers:
    def __init__(
        self,
        traced: Mapping[str, TracedLoss],
        weights: ModelWeights,
        peers: Peers,
        settings: Settings,
    ) -> None:
        self._weights = weights
        self._peers = peers
        self._settings = settings
        self._optimizers = {name: own.loss.optimizer.settings() for name, own in traced.items()}
        self._stranded_in: str | None = None  # the folder with the state, if no trainer has it
        self._start(traced)

    @property
    def by_name(self) -> dict[str, Trainer]:
        if self._stranded_in is not None:
            raise RuntimeError(
                "the engine could not start again for a larger batch; make a new one, and resume "
                f"it from {self._stranded_in}"
            )
        return self._started

    @property
    def first(self) -> Trainer:
        return next(iter(self.by_name.values()))

    @property
    def traced(self) -> dict[str, TracedLoss]:
        return {name: trainer.traced for name, trainer in self.by_name.items()}

    def step(self, inputs: Inputs, rates: dict[str, float]) -> dict[str, Update]:
        """The losses that are due have a rate."""
        # What one loss refuses must reach none of the others.
        feeds = {name: self.by_name[name].prepare(inputs, rates[name]) for name in rates}

        updates = {}
        for name, trainer in self.by_name.items():
            if name not in feeds:
                trainer.native.skip()
                continue
            updates[name] = Update(*trainer.step(feeds[name], rates[name]))
            if updates[name].is_applied:
                self._pass_on_weights(trainer)
        return updates

    def warn_of_changed_optimizers(self) -> None:
        now = {name: own.loss.optimizer.settings() for name, own in self.traced.items()}
        if now != self._optimizers:
            warnings.warn(
                "only the optimizer's lr can change, so its other settings stay as they were; for "
                "new ones, save, and resume in a new engine",
                stacklevel=3,
            )

    def save(self, folder: Folder) -> None:
        for name, trainer in self.by_name.items():
            trainer.refresh()
            trainer.native.save(os.fspath(Path(folder, name)))

    def resume(self, folder: Folder) -> None:
        places = {name: Path(folder, name) for name in self.by_name}
        if ONLY not in places:
            step = self._peers.on_first(lambda: last_common_step(list(places.values())))
            places = {name: place / f"step-{step}" for name, place in places.items()}
            for name, trainer in self.by_name.items():  # so that none is loaded alone
                trainer.native.check_resume(os.fspath(places[name]), trainer.read)

        for name, trainer in self.by_name.items():
            trainer.native.resume(os.fspath(places[name]), trainer.read)
            self._pass_on_weights(trainer)

    def go_on_as(self, traced: Mapping[str, TracedLoss]) -> None:
        """After an error they go on as they were."""
        before = self.traced

        # The state waits on the disk, because the layout may change.
        folder = self._peers.on_first(lambda: tempfile.mkdtemp(prefix=".plait-state-", dir="."))
        try:
            self.save(folder)
            self._restart(traced, folder)
        except Exception:
            if self._stranded_in is not None:
                self._restart(before, folder)
            raise
        finally:
            if self._stranded_in is None:
                shutil.rmtree(folder, ignore_errors=True)  # each process, since a peer may be gone

    def _restart(self, traced: Mapping[str, TracedLoss], folder: str) -> None:
        self._stranded_in = None
        try:
            self._start(traced)
            self.resume(folder)
            self._peers.gather(None)  # all have read it
        except BaseException:
            self._stranded_in = os.path.abspath(folder)
            raise

    def _start(self, traced: Mapping[str, TracedLoss]) -> None:
        self._started: dict[str, Trainer] = {}  # which frees the devices' memory first
        for name, own in traced.items():
            settings = cast(Settings, self._settings | self._optimizers[name])
            settings["seed"] ^= zlib.crc32(name.encode())  # for noise of its own
            self._started[name] = Trainer(own, self._weights, self._peers, settings)

    def _pass_on_weights(self, changed: Trainer) -> None:
        """Each loss has its own copy of the weights that it reads."""
        if len(self._started) > 1:
            self._weights.latest |= changed.trained_weights()
            for trainer in self._started.values():
                trainer.is_stale = trainer.is_stale or trainer is not changed
