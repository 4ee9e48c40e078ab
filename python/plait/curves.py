"""Writes rows of metrics.jsonl as TensorBoard's curves, through its own library."""

import contextlib
import json
import math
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
    """Makes no file until it has something to say."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: Any = None

    def start_at(self, step: int) -> None:
        """Has TensorBoard forget the steps from this one on, which a resumed run has abandoned."""
        if self._file is None:
            self._file = EventFileWriter(str(self._folder))
            self._file.add_event(Event(step=step, session_log=SessionLog(status="START")))
            self._file.flush()

    def add(self, row: Row) -> None:
        step = row.pop("step")
        self.start_at(step)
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


def _shown_times(folder: Path) -> dict[int, float]:
    """Of each step in the curves. Its time tells it from another take of the same step."""
    times: dict[int, float] = {}
    for path in sorted(folder.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            if event.HasField("session_log"):
                times = {step: seconds for step, seconds in times.items() if step < event.step}
            for value in event.summary.value:
                if value.tag == "train/step_seconds":
                    times[event.step] = value.simple_value
    return times


def write_curves(folder: Path, metrics: Path, new_rows: Iterator[str]) -> Iterator[str]:
    """Answers once when the curves are those of `metrics`, and once for each new row."""
    writer, shown = _Writer(folder), _shown_times(folder)
    last = 0
    for row in _sound_rows(metrics):
        last = row["step"]
        if not math.isclose(shown.get(last, math.nan), row.get("step_seconds", 0), rel_tol=1e-6):
            shown = {}
            writer.add(row)
    if max(shown, default=0) > last:
        writer.start_at(last + 1)
    yield "ready"

    for line in new_rows:
        writer.add(json.loads(line))
        yield "written"
