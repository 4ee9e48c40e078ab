"""Opens a data file whatever its compression, encoding and line ends."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from plait.errors import InputError
from plait.formats.row import ROW_LIMIT, TOO_LONG

SAMPLE = 1 << 16  # bytes or characters, from which a format is told

DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2")

# UTF-32's mark begins like UTF-16's, so it comes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
SURROGATE = re.compile("[\ud800-\udfff]")


class DataFile(contextlib.ExitStack):
    """A file that can be read from its start any number of times, by one reader at a time."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.size = path.stat().st_size

        name = Path(path.name.lower())
        self.suffix = Path(name.stem).suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix
        with _whole(path):
            self.start = self.open_bytes().read(SAMPLE)

    def share_read(self) -> float:
        return 1 if self._stored.closed else self._stored.tell() / max(self.size, 1)

    def open_bytes(self) -> IO[bytes]:
        self._stored = self.enter_context(self.path.open("rb"))
        start = self._stored.peek(16)
        for signature, decompress in DECOMPRESSORS.items():
            if start.startswith(signature):
                unpacked: IO[bytes] = self.enter_context(decompress(self._stored))
                return unpacked
        return self._stored

    def open_text(self) -> "TextReader":
        # Bad bytes come through as surrogates, so that the reader can tell their line.
        encoding = _encoding_of(self.start)
        errors = "surrogateescape" if encoding == "utf-8-sig" else "surrogatepass"
        text = self.enter_context(io.TextIOWrapper(self.open_bytes(), encoding, errors))
        return TextReader(self.path, text)

    def sample(self) -> str:
        """The start of the text, unchecked."""
        text = self.start.decode(_encoding_of(self.start), "replace")
        return text.replace("\r\n", "\n").replace("\r", "\n")


class TextReader:
    """Text in which every line ends in LF. It refuses bytes that are not text."""

    def __init__(self, path: Path, text: io.TextIOWrapper) -> None:
        self.path = path
        self.line = 1  # of the next character
        self._text = text

    def read(self, size: int, /) -> str:
        return self._checked(self._text.read, size)

    def lines(self) -> Iterator[str]:
        while line := self._checked(self._text.readline, ROW_LIMIT + 1):
            if len(line) > ROW_LIMIT and not line.endswith("\n"):
                raise InputError(f"{self.path}, line {self.line}: {TOO_LONG}")
            yield line

    def _checked(self, read: Callable[[int], str], size: int) -> str:
        with _whole(self.path):
            text = read(size)
        if not text.isascii() and (bad := SURROGATE.search(text)):
            line = self.line + text.count("\n", 0, bad.start())
            encoding = self._text.encoding.removesuffix("-sig").upper()
            raise InputError(
                f"{self.path}, line {line}: this is not valid {encoding}; save the file as UTF-8, "
                "or convert it, as with `iconv -f WINDOWS-1252 -t UTF-8`"
            )
        self.line += text.count("\n")
        return text


def _encoding_of(start: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding

    # Without a mark, UTF-16 shows by the zero byte of each Latin letter, always on the same side.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) <= len(start) / 100:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is truncated or damaged ({error}); copy or download it again"
        ) from error
