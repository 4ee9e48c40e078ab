"""Finds the classes in a data file, from which an encoder is made into a classifier."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from plait.errors import RowError, located
from plait.examples import WHOLE_NUMBER, label_name
from plait.formats import read_rows
from plait.formats.columnar import declared_classes
from plait.formats.data_file import DataFile
from plait.forms import Form, Recognizer, Task, plain_name
from plait.progress import with_progress

CLASS_LIMIT = 10_000  # as in src/train/data/labels.h


class Labels(NamedTuple):
    labels: list[str]
    declared: bool = False  # the file gives them an order


def find_labels(path: Path, named: Mapping[str, str]) -> Labels:
    """A file whose first row has no label has none."""
    recognizer = Recognizer(Task.CLASSIFICATION, named)
    spellings: dict[str, str] = {}
    largest = -1  # in rows of token ids, a number is the class itself

    with DataFile(path) as file:
        rows = read_rows(file, recognizer.usefulness, Counter()) or ()
        for count, (place, fields) in enumerate(with_progress(rows, file.share_read)):
            with located(path, place):
                column, is_tokens = _label_column(fields, recognizer)
                if count == 0 and column is None:
                    return Labels([])
                if count == 0 and column and (names := declared_classes(file, column)):
                    return Labels(names, declared=True)

                name = label_name(fields[column]) if column else ""
                if is_tokens and WHOLE_NUMBER.fullmatch(name):
                    largest = min(max(largest, int(name)), CLASS_LIMIT - 1)
                elif name:
                    _add(name, spellings)
    return Labels([*map(str, range(largest + 1)), *spellings.values()])


def _label_column(fields: dict[str, Any], recognizer: Recognizer) -> tuple[str | None, bool]:
    """And whether the row holds token ids."""
    if not recognizer.usefulness(tuple(fields)) and "label" not in recognizer.named:
        return None, False
    layout = recognizer.layout_of(fields)
    if layout.form is Form.TOKENS:
        return next((column for column in fields if plain_name(column) == "label"), None), True
    return layout.columns["label"], False


def _add(name: str, spellings: dict[str, str]) -> None:
    """Refuses what looks like a slip, which would otherwise become a class of its own."""
    way_out = "mend it, or list the classes with --labels"
    earlier = spellings.setdefault(name.casefold().rstrip("."), name)
    if earlier != name:
        raise RowError(f'the label "{name:.40}" is nearly the same as "{earlier:.40}"; {way_out}')

    first = next(iter(spellings.values()))
    if bool(WHOLE_NUMBER.fullmatch(name)) != bool(WHOLE_NUMBER.fullmatch(first)):
        raise RowError(
            f'of the labels "{first:.40}" and "{name:.40}", only one is a number; {way_out}'
        )
    if len(spellings) > CLASS_LIMIT:
        raise RowError(f"there are over {CLASS_LIMIT:,} different labels; check --label-column")
