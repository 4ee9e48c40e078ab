"""Writes rows of metrics.jsonl as TensorBoard's curves, through its own library."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.errors import InputError

try:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.summary.writer.event_file_writer import EventFileWriter
except ModuleNotFoundError as error:
    raise InputError("--tensorboard needs the tensorboard package; install it with pip") from error

Row = dict[str, Any]


class _Writer:
    """Makes no file until it gets a row."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: Any = None

    def add(self, row: Row) -> None:
        step = row.pop("step")
        if self._file is None:
            # This has TensorBoard forget the steps that a resumed run takes again.
            self._file = EventFileWriter(str(self._folder))
            self._file.add_event(Event(step=step, session_log=SessionLog(status="START")))

        event = Event(wall_time=time.time(), step=step)
        for name, value in row.items():
            if value is not None:
                tag = name.replace("eval_", "eval/") if "eval_" in name else f"train/{name}"
                largest = max(value) if isinstance(value, list) else value  # of ranks or islands
                event.summary.value.add(tag=tag, simple_value=largest)
        self._file.add_event(event)
        self._file.flush()


def _sound_rows(metrics: Path) -> Iterator[Row]:
    if not metrics.is_file():
        return
    with metrics.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):
                if isinstance(row := json.loads(line), dict) and "step" in row:
                    yield row


def _first_missing_step(folder: Path, first_step: int) -> int:
    missing = first_step
    for path in sorted(folder.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            if event.HasField("summary") and event.step <= missing:
                missing = event.step + 1  # which goes back where a run did
    return missing


def write_curves(folder: Path, metrics: Path, new_rows: Iterator[str]) -> Iterator[str]:
    """Answers once when the curves have all of `metrics`, and once for each new row."""
    writer = _Writer(folder)
    missing = None
    for row in _sound_rows(metrics):
        missing = missing or _first_missing_step(folder, row["step"])
        if row["step"] >= missing:
            writer.add(row)
    yield "ready"

    for line in new_rows:
        writer.add(json.loads(line))
        yield "written"
