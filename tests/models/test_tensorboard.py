"""The curves that --tensorboard writes, as TensorBoard reads them."""

import os
import signal

import pytest

from harness import ended_with, train, try_train
from live import LiveRun
from runs import checkpoints, snapshot

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def curve(out, tag):
    return events.EventAccumulator(str(out / "tensorboard")).Reload().Scalars(tag)


def test_tensorboard_gets_the_slowest_islands_time(job, tmp_path):
    settings = job("gpt2").settings(tensorboard=True, dp=2, sync="diloco", sync_every=2)
    metrics = train(tmp_path / "run", **settings)

    expected = [max(row["island_seconds"]) for row in metrics]
    assert [x.value for x in curve(tmp_path / "run", "train/island_seconds")] == pytest.approx(
        expected
    )


def test_tensorboard_reads_the_curves_of_a_resumed_run(job, tmp_path):
    out = tmp_path / "run"
    settings = job("gpt2").settings(tensorboard=True, hold_out=2, eval_every=2, save_every=2)
    train(out, **settings)
    (out / "checkpoints/step-4").rename(tmp_path / "lost")
    metrics = train(out, **settings | {"steps": 5})

    for tag, key in {"train/loss": "loss", "eval/loss": "eval_loss"}.items():
        expected = [(row["step"], pytest.approx(row[key])) for row in metrics if key in row]
        assert [(event.step, event.value) for event in curve(out, tag)] == expected


@pytest.mark.parametrize("more_steps", [0, 2])
def test_tensorboard_gets_the_steps_that_were_taken_without_it(job, tmp_path, more_steps):
    out = tmp_path / "run"
    settings = job("gpt2").settings()
    train(out, **settings | {"steps": 1, "tensorboard": True})
    train(out, **settings | {"steps": 3})
    metrics = train(out, **settings | {"steps": 3 + more_steps, "tensorboard": True})

    expected = [(row["step"], pytest.approx(row["loss"])) for row in metrics]
    assert [(event.step, event.value) for event in curve(out, "train/loss")] == expected


@pytest.mark.parametrize("steps", [2, 4])
def test_curves_lose_the_steps_that_a_run_has_abandoned(job, tmp_path, steps):
    out, settings = tmp_path / "run", job("gpt2").settings(save_every=2)
    train(out, **settings, tensorboard=True)
    (out / "checkpoints/step-4").rename(tmp_path / "lost")
    train(out, **settings | {"steps": steps})
    metrics = train(out, **settings | {"steps": steps}, tensorboard=True)

    expected = [(row["step"], pytest.approx(row["step_seconds"])) for row in metrics]
    assert [(event.step, event.value) for event in curve(out, "train/step_seconds")] == expected


def test_curves_that_are_complete_are_not_written_again(job, tmp_path):
    out, settings = tmp_path / "run", job("gpt2").settings(tensorboard=True)
    train(out, **settings)
    before = snapshot(out / "tensorboard")
    train(out, **settings)
    assert snapshot(out / "tensorboard") == before


def test_a_stray_line_in_the_metrics_does_not_stop_the_curves(job, tmp_path):
    out, settings = tmp_path / "run", job("gpt2").settings()
    train(out, **settings | {"steps": 1})
    with (out / "metrics.jsonl").open("a") as metrics:
        metrics.write("\n")
    ended_with(0, try_train(out, **settings | {"steps": 2, "tensorboard": True}))

    assert [event.step for event in curve(out, "train/loss")] == [1, 2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_the_run_and_its_curves(job, tmp_path, number):
    with LiveRun(tmp_path, **job("gpt2").settings(tensorboard=True, steps=10**6)) as run:
        assert run.reach(2), run.messages
        os.killpg(run.process.pid, number)
        assert run.finish() == 128 + number, run.messages
    assert checkpoints(tmp_path) == [f"step-{curve(tmp_path, 'train/loss')[-1].step}"]
