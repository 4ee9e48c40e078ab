"""What the reader of every format yields, and the limits that all of them keep."""

from collections.abc import Callable
from typing import Any, NamedTuple

# As in src/train/data/json_lines.cpp.
ROW_LIMIT = 1 << 24  # characters
NESTING_LIMIT = 64

TOO_LONG = "the row is longer than the limit of 16 MiB; divide it, or give it as a text file"
TOO_DEEP = f"the row nests deeper than the limit of {NESTING_LIMIT} levels; flatten or remove it"

# How many of these column names a form of row would use. 0 if they make none.
Usefulness = Callable[[tuple[str, ...]], int]


class Row(NamedTuple):
    place: str  # for messages, such as "line 3"
    fields: dict[str, Any]


def nests_too_deeply(value: object, levels: int = NESTING_LIMIT) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(nests_too_deeply(element, levels - 1) for element in inner)
