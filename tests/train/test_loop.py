"""What a run does and shows from step to step."""

import itertools
import json
import os
import resource
import subprocess

import pytest

from harness import (
    NO_LABEL,
    PROCESSES,
    assert_same_steps,
    is_built_with,
    mpirun,
    random_rows,
    read_metrics,
    train,
    train_command,
    try_train,
    write_rows,
)
from runs import read_tensors, tiny_job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return tiny_job(tmp_path_factory.mktemp("job")) | {"no_save": True}


def test_a_frozen_part_from_scratch_is_saved_as_it_started(job, tmp_path):
    for steps in (1, 2):
        train(tmp_path / str(steps), **job | {"no_save": False}, freeze="h.0", steps=steps)

    first, second = (read_tensors(tmp_path / name / "model/model.safetensors") for name in "12")
    unchanged = {name for name in first if list(first[name]) == list(second[name])}
    assert unchanged == {name for name in first if ".h.0." in name}


@pytest.mark.parametrize("layout", [{"devices": 4}, {"dp": 3, "pp": 2, "micro_batch": 1}], ids=str)
def test_each_row_counts_once_when_ranks_outnumber_them(tmp_path, layout):
    job = tiny_job(tmp_path, rows=9) | {"batch": 7, "epochs": 2, "no_save": True}
    metrics = train(tmp_path / "many", **job, **layout)

    assert_same_steps(metrics, train(tmp_path / "one", **job))
    tokens = sum(len(row["input_ids"]) for row in random_rows(9))
    epochs = zip(metrics[::2], metrics[1::2], strict=True)
    assert [a["tokens"] + b["tokens"] for a, b in epochs] == [tokens] * 2


def test_a_step_without_labels_is_harmless(job, tmp_path):
    rows = random_rows(3)
    rows[1]["labels"] = [NO_LABEL] * len(rows[1]["labels"])
    job = job | {"data": write_rows(tmp_path / "rows.jsonl", rows), "batch": 1, "no_shuffle": True}
    metrics = train(tmp_path / "run", **job, devices=2)
    assert [row["loss"] > 0 for row in metrics] == [True, False, True]


def test_a_log_gets_a_summary_plain_lines_and_a_closing_line(job, tmp_path):
    result = try_train(tmp_path, **job, seq=20, dp=2, steps=4)
    lines = result.stderr.splitlines()
    last = read_metrics(tmp_path)[-1]

    cut = sum(max(0, len(row["input_ids"]) - 20) for row in random_rows(11))
    assert f"--seq cuts {cut} tokens" in result.stderr and "dp 2" in result.stderr
    assert lines[-3].startswith(f"step 4/4  loss {last['loss']:.4f}") and "tokens/s" in lines[-3]
    assert lines[-1].startswith("finished 4 steps")
    assert "\033" not in result.stderr

    assert len(last["peak_bytes"]) == 2 and min(last["peak_bytes"]) > 0
    assert last["step_seconds"] > 0


def test_a_terminal_gets_a_bar_from_other_processes_too(job, tmp_path):
    ours, theirs = os.openpty()
    command = train_command(tmp_path, **job | PROCESSES, devices=2)
    subprocess.run(command, stderr=theirs, check=True, timeout=600)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "\r[==" in shown and "step 3/3" in shown


def test_an_outside_launcher_starts_the_ranks(job, tmp_path):
    job = job | {"no_save": False, "device": "cpu"}
    command = mpirun(3) + train_command(tmp_path / "run", **job, transport=None)
    first, again = (
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=600)
        for _ in range(2)
    )

    metrics = read_metrics(tmp_path / "run")
    assert_same_steps(metrics, train(tmp_path / "alone", **job))
    assert len(metrics[0]["peak_bytes"]) == 3
    assert (tmp_path / "run/model/model.safetensors").exists()
    assert first.stderr.count("finished") == again.stderr.count("already finished") == 1

    bad = subprocess.run([*command, "--seq", "999"], capture_output=True, text=True, check=False)
    assert (bad.returncode, bad.stderr.count("plait: error:")) == (2, 1)


@pytest.mark.parametrize(("steps", "traced"), [(1, 1), (5, 3)])
def test_the_trace_has_tracks_for_every_rank(job, tmp_path, steps, traced):
    train(tmp_path, **job, dp=2, pp=2, steps=steps)
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["otherData"]["step"] == traced

    events = trace["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = sorted((e["pid"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    assert {(rank, names[rank, track]) for rank, track, _, _ in spans} == set(
        itertools.product(range(4), ["compute", "transfer", "wait"])
    )
    assert min(begin for _, _, begin, _ in spans) == 0
    for earlier, later in itertools.pairwise(spans):
        assert earlier[:2] != later[:2] or round(earlier[2] + earlier[3], 3) <= later[2]


def test_steady_steps_take_no_page_faults(tmp_path):
    """A step's activations fill thousands of pages. Reading its rows touches one or two."""
    if not is_built_with("Highway"):
        pytest.skip("without the tuned kernels, ATen allocates for each call")
    job = tiny_job(tmp_path, n_embd=200) | {"no_save": True, "device": "cpu", "devices": 2}
    job["data"] = write_rows(tmp_path / "full.jsonl", [{"input_ids": list(range(131))}] * 4)

    def faults(steps):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        train(tmp_path / f"{steps}", **job, steps=steps)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before

    short = faults(5)
    assert (faults(45) - short) / 40 < 25
