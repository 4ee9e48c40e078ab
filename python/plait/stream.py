"""Tokenizes text of any length in bounded memory, to the same ids as tokenizing it whole.

No place in a text is safe to cut for every tokenizer: some add a space at the start, and some merge
across lines. So the windows overlap, and two are joined only where both give the same tokens.
"""

import itertools
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import tokenizers  # type: ignore[import-untyped]
from tokenizers.models import Unigram  # type: ignore[import-untyped]

WINDOW = 1 << 16  # characters
OVERLAP = 1 << 10
WINDOWS_AT_ONCE = max(16, len(os.sched_getaffinity(0)))  # the tokenizer works on them in parallel
WORD_END = re.compile(r"\S(?=\s)")


class Readable(Protocol):
    def read(self, size: int, /) -> str: ...


@dataclass(frozen=True)
class _Window:
    start: int  # in characters from the start of the text
    text: str
    ids: list[int]
    offsets: list[tuple[int, int]]  # of each token, within the window

    def token_at(self, place: int) -> int:
        """The index of the first token that starts at `place` or later."""
        return bisect_left(self.offsets, place - self.start, key=lambda offset: offset[0])

    def tokens_within(self, begin: int, end: int) -> list[tuple[int, int, int]]:
        return [
            (self.ids[i], self.start + self.offsets[i][0], self.start + self.offsets[i][1])
            for i in range(self.token_at(begin), self.token_at(end))
        ]


def encode_stream(
    backend: tokenizers.Tokenizer, text: Readable, window: int = WINDOW, overlap: int = OVERLAP
) -> Iterator[list[int]]:
    """Yield the text's ids in pieces, without special tokens."""
    windows = _encode(backend, _overlapping(text, window, overlap))
    left = next(windows, None)
    if left is None:
        return

    done = 0  # the tokens that start before this character are out
    for right in windows:
        seam = _find_seam(left, right, overlap, isinstance(backend.model, Unigram))
        if seam is not None:
            yield left.ids[left.token_at(done) : left.token_at(seam)]
            left, done = right, seam
        else:
            (left,) = _encode(backend, [(left.start, left.text + right.text[overlap:])])
    yield left.ids[left.token_at(done) :]


def _find_seam(left: _Window, right: _Window, overlap: int, whole_words: bool) -> int | None:
    """A place before which `left` has the whole text's tokens, and from which `right` has them.

    A Unigram model needs `whole_words`: a word's end, however far off, may decide how it starts.
    """
    # Each window's edge may disturb the tokens near it, so only the overlap's middle counts.
    begin, end = overlap // 4, overlap * 3 // 4
    middle = (right.start + begin, right.start + end)
    shared = left.tokens_within(*middle)
    if not shared or shared != right.tokens_within(*middle):
        return None
    if word_end := WORD_END.search(right.text, begin, end):
        return right.start + word_end.end()
    return None if whole_words else right.start + overlap // 2


def _overlapping(text: Readable, window: int, overlap: int) -> Iterator[tuple[int, str]]:
    start, kept = 0, ""
    while fresh := text.read(window - len(kept)):
        whole = kept + fresh
        yield start, whole
        start, kept = start + window - overlap, whole[-overlap:]


def _encode(backend: tokenizers.Tokenizer, texts: Iterable[tuple[int, str]]) -> Iterator[_Window]:
    remaining = iter(texts)
    while batch := list(itertools.islice(remaining, WINDOWS_AT_ONCE)):
        encodings = backend.encode_batch([text for _, text in batch], add_special_tokens=False)
        for (start, text), encoding in zip(batch, encodings, strict=True):
            yield _Window(start, text, encoding.ids, encoding.offsets)
