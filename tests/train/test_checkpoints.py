"""Whatever goes wrong with the disk, the last complete checkpoint survives and is resumed."""

import itertools
import re
import shutil
import signal

import pytest

from harness import PROCESSES, output_of, read_metrics, refusal, train, try_train
from runs import WEIGHTS, checkpoints, inject, read_tensors, results, tiny_job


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


def test_a_checkpoint_may_be_done_while_a_rank_still_hands_in_its_part(job, tmp_path, monkeypatch):
    inject(monkeypatch, "linger", "rename", "receipt")
    train(tmp_path, **job, steps=1, dp=2)
    assert checkpoints(tmp_path) == ["step-1"]


def test_one_rank_alone_fails(job, one_step, tmp_path, monkeypatch):
    out = shutil.copytree(one_step, tmp_path / "run")
    job = job | PROCESSES | {"steps": 2, "devices": 3}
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


def test_a_runs_own_job_file_keeps_all_checkpoints_once_it_has_an_interval(job, tmp_path):
    train(tmp_path, **job | {"save_every": None, "keep": None}, steps=1)
    output_of("train", tmp_path / "job.toml", steps=4, save_every=1)
    assert checkpoints(tmp_path) == ["step-1", "step-2", "step-3", "step-4"]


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


def test_frozen_weights_need_no_disk_space_in_checkpoints(job, tmp_path):
    def elements_saved(name, **settings):
        train(tmp_path / name, **job | {"steps": 1}, **settings)
        files = (tmp_path / name).glob("checkpoints/*/*.safetensors")
        return sum(len(x) for file in files for x in read_tensors(file).values())

    def tebibytes_asked(**settings):
        message = refusal(tmp_path / "run", **job | {"keep": None}, steps=2 * 10**9, **settings)
        return float(re.search(r"need ([\d.]+) TiB", message)[1])

    share = elements_saved("part", freeze="h.0") / elements_saved("whole")
    assert share < 0.9
    assert tebibytes_asked(freeze="h.0") / tebibytes_asked() == pytest.approx(share, rel=0.01)
