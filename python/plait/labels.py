"""Finds the classes in a data file, and matches those that it declares with a model's."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from plait.errors import RowError, located
from plait.examples import (
    WHOLE_NUMBER,
    Example,
    Labelled,
    Skipped,
    Tokens,
    label_column,
    label_name,
)
from plait.formats import read_rows
from plait.formats.columnar import declared_classes
from plait.formats.data_file import DataFile
from plait.forms import Form, Recognizer, Task
from plait.progress import with_progress

# As in src/train/data/labels.h.
CLASS_LIMIT = 10_000
LABELLED_WITHIN = 1000  # rows

FRACTION = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?", re.ASCII)


class Labels(NamedTuple):
    labels: list[str]
    declared: bool = False  # the file gives them an order


class ClassNames:
    """A file may store names for its class numbers, in another order than the model's."""

    def __init__(self, path: Path, classes: Iterable[str]) -> None:
        self._places = {name.casefold(): place for place, name in enumerate(classes)}
        self._declared = functools.cache(functools.partial(declared_classes, path))
        self._names_in = functools.cache(self._find)

    def named(self, example: Example, column: str | None) -> Example | Skipped:
        """With the name in place of the number."""
        if column is None:
            return example
        match example:
            case Labelled(_, label) | Tokens({"label": label}) if self._means_none(label, column):
                return Skipped("with no label")
            case Labelled(texts, label) if name := self._names_in(column).get(label):
                return Labelled(texts, name)
            case Tokens({"label": label}) if name := self._names_in(column).get(str(label)):
                return Tokens(example.fields | {"label": name})
        return example

    def _means_none(self, label: object, column: str) -> bool:
        """The `datasets` library writes -1 for a row that has no class."""
        return str(label) == "-1" and "-1" not in self._places and bool(self._declared(column))

    def _find(self, column: str) -> dict[str, str]:
        """Empty if the model has other names for the same places, such as LABEL_0."""
        names = self._declared(column)
        places = [self._places.get(name.casefold()) for name in names]
        if None in places and all(place in (None, own) for own, place in enumerate(places)):
            return {}
        return {str(number): name for number, name in enumerate(names)}


def find_labels(path: Path, named: Mapping[str, str]) -> Labels:
    """A file has none if its first rows have no column for them."""
    recognizer = Recognizer(Task.CLASSIFICATION, named)
    spellings: dict[str, str] = {}
    largest = -1  # in rows of token ids, a number is the class itself
    has_column = False

    with DataFile(path) as file:
        rows = read_rows(file, recognizer.usefulness, Counter()) or ()
        for count, (place, fields) in enumerate(with_progress(rows, file.share_read)):
            with located(path, place):
                column, is_tokens = _label_column(fields, recognizer)
                has_column = has_column or column is not None
                if count + 1 == LABELLED_WITHIN and not has_column:
                    return Labels([])
                if count == 0 and column and (names := declared_classes(path, column)):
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
    return label_column(fields, layout), layout.form is Form.TOKENS


def _add(name: str, spellings: dict[str, str]) -> None:
    """Refuses what looks like a slip, which would otherwise become a class of its own."""
    way_out = "mend it, or list the classes with --labels"
    if FRACTION.fullmatch(name):
        raise RowError(f"the label {name} is a fraction, but Plait lacks regression; {way_out}")

    earlier = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
    if earlier != name:
        raise RowError(f'the label "{name:.40}" is nearly the same as "{earlier:.40}"; {way_out}')

    first = next(iter(spellings.values()))
    if bool(WHOLE_NUMBER.fullmatch(name)) != bool(WHOLE_NUMBER.fullmatch(first)):
        raise RowError(
            f'of the labels "{first:.40}" and "{name:.40}", only one is a number; {way_out}'
        )
    if len(spellings) > CLASS_LIMIT:
        raise RowError(f"there are over {CLASS_LIMIT:,} different labels; check --label-column")
