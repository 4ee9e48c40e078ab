"""Kills, stops, full disks and flipped bytes at random moments. Through all of them a run never
hangs, leaves no process, loses no checkpoint, and ends with the weights of an unbroken one.

PLAIT_FAULTS sets how many faults strike, and PLAIT_FAULT_SEED which. The seed decides each fault
and the step that it waits for; the scheduler decides the instruction that it meets.
"""

import collections
import itertools
import os
import random
import signal
import time

from harness import PROCESSES, read_metrics, train
from live import LiveRun, steps_done
from runs import WEIGHTS, checkpoints, flip_byte, inject, results, tiny_job

FAULTS = int(os.environ.get("PLAIT_FAULTS", "10"))
SEED = int(os.environ.get("PLAIT_FAULT_SEED", "0"))

STEPS = 60
LAYOUTS = [
    PROCESSES | {"dp": 2, "zero": 3},
    {"tp": 2, "pp": 2},
    PROCESSES | {"pp": 2, "offload": "nvme", "offload_depth": "weights"},
    PROCESSES | {"dp": 2, "zero": 0, "sync": "diloco", "sync_every": 4, "sync_fragments": 2},
]


class Victim:
    """One run, and the faults that can strike it. Each says whether it did."""

    def __init__(self, out, job, draw, patch):
        self.out, self.job, self.draw, self.patch = out, job, draw, patch
        self.flipped = {}  # files, and their damaged contents

    def sound_steps(self):
        damaged = {
            file.parent.name
            for file, contents in self.flipped.items()
            if file.exists() and file.read_bytes() == contents
        }
        names = (name for name in checkpoints(self.out) if name not in damaged)
        return sorted(int(name[5:]) for name in names if name[5:].isdigit())

    def saved_rows(self):
        """A step that is taken again has another time in its row."""
        last = max(self.sound_steps(), default=0)
        return (self.out / "metrics.jsonl").read_text().splitlines()[:last] if last else []

    def signal_a_process(self, number, among, statuses, may_be_starting=False, **settings):
        step = min(steps_done(self.out) + self.draw.randint(1, 8), STEPS)
        is_starting = may_be_starting and self.draw.random() < 0.2
        pause, choice = self.draw.random() * (1 if is_starting else 0.02), self.draw.random()

        with LiveRun(self.out, **self.job | settings) as run:
            run.reach(0 if is_starting else step)
            time.sleep(pause)
            if targets := among(run):
                run.send(targets[int(choice * len(targets))], number)
            status = run.finish()
            assert status in (0, *statuses), run.messages
            if status > 128:
                assert max(self.sound_steps()) == steps_done(self.out), "the stop saved nothing"
            return status != 0

    def kill(self):
        return self.signal_a_process(signal.SIGKILL, LiveRun.processes, (1, -signal.SIGKILL), True)

    def freeze(self):
        if "transport" not in self.job:
            return False
        return self.signal_a_process(signal.SIGSTOP, LiveRun.ranks, (1,), timeout=3)

    def ask_to_stop(self):
        number = self.draw.choice([signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
        statuses = (128 + number, -number)  # the second while no rank runs
        return self.signal_a_process(number, lambda run: [run.process.pid], statuses)

    def fill_the_disk(self):
        with self.patch.context() as patch:
            calls = self.draw.choice(["write", "fsync", "close rename", "write fsync rename"])
            rank = self.draw.choice(["", 0, 1]) if "transport" in self.job else ""
            inject(patch, "full", calls, self.out, self.draw.randint(1, 30), rank)
            with LiveRun(self.out, **self.job) as run:
                status = run.finish()
                assert status == 0 or (status == 1 and "No space" in run.messages), run.messages
                return status != 0

    def flip_a_byte(self):
        """Only where an earlier checkpoint is left to go back to."""
        if len(steps := self.sound_steps()) < 2:
            return False
        file = self.draw.choice(sorted((self.out / f"checkpoints/step-{steps[-1]}").iterdir()))
        flip_byte(file, self.draw.randrange(file.stat().st_size), 1 << self.draw.randrange(8))
        self.flipped[file] = file.read_bytes()
        return True

    def faults(self):
        kinds = [self.kill, self.freeze, self.ask_to_stop, self.fill_the_disk, self.flip_a_byte]
        while True:
            yield from self.draw.sample(kinds, len(kinds))


def test_a_campaign_of_faults(tmp_path, monkeypatch):
    base = tiny_job(tmp_path) | {"steps": STEPS, "warmup": 9, "micro_batch": 1}
    base |= {"save_every": 3, "keep": 2}
    struck = collections.Counter()

    for episode in itertools.count():
        job = base | LAYOUTS[(SEED + episode) % len(LAYOUTS)]
        unbroken = tmp_path / f"unbroken-{episode % len(LAYOUTS)}"
        train(unbroken, **job)

        out = tmp_path / f"run-{episode}"
        victim = Victim(out, job, random.Random(f"{SEED} {episode}"), monkeypatch)
        for fault in victim.faults():
            if struck.total() == FAULTS or (out / "report.html").exists():
                break
            before = victim.saved_rows()
            struck[fault.__name__] += fault()
            if fault != victim.flip_a_byte:
                assert victim.saved_rows()[: len(before)] == before, "a checkpoint was lost"

        assert results(train(out, **job)) == results(read_metrics(unbroken))
        assert (out / WEIGHTS).read_bytes() == (unbroken / WEIGHTS).read_bytes()
        if struck.total() == FAULTS:
            break
    print(f"{dict(struck)} in {episode + 1} runs")
