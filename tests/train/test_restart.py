"""A run saves when it is asked to stop, and with --max-restarts goes on after a failure."""

import os
import signal
import subprocess
import time

import pytest

from harness import (
    PROCESSES,
    assert_same_steps,
    on_a_cpu,
    read_metrics,
    refusal,
    train,
    train_command,
    try_train,
)
from live import LiveRun, steps_done, wait_until
from runs import WEIGHTS, checkpoints, inject, results, tiny_job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The rate is constant, so a run of any length is the start of a longer one."""
    job = tiny_job(tmp_path_factory.mktemp("job"), n_layer=1)
    return job | {"lr_schedule": "constant", "lr": 1e-4, "dp": 2, "micro_batch": 2, "zero": 0}


def assert_as_unbroken(out, job, tmp_path):
    """Lets the run take two more steps."""
    job = job | {"steps": steps_done(out) + 2}
    assert results(train(out, **job)) == results(train(tmp_path / "unbroken", **job))
    assert (out / WEIGHTS).read_bytes() == (tmp_path / "unbroken" / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("number", "settings", "whom"),
    [
        (signal.SIGTERM, {}, "launcher"),
        (signal.SIGINT, PROCESSES, "group"),
        (signal.SIGUSR1, PROCESSES, "rank"),
        (signal.SIGUSR1, {"max_restarts": 2}, "launcher"),
        (signal.SIGHUP, {"max_restarts": 2}, "group"),
    ],
)
def test_a_signal_saves_at_the_next_step(job, tmp_path, number, settings, whom):
    out = tmp_path / "run"
    with LiveRun(out, **job | settings, steps=10**6) as run:
        assert run.reach(2), run.messages
        leader = run.process.pid
        os.kill({"launcher": leader, "group": -leader}.get(whom) or run.ranks()[-1], number)

        assert run.finish() == 128 + (signal.SIGTERM if whom == "rank" else number), run.messages
        assert checkpoints(out) == [f"step-{steps_done(out)}"]
        assert f"stopped after step {steps_done(out)}" in run.messages
        assert "error" not in run.messages and "restart" not in run.messages
    assert not (out / "model").exists()
    assert_as_unbroken(out, job | settings, tmp_path)


@pytest.mark.parametrize("interrupts", [False, True])
@pytest.mark.parametrize("settings", [{}, PROCESSES, {"max_restarts": 1}])
def test_a_run_saves_when_the_reader_of_its_messages_goes(job, tmp_path, settings, interrupts):
    talkative = {"hold_out": 2, "eval_every": 1, "steps": 10**6}
    with LiveRun(tmp_path, stderr=subprocess.PIPE, **job | settings | talkative) as run:
        assert run.reach(2)
        if interrupts:
            os.killpg(run.process.pid, signal.SIGINT)
        run.process.stderr.close()

        status = run.finish()
    assert checkpoints(tmp_path) == [f"step-{steps_done(tmp_path)}"]
    assert status > 128


def test_a_run_under_nohup_outlasts_a_hang_up(job, tmp_path):
    with LiveRun(tmp_path, prefix=["nohup"], **job | PROCESSES, steps=10**6) as run:
        assert run.reach(2), run.messages
        os.killpg(run.process.pid, signal.SIGHUP)
        time.sleep(3)  # mpirun takes a second or two to end its ranks
        assert run.reach(steps_done(tmp_path) + 2), run.messages
        run.process.kill()
        assert run.finish() == -signal.SIGKILL


def test_a_run_that_saves_nothing_stops_too(job, tmp_path):
    with LiveRun(tmp_path, **job, steps=10**6, no_save=True) as run:
        assert run.reach(1), run.messages
        run.process.terminate()
        assert run.finish() == 128 + signal.SIGTERM
        assert "nothing is saved" in run.messages
    assert checkpoints(tmp_path) == []


def disturb_until_restart(run, disturb):
    """Returns the metrics that a checkpoint covered by then, once the run has got further."""
    wait_until(lambda: (run.out / "checkpoints/step-3").exists(), "a checkpoint is there")
    before = (run.out / "metrics.jsonl").read_text().splitlines()[:3]
    disturb()
    wait_until(lambda: "restart 1 of" in run.messages, "the run restarts")
    assert run.reach(steps_done(run.out) + 1), run.messages
    run.process.terminate()
    assert run.finish() == 128 + signal.SIGTERM, run.messages
    assert (run.out / "metrics.jsonl").read_text().splitlines()[:3] == before


@pytest.mark.parametrize(
    ("settings", "number"), [(PROCESSES, signal.SIGKILL), ({"timeout": 5}, signal.SIGSTOP)]
)
def test_a_run_restarts_from_its_last_checkpoint(job, tmp_path, settings, number):
    job = job | settings | {"save_every": 3}
    with LiveRun(tmp_path / "run", **job, steps=10**4, max_restarts=1) as run:

        def disturb():
            attempt = [pid for pid in run.processes() if pid != run.process.pid]
            os.kill((run.ranks() or attempt)[-1], number)

        disturb_until_restart(run, disturb)
    assert_as_unbroken(tmp_path / "run", job, tmp_path)


@on_a_cpu
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a core to take away")
def test_a_restart_plans_for_the_devices_that_are_left(job, tmp_path):
    out = tmp_path / "run"
    with LiveRun(out, **job | PROCESSES, save_every=3, steps=10**4, max_restarts=1) as run:

        def lose_a_core():
            os.sched_setaffinity(run.process.pid, sorted(os.sched_getaffinity(0))[:1])
            os.kill(run.ranks()[-1], signal.SIGKILL)

        disturb_until_restart(run, lose_a_core)
        assert "planning again for the 1 device left" in run.messages

    metrics = read_metrics(out)
    assert [len(row["peak_bytes"]) for row in (metrics[0], metrics[-1])] == [2, 1]
    assert_same_steps(metrics, train(tmp_path / "unbroken", **job, steps=len(metrics)))


def test_restarts_run_out(job, tmp_path, monkeypatch):
    inject(monkeypatch, "full", "write", ".partial/weight")
    result = try_train(tmp_path, **job, steps=1, max_restarts=2)
    assert result.returncode == 1
    assert result.stderr.count("No space left") == 3
    assert "giving up after 2 restarts" in result.stderr


def test_bad_input_is_not_tried_again(job, tmp_path):
    message = refusal(tmp_path, **job, seq=10**4, max_restarts=2)
    assert message.count("plait:") == 1 and "--seq" in message
    assert "--no-save" in refusal(tmp_path, **job, no_save=True, max_restarts=2)


def test_another_launchers_ranks_are_not_restarted(job, tmp_path, monkeypatch):
    for name, value in {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    command = train_command(tmp_path, **job, max_restarts=1)
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "--requeue" in result.stderr) == (2, True)
