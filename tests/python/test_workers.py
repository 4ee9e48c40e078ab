"""Preparation streams, on all cores, and says how far it is."""

import itertools
import os
import time

import pytest

from plait import prepare as preparation
from plait import progress
from plait.errors import InputError
from plait.workers import map_on_all_cores

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})


def test_every_core_works_in_order_and_reads_only_a_little_ahead():
    def work(number):
        time.sleep(0.02)
        return number, os.getpid()

    endless = itertools.count()
    numbers, processes = zip(*itertools.islice(map_on_all_cores(work, endless), 30), strict=True)
    assert numbers == tuple(range(30))
    assert len(set(processes) - {os.getpid()}) == 3
    assert next(endless) < 40


def test_workers_give_the_same_records_and_errors(model, prepare, monkeypatch):
    folder, rows = model("gpt2"), [{"text": f"the cat {number}"} for number in range(99)]
    expected = prepare(folder, rows)
    monkeypatch.setattr(preparation, "BATCH_SIZE", 200)
    assert prepare(folder, rows) == expected
    with pytest.raises(InputError, match=r"line 100: .*surrogates"):
        prepare(folder, [*rows, {"text": "\ud83d"}])


def test_progress_shows_only_for_long_work(capsys, monkeypatch):
    assert list(progress.with_progress("ab", lambda: 0.5)) == ["a", "b"]
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "SECONDS_IN_LOG", 0)
    assert list(progress.with_progress("a", lambda: 0.5)) == ["a"]
    assert capsys.readouterr().err == "  50%, about 0m 00s left\n"
