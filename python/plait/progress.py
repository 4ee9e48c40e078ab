"""Shows on stderr how far a long file has been read: in place on a terminal, else line by line."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

SECONDS_ON_TERMINAL = 0.5
SECONDS_IN_LOG = 10.0
ERASE_LINE = "\r\x1b[K"


def with_progress(items: Iterable[Item], share_done: Callable[[], float]) -> Iterator[Item]:
    in_place = sys.stderr.isatty()
    interval = SECONDS_ON_TERMINAL if in_place else SECONDS_IN_LOG
    began = shown = time.monotonic()
    try:
        for item in items:
            yield item
            now = time.monotonic()
            if now - shown < interval or not (share := share_done()):
                continue
            shown = now
            minutes, seconds = divmod(round((now - began) * (1 - share) / share), 60)
            line = f"  {share:.0%}, about {minutes}m {seconds:02}s left"
            print(
                ERASE_LINE + line if in_place else line + "\n", end="", file=sys.stderr, flush=True
            )
    finally:
        if in_place and shown != began:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
