"""Ranks that another launcher starts each read their own job, and must have read the same."""

import re
import shutil
import subprocess

import pytest

from harness import mpirun, random_rows, read_metrics, train_command, with_tokenizer, write_rows
from runs import checkpoints, flip_byte, results, tiny_job


@pytest.fixture
def job(tmp_path):
    layout = {"dp": 2, "micro_batch": 2, "zero": 0, "transport": "mpi", "device": "cpu"}
    return tiny_job(tmp_path, n_layer=1) | layout | {"out": tmp_path / "run", "steps": 2}


def launch(job, **second_rank):
    first, second = (train_command(**job | changes) for changes in ({}, second_rank))
    command = [*mpirun(1), *first, ":", "-n", "1", *second]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def test_other_data_or_settings_are_named(job, tmp_path):
    data = write_rows(tmp_path / "other.jsonl", random_rows(11, seed=1))
    result = launch(job, data=data, steps=3)

    assert result.returncode == 2
    assert result.stderr.count("plait: error:") == 1
    assert "rank 1 on" in result.stderr
    assert "--steps (3 against 2), the data (" in result.stderr
    assert not (job["out"] / "metrics.jsonl").exists()


def test_another_stop_token_is_named(job, tmp_path):
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    job |= {"data": write_rows(tmp_path / "chats.jsonl", [{"messages": chat}] * 4)}
    template = "{% for message in messages %}{{ message.content }}</s>{% endfor %}"
    (with_tokenizer(job["model"]) / "chat_template.jinja").write_text(template)

    result = launch(job, chat_template="chatml")
    assert result.returncode == 2
    assert re.search(r"the chats' stop token \(25\d against 256\)", result.stderr)


def test_a_folder_that_is_not_shared_is_noticed_at_the_start(job, tmp_path):
    result = launch(job, out=tmp_path / "local")
    assert result.returncode == 2
    assert "--out is not shared: rank 1" in result.stderr
    assert not (job["out"] / "metrics.jsonl").exists()

    assert launch(job | {"no_save": True}, out=tmp_path / "local").returncode == 0


def test_all_ranks_follow_the_first_past_a_damaged_checkpoint(job, tmp_path):
    job |= {"save_every": 1}
    moved = shutil.copy(job["data"], tmp_path / "moved.jsonl")
    assert launch(job, data=moved).returncode == 0
    unbroken = results(read_metrics(job["out"]))

    flip_byte(job["out"] / "checkpoints/step-2/weight.safetensors", -1)
    assert launch(job).returncode == 0
    assert checkpoints(job["out"]) == ["step-1", "step-2", "step-2.damaged"]
    assert results(read_metrics(job["out"])) == unbroken

    finished = launch(job)
    assert (finished.returncode, "already finished" in finished.stderr) == (0, True)
