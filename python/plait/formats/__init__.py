"""Tells a data file's format, by its contents first and its name second, and streams its rows."""

from collections import Counter
from collections.abc import Iterator

from plait.errors import InputError
from plait.formats.columnar import is_columnar, read_columnar
from plait.formats.data_file import DataFile
from plait.formats.headers import find_header, header_in_text
from plait.formats.json_rows import read_json_table, starts_like_json
from plait.formats.row import Row, Usefulness
from plait.formats.tables import TABLE_SUFFIXES, read_table

# None of these may be mistaken for plain text.
FOREIGN = {
    b"\x28\xb5\x2f\xfd": "Zstandard, which Plait does not read; unpack it first",
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV or as text",
    b"%PDF-": "PDF, which Plait does not read; extract its text first",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` in its folder",
}


def read_rows(
    file: DataFile, usefulness: Usefulness, skipped: Counter[str]
) -> Iterator[Row] | None:
    """None for plain text. `skipped` counts, by their reason, the lines that are not rows."""
    for signature, verdict in FOREIGN.items():
        if file.start.startswith(signature):
            raise InputError(f"{file.path} is {verdict}")
    if is_columnar(file):
        return read_columnar(file)

    sample = file.sample()
    if starts_like_json(sample) or file.suffix in (".json", ".jsonl", ".ndjson"):
        return read_json_table(file, usefulness)

    is_table = file.suffix in TABLE_SUFFIXES
    if "\0" in sample and not is_table:
        line = sample.count("\n", 0, sample.index("\0")) + 1
        raise InputError(
            f"{file.path}, line {line}: a zero byte marks this file as binary or as an archive; "
            "give text, JSON, CSV, TSV or Parquet"
        )

    header = find_header(file, usefulness) if is_table else header_in_text(file, usefulness)
    return read_table(file, header, skipped) if header else None
