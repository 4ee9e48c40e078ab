"""Mixed precision, loss scaling, and runs that blow up."""

import json
import shutil

import pytest

from harness import PROCESSES, assert_same_steps, read_metrics, train, try_train
from runs import checkpoints, edit_tensor, is_finite, read_tensors, results, rewind, tiny_job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Every step has all the rows, so steps differ only by their weights."""
    return tiny_job(tmp_path_factory.mktemp("job")) | {"batch": 11, "dropout": 0}


@pytest.fixture(scope="module")
def fresh_model(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("fresh")
    train(out, **job | {"lr": 0}, steps=1)
    return out / "model"


def with_steep_gradients(job, fresh_model, folder, factor):
    """Shrinks one MLP's input weights and grows its output weights, which leaves the loss moderate
    and makes the gradient large in the last 20 of its 120 units."""
    weights = shutil.copytree(fresh_model, folder) / "model.safetensors"
    mlp = "transformer.h.1.mlp"
    edit_tensor(weights, f"{mlp}.c_fc.weight", lambda i, x: x / factor if i % 120 >= 100 else x)
    edit_tensor(weights, f"{mlp}.c_proj.weight", lambda i, x: x * factor if i // 30 >= 100 else x)
    return job | {"model": folder, "from_scratch": False, "precision": "fp16"}


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 2**-7), ("fp16", 2**-10)])
def test_mixed_precision_follows_fp32(job, tmp_path, precision, tolerance):
    job = job | {"steps": 4, "devices": 2, "micro_batch": 2, "no_save": True}
    exact = train(tmp_path / "exact", **job)
    mixed = train(tmp_path / "mixed", **job, precision=precision)
    assert_same_steps(mixed, exact, loss=tolerance, grad_norm=4 * tolerance)
    assert mixed[0]["loss"] != exact[0]["loss"]


def test_an_overflow_in_one_shard_skips_the_step_on_all_ranks(job, fresh_model, tmp_path):
    job = with_steep_gradients(job, fresh_model, tmp_path / "steep", 1000)
    job |= {"tp": 2, "pp": 2, "steps": 10, "save_every": 1, "lr": 1e-6, "lr_schedule": "constant"}
    out = tmp_path / "run"
    metrics = train(out, **job)

    skips = [row["skipped"] for row in metrics].index(False)
    assert skips > 0
    assert [row["loss_scale"] for row in metrics[: skips + 1]] == [
        65536 / 2**step for step in range(skips + 1)
    ]
    assert {row["grad_norm"] for row in metrics[:skips]} == {None}

    skipped = out / f"checkpoints/step-{skips}"
    assert read_tensors(skipped / "weight.safetensors") == read_tensors(
        job["model"] / "model.safetensors"
    )
    assert json.loads((skipped / "manifest.json").read_text())["updates"] == 0

    # Adam's first update moves a weight by the rate. Counted as a later one, it would be less.
    moved = read_tensors(out / f"checkpoints/step-{skips + 1}/weight.safetensors")
    assert max(map(abs, moved["transformer.ln_f.bias"])) == pytest.approx(1e-6, rel=1e-3)

    assert results(train(rewind(out, 1, tmp_path / "resumed"), **job)) == results(metrics)


def test_an_overflow_for_good_stops_with_advice(job, fresh_model, tmp_path):
    job = with_steep_gradients(job, fresh_model, tmp_path / "steep", 1e5)
    weights = job["model"] / "model.safetensors"
    edit_tensor(weights, "transformer.ln_f.weight", lambda _, x: x * 3000)
    result = try_train(tmp_path / "run", **job, steps=30, devices=2)

    assert result.returncode == 1
    assert "overflow fp16 at step 17" in result.stderr and "--precision bf16" in result.stderr
    assert [row["skipped"] for row in read_metrics(tmp_path / "run")] == [True] * 16


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"steps": 5}, "at step 3"),
        (PROCESSES | {"steps": 5}, "at step 3"),
        ({"steps": 2}, "after the last step"),
        ({"steps": 5, "lr": 1e38, "weight_decay": 1e38}, "not finite after step 2"),
    ],
)
def test_ruined_weights_never_replace_the_last_good_checkpoint(job, tmp_path, changes, cause):
    """The warm-up spares step 1. Step 2 has a finite loss, and ruins the weights."""
    job = job | {"lr": 1e30, "warmup": 1, "save_every": 1, "keep": 1, "devices": 2}
    result = try_train(tmp_path, **job | changes)

    assert result.returncode == 1
    assert result.stderr.count("plait: error:") == 1
    assert cause in result.stderr and "step-1 is kept" in result.stderr
    assert checkpoints(tmp_path) == ["step-1"]
    assert is_finite(tmp_path / "checkpoints/step-1")
    assert [row["step"] for row in read_metrics(tmp_path)] == [1, 2]
    assert not (tmp_path / "model").exists()


def test_a_run_that_resumes_from_ruined_weights_names_the_checkpoint_before(job, tmp_path):
    job = job | {"lr": 1e30, "warmup": 1, "lr_schedule": "constant", "save_every": 1}
    try_train(tmp_path / "first", **job | {"steps": 5})
    try_train(tmp_path / "run", **job | {"steps": 2, "save_every": 2})
    shutil.copytree(tmp_path / "first/checkpoints/step-1", tmp_path / "run/checkpoints/step-1")

    result = try_train(tmp_path / "run", **job | {"steps": 5})
    assert "step-1 is kept, and so is step-2, which may be ruined" in result.stderr
    assert checkpoints(tmp_path / "run") == ["step-1", "step-2"]


def test_a_lone_checkpoint_that_is_ruined_is_never_exported(job, tmp_path):
    for _ in range(2):
        result = try_train(tmp_path, **job | {"lr": 1e30, "warmup": 1, "steps": 2})
        assert result.returncode == 1 and "after the last step" in result.stderr
        assert checkpoints(tmp_path) == ["step-2"] and not (tmp_path / "model").exists()
