"""Streams the objects of JSON Lines or of a JSON array, however they are spread over lines."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from plait.errors import InputError, located
from plait.formats.data_file import DataFile, TextReader
from plait.formats.row import (
    NESTING_LIMIT,
    ROW_LIMIT,
    TOO_DEEP,
    TOO_LONG,
    Row,
    Usefulness,
    nests_too_deeply,
)

BLOCK = 1 << 18  # characters
COMPLETE_WITHIN = 1000  # rows
LONGEST_WORD = len("-Infinity")

# Files that were joined with `cat` have a byte order mark between rows.
BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
START = re.compile(r'[\s\[]*\{\s*"')


def starts_like_json(sample: str) -> bool:
    return START.match(sample) is not None


def read_json_table(file: DataFile, usefulness: Usefulness) -> Iterator[Row]:
    """A row that only omits some keys of a complete one gets them as None, as in a table."""

    def is_complete(row: Row) -> bool:
        with located(file.path, row.place):
            return usefulness(tuple(row.fields)) > 0

    first_rows = itertools.islice(read_json(file.open_text()), COMPLETE_WITHIN)
    complete = next((row.fields for row in first_rows if is_complete(row)), {})
    for row in read_json(file.open_text()):
        if row.fields.keys() == complete.keys() or is_complete(row):
            complete = row.fields
        elif row.fields and row.fields.keys() <= complete.keys():
            row = Row(row.place, dict.fromkeys(complete) | row.fields)
        yield row


def read_json(text: TextReader) -> Iterator[Row]:
    cursor = _Cursor(text)
    in_array, count, last_line = False, 0, 0
    while first := cursor.next_character():
        if first == ("]" if in_array else "["):
            in_array = not in_array
            cursor.advance(cursor.at + 1)
            continue

        count += 1
        cursor.place = f"line {cursor.line}" + (
            f", row {count}" if cursor.line == last_line else ""
        )
        last_line = cursor.line
        if first != "{":
            cursor.refuse(
                f"this is not a JSON object (it starts with {first!r}); "
                'write each row as {"text": "..."}, or remove the line'
            )
        yield Row(cursor.place, cursor.read_object())

    if in_array:
        cursor.place = f"line {cursor.line}"
        cursor.refuse("the array is truncated, as it has no closing ]; copy or write it again")


class _Cursor:
    """A place in a window that moves over the text."""

    def __init__(self, text: TextReader) -> None:
        self.text = text
        self.decoder = json.JSONDecoder()
        self.window = ""
        self.at = 0
        self.line = 1
        self.place = ""  # of the row that is being read

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self.text.path}, {self.place}: {cause}")

    def advance(self, to: int) -> None:
        self.line += self.window.count("\n", self.at, to)
        self.at = to

    def read_more(self) -> bool:
        """At least doubles what lies ahead, so that a long row is parsed only a few times."""
        more = self.text.read(max(BLOCK, len(self.window) - self.at))
        if more:
            self.window, self.at = self.window[self.at :] + more, 0
        return bool(more)

    def next_character(self) -> str:
        """Moves to the next thing in the file. Empty at its end."""
        while True:
            gap = BETWEEN_ROWS.match(self.window, self.at)
            self.advance(gap.end() if gap else self.at)
            if self.at < len(self.window) or not self.read_more():
                return self.window[self.at : self.at + 1]

    def read_object(self) -> dict[str, Any]:
        fields, end = self._parse()
        if end - self.at > ROW_LIMIT:
            self.refuse(TOO_LONG)
        brackets = sum(self.window.count(bracket, self.at, end) for bracket in "[{")
        if brackets > NESTING_LIMIT and nests_too_deeply(fields):
            self.refuse(TOO_DEEP)
        self.advance(end)
        return fields

    def _parse(self) -> tuple[dict[str, Any], int]:
        while True:
            try:
                return self.decoder.raw_decode(self.window, self.at)
            except RecursionError:
                self.refuse(TOO_DEEP)
            except json.JSONDecodeError as error:
                at_edge = error.pos + LONGEST_WORD >= len(self.window)
                may_go_on = at_edge or error.msg.startswith("Unterminated string")
                if may_go_on and len(self.window) - self.at > ROW_LIMIT:
                    self.refuse(TOO_LONG)
                if not (may_go_on and self.read_more()):
                    self._refuse_syntax(error)
            except ValueError as error:  # an integer of thousands of digits
                self.refuse(f"the JSON cannot be read ({error}); mend or remove the row")

    def _refuse_syntax(self, error: json.JSONDecodeError) -> NoReturn:
        line = self.line + self.window.count("\n", self.at, error.pos)
        before = self.window[max(self.at, error.pos - 30) : error.pos]
        self.refuse(
            f"the JSON is invalid or truncated ({error.msg.removesuffix(' at')} in line {line}, "
            f"after {before!r}); mend or remove the row"
        )
