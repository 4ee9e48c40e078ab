"""Whatever goes wrong with the disk, the last complete checkpoint survives and is resumed."""

import itertools
import shutil
import signal
import subprocess

import pytest

from harness import read_metrics, refusal, tiny_config, train, try_train, write_config
from runs import checkpoints, flip_byte, inject, results, tiny_job

WEIGHTS = "model/model.safetensors"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """SGD has one file in a checkpoint, so there are fewer places to fail."""
    job = tiny_job(tmp_path_factory.mktemp("job"), n_layer=1)
    return job | {"optimizer": "sgd", "lr_schedule": "constant", "save_every": 1, "keep": 1}


@pytest.fixture(scope="module")
def one_step(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("one_step")
    train(out, **job, steps=1)
    return out


@pytest.fixture(scope="module")
def two_steps(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("two_steps")
    train(out, **job, steps=2)
    return out


def test_a_kill_at_each_write_and_rename(job, one_step, two_steps, tmp_path, monkeypatch):
    survivors = set()
    for at in itertools.count(1):
        out = shutil.copytree(one_step, tmp_path / str(at))
        with monkeypatch.context() as patch:
            inject(patch, "kill", "write rename delete", out, at)
            status = try_train(out, **job, steps=2).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        survivors.add(tuple(name for name in checkpoints(out) if name.startswith("step")))
        assert (out / WEIGHTS).read_bytes() in [
            (run / WEIGHTS).read_bytes() for run in (one_step, two_steps)
        ]

        metrics = train(out, **job, steps=2)
        assert results(metrics) == results(read_metrics(two_steps))
        assert metrics[0] == read_metrics(one_step)[0], "the first step ran again"
        assert (out / WEIGHTS).read_bytes() == (two_steps / WEIGHTS).read_bytes()
        assert [path.name for path in out.rglob(".*")] == [".lock"]

    assert survivors == {("step-1",), ("step-1", "step-2"), ("step-2",)}


@pytest.mark.parametrize("file", ["weight.safetensors", "manifest.json"])
@pytest.mark.parametrize("call", ["write", "fsync", "close"])
def test_a_full_disk_costs_no_checkpoint(job, one_step, tmp_path, monkeypatch, call, file):
    out = shutil.copytree(one_step, tmp_path / "run")
    inject(monkeypatch, "full", call, f".step-2.partial/{file}")
    result = try_train(out, **job, steps=2)

    assert result.returncode == 1
    assert file in result.stderr and "No space left" in result.stderr
    assert checkpoints(out) == ["step-1"]


def test_one_rank_alone_fails(job, one_step, tmp_path, monkeypatch):
    out = shutil.copytree(one_step, tmp_path / "run")
    job = job | {"steps": 2, "devices": 3, "transport": "mpi", "device": "cpu"}
    with monkeypatch.context() as patch:
        inject(patch, "full", "close", ".step-2.partial/weight", rank=1)
        result = try_train(out, **job)

    assert result.returncode == 1
    assert "rank 1" in result.stderr and "No space left" in result.stderr
    assert checkpoints(out) == ["step-1"]
    assert train(out, **job)[0] == read_metrics(one_step)[0]
    assert checkpoints(out) == ["step-2"]


@pytest.mark.parametrize(
    ("saving", "kept"),
    [
        ({}, ["step-5"]),
        ({"save_every": 2}, ["step-2", "step-4", "step-5"]),
        ({"save_every": 1, "keep": 2}, ["step-4", "step-5"]),
        ({"no_save": True}, []),
    ],
)
def test_which_checkpoints_are_kept(job, tmp_path, saving, kept):
    train(tmp_path, **job | {"save_every": None, "keep": None} | saving, steps=5)
    assert checkpoints(tmp_path) == kept
    assert (tmp_path / "model").exists() == bool(kept)


@pytest.mark.parametrize(
    "layout", [{"dp": 2, "zero": 1}, {"tp": 2, "pp": 2, "precision": "bf16", "moments": "bf16"}]
)
def test_a_checkpoint_written_behind_a_step_holds_the_state_before_it(job, tmp_path, layout):
    """--lazy puts the writing off until something waits for it."""
    job = job | layout | {"optimizer": "adamw", "steps": 3, "keep": None}
    train(tmp_path / "blocking", **job, blocking_saves=True)
    train(tmp_path / "late", **job, lazy=True)

    files = list((tmp_path / "blocking").glob("checkpoints/*/*"))
    assert len(files) == 12
    for file in files:
        late = tmp_path / "late" / file.relative_to(tmp_path / "blocking")
        assert late.read_bytes() == file.read_bytes(), late


def test_disk_space_is_checked_before_the_first_step(job, tmp_path):
    message = refusal(tmp_path / "run", **job | {"keep": None}, steps=2 * 10**9)
    assert "disk space" in message
    assert not (tmp_path / "run").exists()


def export(*arguments):
    command = ["plait", "export", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_any_checkpoint_exports(job, one_step, two_steps, tmp_path):
    train(tmp_path / "run", **job | {"keep": 2}, steps=2)
    for source, like in [("run/checkpoints/step-1", one_step), ("run", two_steps)]:
        assert export(tmp_path / source, "--out", tmp_path / like.name).returncode == 0
        exported = tmp_path / like.name / "model.safetensors"
        assert exported.read_bytes() == (like / WEIGHTS).read_bytes()

    assert "would be overwritten" in export(two_steps, "--out", tmp_path / "run").stderr
    assert "no checkpoint" in export(job["model"], "--out", tmp_path / "none").stderr


def test_damaged_weights_are_not_exported(two_steps, tmp_path):
    run = shutil.copytree(two_steps, tmp_path / "run")
    flip_byte(run / "checkpoints/step-2/weight.safetensors", -1)
    result = export(run, "--out", tmp_path / "model")
    assert (result.returncode, "step-2 is damaged" in result.stderr) == (2, True)
    assert not (tmp_path / "model").exists()


def test_a_checkpoint_on_its_own_needs_its_model(job, two_steps, tmp_path):
    lone = shutil.copytree(two_steps / "checkpoints/step-2", tmp_path / "lone")
    other = write_config(tmp_path / "other", tiny_config(n_layer=1, n_head=3))
    arguments = [lone, "--out", tmp_path / "model", "--export-dtype", "bf16"]

    assert "add the --model" in export(*arguments).stderr
    assert "n_head was 5 and is now 3" in export(*arguments, "--model", other).stderr
    assert export(*arguments, "--model", job["model"]).returncode == 0
    assert b'"BF16"' in (tmp_path / WEIGHTS).read_bytes()
