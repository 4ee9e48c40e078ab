"""`plait export`."""

import fcntl
import functools
import importlib.resources
import json
import os
import re
import shutil
import stat
import struct
import subprocess
import sys

import pytest

from harness import (
    ended_with,
    plait,
    refusal,
    tiny_config,
    train,
    try_train,
    with_tokenizer,
    write_config,
)
from runs import WEIGHTS, flip_byte, tiny_job

export = functools.partial(plait, "export")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = tiny_job(tmp_path_factory.mktemp("job"), n_layer=1)
    return job | {"lr_schedule": "constant", "save_every": 1}


@pytest.fixture(scope="module")
def two_steps(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("two_steps")
    train(out, **job, steps=2, keep=2)
    return out


def test_any_checkpoint_exports(job, two_steps, tmp_path):
    one_step = tmp_path / "run"
    train(one_step, **job, steps=1)
    for source, like in [("checkpoints/step-1", one_step), (".", two_steps)]:
        assert export(two_steps / source, "--out", tmp_path / f"like-{like.name}").returncode == 0
        exported = tmp_path / f"like-{like.name}" / "model.safetensors"
        assert exported.read_bytes() == (like / WEIGHTS).read_bytes()

    assert "would be overwritten" in export(two_steps, "--out", one_step).stderr
    assert "no checkpoint" in export(job["model"], "--out", tmp_path / "none").stderr


@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_a_folder_keeps_its_mode(two_steps, tmp_path, mode):
    tmp_path.chmod(mode)
    ended_with(0, export(two_steps, out=tmp_path))
    assert (tmp_path / "model.safetensors").exists()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root gives folders away")
def test_a_folder_keeps_its_owner(two_steps, tmp_path):
    (out := tmp_path / "theirs").mkdir()
    os.chown(out, 1234, 5678)
    ended_with(0, export(two_steps, out=out))
    assert (out.stat().st_uid, out.stat().st_gid) == (1234, 5678)


def let_read(folder, kind, user):
    """As setfacl does. The entries are for the owner, that user, the group, the mask and others."""
    entries = [(1, 7, -1), (2, 5, user), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(folder, f"system.posix_acl_{kind}", packed)
    except OSError as error:
        pytest.skip(f"this folder takes no access list: {error}")


@pytest.mark.parametrize("kinds", [[], ["access"], ["access", "default"]], ids=str)
def test_a_folder_keeps_its_access_lists_and_gains_none(two_steps, tmp_path, kinds):
    def lists():
        return {name: os.getxattr(out, name) for name in os.listxattr(out) if "acl" in name}

    (out := tmp_path / "out").mkdir()
    for kind in kinds:
        let_read(out, kind, user=1234)
    let_read(tmp_path, "default", user=5678)  # which every new folder in it starts with
    before = lists()
    ended_with(0, export(two_steps, out=out))
    assert lists() == before and len(before) == len(kinds)


def test_a_mount_point_is_refused_with_a_folder_that_works(two_steps, tmp_path):
    def on_own_disk(*command):
        script = 'mount -t tmpfs none "$0" && exec "$@"'
        words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path, *command]
        return subprocess.run([*map(str, words)], capture_output=True, text=True, check=False)

    if on_own_disk("true").returncode != 0:
        pytest.skip("this user may not mount")
    message = ended_with(2, on_own_disk("plait", "export", two_steps, "--out", tmp_path)).stderr
    advised = re.search(r"is mounted .* give --out (.*)", message)[1]
    ended_with(0, on_own_disk("plait", "export", two_steps, "--out", advised))


def test_a_folder_that_another_export_holds_is_refused(two_steps, tmp_path):
    held = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    assert "another export is writing" in ended_with(2, export(two_steps, out=tmp_path)).stderr
    os.close(held)
    ended_with(0, export(two_steps, out=tmp_path))


def test_a_folder_may_get_the_models_name_on_the_hub(job, two_steps, tmp_path, monkeypatch):
    commit, stored = "0" * 40, tmp_path / "hub/models--acme--tiny"
    shutil.copytree(job["model"], stored / "snapshots" / commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(stored.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    names = {"model": "acme/tiny", "revision": commit, "out": "acme/tiny"}
    ended_with(0, export(two_steps, **names, cwd=tmp_path))
    assert (tmp_path / "acme/tiny/model.safetensors").exists()


def test_links_lead_to_a_checkpoint_and_its_run(two_steps, tmp_path):
    run = shutil.copytree(two_steps, tmp_path / "run")
    (tmp_path / "last").symlink_to(run / "checkpoints/step-2")
    ended_with(0, export(tmp_path / "last", out=tmp_path / "into"))

    (run / "checkpoints").symlink_to((run / "checkpoints").rename(tmp_path / "disk"))
    ended_with(0, export(run / "checkpoints/step-2", out=tmp_path / "out of"))


def test_a_config_may_name_only_the_usual_weights(job, two_steps, tmp_path):
    config = json.loads((two_steps / "model/config.json").read_text())
    model = shutil.copytree(two_steps / "model", tmp_path / "model")
    tuning = job | {"model": model, "from_scratch": False, "steps": 1}

    write_config(model, config | {"transformers_weights": "other.safetensors"})
    assert "transformers_weights" in refusal(tmp_path / "run", **tuning)

    write_config(model, config | {"transformers_weights": "model.safetensors"})
    train(tmp_path / "run", **tuning)
    assert json.loads((tmp_path / "run/model/config.json").read_text()) == config


def test_damaged_weights_are_not_exported(two_steps, tmp_path):
    run = shutil.copytree(two_steps, tmp_path / "run")
    flip_byte(run / "checkpoints/step-2/weight.safetensors", -1)
    result = export(run, "--out", tmp_path / "model")
    assert (result.returncode, "step-2 is damaged" in result.stderr) == (2, True)
    assert not (tmp_path / "model").exists()


def test_an_export_takes_the_next_checkpoint_if_the_run_deletes_its_own(job, tmp_path, monkeypatch):
    model = with_tokenizer(shutil.copytree(job["model"], tmp_path / "model"))
    run, later = tmp_path / "run", tmp_path / "step-2"
    train(run, **job | {"model": model}, steps=2, chat_template="chatml")
    (run / "checkpoints/step-2").rename(later)

    # With an empty cache, Python adds the template between the choice of a checkpoint and its use.
    python = tmp_path / "python"
    python.write_text(
        f"#!/bin/sh\nmv {later} {run}/checkpoints && rm -r {run}/checkpoints/step-1\n"
        f'exec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setenv("PLAIT_PYTHON", str(python))
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))

    ended_with(0, export(run, out=tmp_path / "latest"))
    assert (tmp_path / "latest/model.safetensors").read_bytes() == (run / WEIGHTS).read_bytes()


def test_a_checkpoint_on_its_own_needs_its_model(job, two_steps, tmp_path):
    lone = shutil.copytree(two_steps / "checkpoints/step-2", tmp_path / "lone")
    other = write_config(tmp_path / "other", tiny_config(n_layer=1, n_head=3))
    arguments = [lone, "--out", tmp_path / "model", "--export-dtype", "bf16"]

    assert "add the --model" in export(*arguments).stderr
    assert "n_head was 5 and is now 3" in export(*arguments, "--model", other).stderr
    assert export(*arguments, "--model", job["model"]).returncode == 0
    assert b'"BF16"' in (tmp_path / WEIGHTS).read_bytes()


@pytest.mark.parametrize("name", ["tokenizer.json", "preprocessor_config.json"])
def test_an_export_says_if_its_preprocessing_is_not_the_runs(job, tmp_path, name):
    model, run = shutil.copytree(job["model"], tmp_path / "model"), tmp_path / "run"
    (model / name).write_text("{}")
    train(run, **job | {"model": model}, steps=1)
    moved = shutil.copytree(model, tmp_path / "moved")
    assert "warning" not in export(run, "--out", tmp_path / "same", "--model", moved).stderr

    (model / name).write_text('{"edited": true}')
    assert "was trained with another" in export(run, "--out", tmp_path / "edited").stderr
    assert "edited" in (tmp_path / "edited" / name).read_text()

    # The tokens are the same, so it is the same job, and its result stays.
    assert "already finished" in try_train(run, **job | {"model": model}, steps=1).stderr
    assert (run / "model" / name).read_text() == "{}"


def test_every_file_that_a_tokenizer_of_transformers_reads_goes_with_the_model(job, tmp_path):
    sources = importlib.resources.files("transformers").glob("models/*/tokenization_*.py")
    tables = (re.search(r"VOCAB_FILES_NAMES = \{(.*?)\}", x.read_text(), re.S) for x in sources)
    names = {name for table in filter(None, tables) for name in re.findall(r': "(.+?)"', table[1])}
    assert {"source.spm", "bpe.codes"} <= names

    model = shutil.copytree(job["model"], tmp_path / "model")
    for name in [*names, "training_args.bin"]:
        (model / name).write_text("{}")
    train(tmp_path / "run", **job | {"model": model}, steps=1)
    exported = {file.name for file in (tmp_path / "run/model").iterdir()}
    assert names <= exported and "training_args.bin" not in exported
