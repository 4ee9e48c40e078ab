"""Finds a table's header, and with it the dialect. It may stand below a title."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from plait.errors import located
from plait.formats.data_file import DataFile
from plait.formats.row import Usefulness

DELIMITERS = ",\t;|"
NO_DELIMITER = "\x1f"  # in a table of one column, a comma is part of the text
HEADER_WITHIN = 30  # lines

QUOTED_CELL = re.compile(rf'(?<![^{DELIMITERS}\n])"[^"]*(""[^"]*)*("|\Z)')
NUMBER = re.compile(r"[-+]?\d[\d.:/ -]*")  # or a date


@dataclass(frozen=True)
class Header:
    line: int
    names: tuple[str, ...]
    delimiter: str
    spaced: bool  # a space follows each delimiter, and is not part of the cell

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    @property
    def has_number(self) -> bool:
        return any(map(NUMBER.fullmatch, self.names))


def find_header(
    file: DataFile, usefulness: Usefulness, within: int = HEADER_WITHIN
) -> Header | None:
    """The first line that names the most useful columns, or else the first that is not blank."""

    def merit(header: Header) -> tuple[int, int, int]:
        with located(file.path, f"line {header.line}"):
            return usefulness(header.names), -header.line, len(header.names)

    lines = list(_readings(file.sample(), within))
    best = None
    for line in lines:
        if best and best.line < line.line and _is_beyond_doubt(best, usefulness):
            break
        if not _is_row(line, lines):
            best = max(best or line, line, key=merit)
    return best


def header_in_text(file: DataFile, usefulness: Usefulness) -> Header | None:
    """Spreadsheets save tables as .txt too, but prose may also have "text" between two commas."""
    header = find_header(file, usefulness, within=1)
    if header and usefulness(header.names) >= (1 if header.delimiter == "\t" else 2):
        return header
    return None


def _readings(sample: str, within: int) -> Iterator[Header]:
    """Each line under each delimiter, but for those that go on with a quoted cell."""
    lines = sample.split("\n")[:within]
    start = "\n".join(lines)
    continued: set[int] = set()
    for cell in QUOTED_CELL.finditer(start):
        first, last = (start.count("\n", 0, place) + 1 for place in cell.span())
        continued.update(range(first + 1, last + 1))

    for number, line in enumerate(lines, start=1):
        if line.strip() and number not in continued:
            yield from (_as_header(number, line, delimiter) for delimiter in DELIMITERS)


def _as_header(number: int, line: str, delimiter: str) -> Header:
    cells = next(csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True))
    names = tuple(cell.strip() for cell in cells)
    if len(names) == 1:
        return Header(number, names, NO_DELIMITER, spaced=False)
    return Header(number, names, delimiter, line.count(delimiter + " ") >= len(names) - 1)


def _is_beyond_doubt(header: Header, usefulness: Usefulness) -> bool:
    """A title may be the one word "Text", or have a year beside that."""
    return header.width > 1 and not header.has_number and usefulness(header.names) > 0


def _is_row(line: Header, lines: list[Header]) -> bool:
    """A row may say "text" too. Below other names, a number or a repeated cell gives it away."""
    alike = [other for other in lines if other.delimiter == line.delimiter]
    above = [other for other in alike if other.line < line.line and not other.has_number]
    if line.width < 2 or all(other.width < line.width for other in above):
        return False
    return line.has_number or any(
        own and own == cell
        for other in alike
        if other.names != line.names
        for own, cell in zip(line.names, other.names, strict=False)
    )
