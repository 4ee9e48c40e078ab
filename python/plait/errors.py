"""The errors that the engine passes on to the user."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class InputError(Exception):
    """Bad input or an impossible request. It names the thing, the cause and the way out."""


class RowError(Exception):
    """The cause and the way out, from code that does not know where the row is."""


@contextlib.contextmanager
def located(path: Path, place: str) -> Iterator[None]:
    """Turns a RowError into an InputError. `place` is such as "line 3"."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{path}, {place}: {error}") from error
