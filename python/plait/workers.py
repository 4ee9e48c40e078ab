"""Maps a function over a stream on all cores, in order and in bounded memory."""

import collections
import itertools
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_work: Callable[[Any], Any]  # in a worker


def map_on_all_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The workers are forked, so they share what `work` loaded for the first item."""
    remaining = iter(items)
    yield from map(work, itertools.islice(remaining, 1))

    cores = len(os.sched_getaffinity(0))
    first = list(itertools.islice(remaining, cores))
    if len(first) < 2:
        yield from map(work, itertools.chain(first, remaining))
        return

    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(first), fork, _start_worker, (work,)) as pool:
        pending: collections.deque[Future[Result]] = collections.deque()
        for item in itertools.chain(first, remaining):
            pending.append(pool.submit(_run, item))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads did not survive the fork
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """The engine kills the parent when it has seen enough, and knows nothing of the workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(item: object) -> Any:
    return _work(item)
