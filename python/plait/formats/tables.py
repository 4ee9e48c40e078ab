"""Reads CSV and TSV as spreadsheets and scripts write them. The header tells the dialect."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from plait.errors import InputError
from plait.formats.data_file import DataFile
from plait.formats.headers import DELIMITERS, Header
from plait.formats.row import ROW_LIMIT, TOO_LONG, Row

TABLE_SUFFIXES = (".csv", ".tsv")


def read_table(file: DataFile, header: Header, skipped: Counter[str]) -> Iterator[Row]:
    """An empty cell is None."""
    # Some programs quote the cells of a TSV file, and others write a text's own quotes bare.
    quoted = header.delimiter != "\t" or _reads_as_quoted(file, header)

    lines = file.open_text().lines()
    above = list(itertools.islice(lines, header.line))[:-1]
    skipped["above the header"] += sum(1 for line in above if line.strip(DELIMITERS + " \n"))

    for place, cells in _records(file, lines, header, quoted):
        if not any(cell.strip() for cell in cells):
            skipped["with no text"] += len(cells) > 1
        elif tuple(cell.strip(" \ufeff") for cell in cells) == header.names and len(cells) > 1:
            skipped["repeating the header"] += 1
        else:
            named = zip(header.names, cells, strict=False)
            yield Row(place, {name: cell or None for name, cell in named if name})


def _reads_as_quoted(file: DataFile, header: Header) -> bool:
    """Two stray quotes also parse, as one cell that holds whole rows."""

    def cells(quoted: bool) -> Iterator[str]:
        lines = itertools.islice(file.open_text().lines(), header.line, None)
        return (cell for _, row in _records(file, lines, header, quoted) for cell in row)

    try:
        may_hold_rows = sum("\n" in cell and "\t" in cell for cell in cells(quoted=True)) > 0
    except InputError as error:
        return not isinstance(error.__cause__, csv.Error)
    try:
        return not (may_hold_rows and all(True for _ in cells(quoted=False)))
    except InputError:
        return True


def _records(
    file: DataFile, lines: Iterable[str], header: Header, quoted: bool
) -> Iterator[tuple[str, list[str]]]:
    """The cells of each record below the header, and the place where it starts."""
    csv.field_size_limit(ROW_LIMIT)
    reader = csv.reader(
        lines,
        delimiter=header.delimiter,
        skipinitialspace=header.spaced,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
    )
    width = max(place + 1 for place, name in enumerate(header.names) if name or place == 0)

    while True:
        place = f"line {header.line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cause = 'a quoted cell does not end where it should; write a quote within it as ""'
            cause = TOO_LONG if "field limit" in str(error) else cause
            raise InputError(f"{file.path}, {place}: {cause}") from error
        if cells is None:
            return

        is_blank = not any(cell.strip() for cell in cells)
        if not is_blank and (len(cells) < width or any(cell.strip() for cell in cells[width:])):
            raise InputError(
                f"{file.path}, {place}: the header has {width} cells and this row has "
                f"{len(cells)}; put quotes around a cell that holds {header.delimiter!r} or a line "
                "break, or remove the row"
            )
        yield place, cells
