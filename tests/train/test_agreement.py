"""Ranks that another launcher starts each read their own job, and must have read the same."""

import json
import re
import shutil
import subprocess

import pytest

from harness import (
    flags,
    mpirun,
    random_rows,
    read_metrics,
    train,
    train_command,
    with_tokenizer,
    write_rows,
)
from runs import checkpoints, flip_byte, results, snapshot, tiny_job


@pytest.fixture
def job(tmp_path):
    layout = {"dp": 2, "micro_batch": 2, "zero": 0, "transport": "mpi", "device": "cpu"}
    return tiny_job(tmp_path, n_layer=1) | layout | {"out": tmp_path / "run", "steps": 2}


def launch_both(first, second):
    command = [*mpirun(1), *first, ":", "-n", "1", *second]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def launch(job, **second_rank):
    return launch_both(train_command(**job), train_command(**job | second_rank))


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


def test_checkpoints_that_a_link_leads_to_must_be_shared_too(job, tmp_path):
    """Each process finds another folder behind the link, as each host would."""
    job["out"].mkdir()
    (job["out"] / "checkpoints").symlink_to("/proc/self/cwd/scratch")
    for host in "ab":
        (tmp_path / host / "scratch").mkdir(parents=True)

    first, second = (["-wdir", tmp_path / host, *train_command(**job)] for host in "ab")
    result = launch_both(first, second)
    assert result.returncode == 2
    assert "checkpoints/ in --out is not shared: rank 1" in result.stderr


def test_a_resume_that_another_rank_refuses_leaves_the_run_as_it_was(job, tmp_path):
    assert launch(job).returncode == 0
    before = {path: contents for path, (contents, _) in snapshot(job["out"]).items()}

    result = launch(job | {"steps": 3}, data=tmp_path / "absent.jsonl")
    assert result.returncode == 2
    assert re.search(r"absent.jsonl does not exist.* \[host \S+\]", result.stderr)
    assert launch(job | {"steps": 3}, seed=1).returncode == 2
    assert launch(job | {"export_dtype": "bf16"}, seed=1).returncode == 2
    assert {path: contents for path, (contents, _) in snapshot(job["out"]).items()} == before


def test_ranks_that_only_use_a_model_compare_it_and_their_data(job, tmp_path):
    for seed in (1, 2):
        train(tmp_path / str(seed), **tiny_job(tmp_path, n_layer=1), steps=1, seed=seed)
    other = write_rows(tmp_path / "other.jsonl", random_rows(11, seed=1))

    def launch_using(command, settings, **second_rank):
        settings = {"model": tmp_path / "1/model", "device": "cpu"} | settings
        return launch_both(*(["plait", command, *flags(**settings | x)] for x in ({}, second_rank)))

    scoring, answering = {"data": job["data"]}, {"prompts": job["data"], "max_tokens": 1}
    for command, settings in {"eval": scoring, "generate": answering}.items():
        assert launch_using(command, settings).returncode == 0
        result = launch_using(command, settings, model=tmp_path / "2/model")
        assert (result.returncode, "in the starting weights (" in result.stderr) == (2, True)
    assert "in the data to score (" in launch_using("eval", scoring, data=other).stderr
    assert "in --temperature (" in launch_using("generate", answering, temperature=1).stderr


def test_another_adapter_is_named(job, tmp_path):
    train(tmp_path / "base", **tiny_job(tmp_path, n_layer=1), steps=1)
    job |= {"model": tmp_path / "base/model", "from_scratch": False}
    train(tmp_path / "lora", model=job["model"], data=job["data"], lora_rank=1, steps=1)
    edited = shutil.copytree(tmp_path / "lora/model", tmp_path / "edited") / "adapter_config.json"
    edited.write_text(json.dumps(json.loads(edited.read_text()) | {"lora_alpha": 7}))

    result = launch(job | {"adapter": tmp_path / "lora/model"}, adapter=edited.parent)
    assert (result.returncode, "the starting adapter (" in result.stderr) == (2, True)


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
