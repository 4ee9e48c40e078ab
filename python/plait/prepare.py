"""Streams one data file to the engine as records, and accounts for every row that it leaves out."""

import contextlib
import functools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from plait.documents import Encoder, Record
from plait.errors import InputError, RowError, located
from plait.examples import Chat, Chats, Example, Skipped, example_of, label_column
from plait.formats import read_rows
from plait.formats.data_file import SAMPLE, DataFile
from plait.formats.row import Row
from plait.forms import NEEDS, Recognizer, Task
from plait.labels import ClassNames
from plait.pictured import PicturedEncoder, split_off_image, with_marker
from plait.progress import with_progress
from plait.remarks import Remarks
from plait.workers import map_on_all_cores

BATCH_SIZE = 1 << 17  # characters for a worker at a time


class Placed(NamedTuple):
    place: str
    example: Example
    image: str | None


Batch = list[Placed]


@dataclass
class Notes:
    """What the engine learns of a file, beside its tokens."""

    forms: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    stop_token: int | None = None  # which ends the answers of its chats
    date: str | None = None  # that the template writes into them

    def to_json(self) -> str:
        return json.dumps(vars(self) | {"skipped": +self.skipped})


def prepare_file(
    path: Path, encoder: Encoder, recognizer: Recognizer, chats: Chats, notes: Notes
) -> Iterator[str]:
    """Yields one or more lines of JSON at a time. `notes` is complete after the last."""
    if "default" not in encoder.templates:
        if chats is Chats.ALL:
            raise InputError(
                "the model has no chat template of its own; use --chat-template chatml"
            )
        chats = Chats.NONE

    with DataFile(path) as file:
        rows = read_rows(file, recognizer.usefulness, notes.skipped)
        if rows is None:
            if recognizer.named:
                notes.forms.append("plain text, which has no columns (a table needs .csv or .tsv)")
            lines: Iterator[str] = map(_as_line, _text_records(file, encoder))
        else:
            examples = _examples(path, rows, encoder, recognizer, chats, notes)
            encode = functools.partial(_encode, path, encoder)
            lines = map_on_all_cores(encode, _batches(examples))
        yield from with_progress(lines, file.share_read)


def _text_records(file: DataFile, encoder: Encoder) -> Iterator[Record]:
    if encoder.task not in (Task.CAUSAL_LM, Task.MASKED_LM):
        raise InputError(
            f"{file.path} is plain text, but this model needs rows with {NEEDS[encoder.task]}"
        )
    text = file.open_text()
    if not all(block.isspace() for block in iter(lambda: text.read(SAMPLE), "")):
        yield from encoder.text_records(file.open_text())


def _examples(
    path: Path,
    rows: Iterable[Row],
    encoder: Encoder,
    recognizer: Recognizer,
    chats: Chats,
    notes: Notes,
) -> Iterator[Placed]:
    has_images = isinstance(encoder, PicturedEncoder)
    classes = ClassNames(path, encoder.classes)
    remarks = Remarks(encoder, recognizer, notes.forms)
    for place, row in rows:
        if not row:
            notes.skipped["with no text"] += 1
            continue
        with located(path, place):
            fields, image = split_off_image(row) if has_images else (row, None)
            layout = recognizer.layout_of(fields)
            example = example_of(fields, layout, recognizer.task, chats)
        if recognizer.task is Task.CLASSIFICATION and not isinstance(example, Skipped):
            example = classes.named(example, label_column(fields, layout))
        if isinstance(example, Skipped):
            notes.skipped[example.reason] += 1
            continue

        if isinstance(example, Chat) and notes.stop_token is None:
            notes.date = encoder.date.isoformat() if encoder.writes_date else None
            with contextlib.suppress(RowError):  # for which the row's encoding has better words
                notes.stop_token = encoder.stop_token
        remarks.see(fields, layout, example)
        yield Placed(place, with_marker(example) if image else example, image)


def _batches(examples: Iterable[Placed]) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for placed in examples:
        batch.append(placed)
        size += len(repr(placed))
        if size >= BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _encode(path: Path, encoder: Encoder, batch: Batch) -> str:
    lines = []
    for place, example, image in batch:
        with located(path, place):
            record = {"place": place} | encoder.record(example)
            lines.append(_as_line(record | {"image": image} if image else record))
    return "\n".join(lines)


def _as_line(record: Record) -> str:
    try:
        return json.dumps(record, separators=(",", ":"), allow_nan=False)
    except (ValueError, TypeError) as error:  # rows of token ids come here unchecked
        raise RowError(f"a list holds more than integers ({error}); mend the row") from error
