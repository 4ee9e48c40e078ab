"""Finds a table's header, and with it the dialect. It may stand below a title."""

import contextlib
import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass

from plait.errors import located
from plait.formats.data_file import DataFile
from plait.formats.row import Usefulness

DELIMITERS = ",\t;|"
NO_DELIMITER = "\x1f"  # in a table of one column, a comma is part of the text
HEADER_WITHIN = 30  # lines

NAME = re.compile(r"[^\W\d][\w .:/()-]*")


@dataclass(frozen=True)
class Header:
    line: int
    names: tuple[str, ...]
    delimiter: str
    spaced: bool  # a space follows each delimiter, and is not part of the cell


def find_header(
    file: DataFile, usefulness: Usefulness, within: int = HEADER_WITHIN
) -> Header | None:
    """The first line that names the most useful columns, or else the first that is not blank."""

    def merit(header: Header) -> tuple[int, int, int]:
        with located(file.path, f"line {header.line}"):
            return usefulness(header.names), -header.line, len(header.names)

    lines = file.sample().replace("\0", "").split("\n")
    headers = [
        _as_header(number, line, delimiter)
        for number, line in enumerate(lines[:within], start=1)
        for delimiter in DELIMITERS
        if line.strip()
    ]
    if not headers:
        return None
    first = max((header for header in headers if header.line == headers[0].line), key=merit)
    table = _Table(first, lines, within)
    return max((header for header in headers if not table.has_as_row(header)), key=merit)


def header_in_text(file: DataFile, usefulness: Usefulness) -> Header | None:
    """Spreadsheets save tables as .txt too, but prose may also have "text" between two commas."""
    header = find_header(file, usefulness, within=1)
    if header and usefulness(header.names) >= (1 if header.delimiter == "\t" else 2):
        return header
    return None


def _as_header(number: int, line: str, delimiter: str) -> Header:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    names = tuple(cell.strip() for cell in cells)
    if len(names) == 1:
        return Header(number, names, NO_DELIMITER, spaced=False)
    return Header(number, names, delimiter, line.count(delimiter + " ") >= len(names) - 1)


class _Table:
    """The start of a file, read with its first line as the header. Its rows may say "text" too."""

    def __init__(self, header: Header, lines: list[str], within: int) -> None:
        self._continued: set[int] = set()  # lines that go on with a quoted cell
        self._rows: dict[int, list[str]] = {}  # by line, as far as they fit the header
        fits = len(header.names) > 1 and all(header.names[1:]) and _are_names(header.names)

        reader = csv.reader(lines[header.line :], delimiter=header.delimiter, strict=True)
        last = header.line
        with contextlib.suppress(csv.Error):
            while last < within and (cells := next(reader, None)) is not None:
                first, last = last + 1, header.line + reader.line_num
                self._continued.update(range(first + 1, last + 1))
                if fits := fits and len(cells) == len(header.names):
                    self._rows[first] = [cell.strip() for cell in cells]

    def has_as_row(self, line: Header) -> bool:
        """Notes above a header may be as wide, so only what no header would hold gives it away."""
        if line.line not in self._rows:
            return line.line in self._continued

        # A later column may be named by a number, such as a year.
        row = self._rows[line.line]
        own = {at: cell for at, cell in enumerate(row) if cell and not (at and cell.isdigit())}
        others = [cells for cells in self._rows.values() if cells != row]
        repeats = sum(any(cells[at] == cell for at, cell in own.items()) for cells in others)
        return not _are_names(own.values()) or 4 * repeats > len(others)


def _are_names(cells: Iterable[str]) -> bool:
    filled = list(filter(None, cells))
    return all(map(NAME.fullmatch, filled)) and len(set(filled)) == len(filled)
