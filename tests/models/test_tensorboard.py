"""The curves that --tensorboard writes, as TensorBoard reads them."""

import pytest

from harness import train

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def test_tensorboard_gets_the_slowest_islands_time(job, tmp_path):
    settings = job("gpt2").settings(tensorboard=True, dp=2, sync="diloco", sync_every=2)
    metrics = train(tmp_path / "run", **settings)

    curves = events.EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    expected = [max(row["island_seconds"]) for row in metrics]
    assert [x.value for x in curves.Scalars("train/island_seconds")] == pytest.approx(expected)


def test_tensorboard_reads_the_curves_of_a_resumed_run(job, tmp_path):
    out = tmp_path / "run"
    settings = job("gpt2").settings(tensorboard=True, hold_out=2, eval_every=2, save_every=2)
    train(out, **settings)
    (out / "checkpoints/step-4").rename(tmp_path / "lost")
    metrics = train(out, **settings | {"steps": 5})

    curves = events.EventAccumulator(str(out / "tensorboard")).Reload()
    for tag, key in {"train/loss": "loss", "eval/loss": "eval_loss"}.items():
        expected = [(row["step"], pytest.approx(row[key])) for row in metrics if key in row]
        assert [(event.step, event.value) for event in curves.Scalars(tag)] == expected
