"""Writes rows of metrics.jsonl as TensorBoard's curves, through its own library."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from plait.errors import InputError


def write_curves(folder: Path, first_step: int, rows: Iterator[str]) -> Iterator[str]:
    """Answers once when it is ready, and once for each row when that is on the disk."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    except ModuleNotFoundError as error:
        raise InputError(
            "--tensorboard needs the tensorboard package; install it with pip"
        ) from error
    yield "ready"

    writer = None
    for row in map(json.loads, rows):
        if writer is None:
            # This has TensorBoard forget the steps that a resumed run takes again.
            writer = EventFileWriter(str(folder))
            writer.add_event(Event(step=first_step, session_log=SessionLog(status="START")))

        event = Event(wall_time=time.time(), step=row.pop("step"))
        for name, value in row.items():
            if value is not None:
                tag = name.replace("eval_", "eval/") if "eval_" in name else f"train/{name}"
                largest = max(value) if isinstance(value, list) else value  # of ranks or islands
                event.summary.value.add(tag=tag, simple_value=largest)
        writer.add_event(event)
        writer.flush()
        yield "written"
