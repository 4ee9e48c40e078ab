"""A run that is under way, and the processes that belong to it."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from harness import train_command

PATIENCE = 120  # seconds, after which a run counts as hung


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.002)


def steps_done(out):
    metrics = out / "metrics.jsonl"
    return metrics.read_bytes().count(b"\n") if metrics.exists() else 0


class LiveRun:
    """Its processes are known by a mark in their environment, which outlasts their parents."""

    def __init__(self, out, prefix=(), stderr=None, **settings):
        self.out = out
        self.mark = uuid.uuid4().hex
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*prefix, *train_command(out, **settings)],
            env=os.environ | {"LIVE_RUN": self.mark},
            stderr=stderr or self.log,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            self.send(pid, signal.SIGKILL)
        self.process.wait()
        self.log.close()

    def processes(self, having=""):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                variables = path.read_bytes()
                if self.mark.encode() in variables and having.encode() in variables:
                    found.append(int(path.parent.name))
        return sorted(found)

    def ranks(self):
        """Those that are ranks of MPI or NCCL. Their launchers' variables end alike."""
        return self.processes(having="LOCAL_RANK=")

    def send(self, pid, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def reach(self, step):
        """Says whether the run is still going, once metrics.jsonl has that step."""
        wait_until(
            lambda: steps_done(self.out) >= step or self.process.poll() is not None, f"step {step}"
        )
        return self.process.poll() is None

    def finish(self):
        """Returns the exit status, once no process is left."""
        wait_until(lambda: self.process.poll() is not None, "the run ends")
        wait_until(lambda: not self.processes(), "no orphan is left")
        return self.process.returncode

    @property
    def messages(self):
        return os.pread(self.log.fileno(), 1 << 20, 0).decode()
