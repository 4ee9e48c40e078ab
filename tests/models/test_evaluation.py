"""Evaluation, during training and as `plait eval`, against transformers."""

import json
import math
import subprocess

import pytest

from harness import (
    PROCESSES,
    assert_same_steps,
    evaluate,
    random_rows,
    refusal,
    task_of,
    tiny_config,
    train,
    write_rows,
)
from reference import open_model, row_loss
from runs import checkpoints


def reference_scores(folder, family, rows):
    import torch

    task = task_of(tiny_config(family))
    model = open_model(folder)
    with torch.no_grad():
        parts = [row_loss(model, task, row) for row in rows]
        labels = sum(count for _, count in parts)
        scores = {"loss": sum(loss for loss, _ in parts).item() / labels, "labels": labels}
        if task != "classification":
            return scores | {"perplexity": math.exp(scores["loss"])}

        def guess(row):
            inputs = {key: torch.tensor([row[key]]) for key in ("input_ids", "token_type_ids")}
            return model(**inputs).logits.argmax().item()

        return scores | {"accuracy": sum(guess(row) == row["label"] for row in rows) / labels}


# Batches of 7 rows and then 2 leave some of 4 replicas with none.
@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gpt2", {"dp": 4, "no_pack": True}),
        ("gpt2", PROCESSES | {"dp": 2, "tp": 2, "zero": 3, "tile": 3}),
        ("mistral", {"cp": 2, "pp": 2, "offload": "nvme"}),
        ("t5", {"tp": 2, "pp": 2, "sequence_parallel": True}),
        ("bert", {}),
        ("bert_classifier", {"dp": 4, "pp": 2}),
    ],
)
def test_plait_eval_counts_each_row_once(job, tmp_path, family, layout):
    model = job(family).model
    rows = random_rows(9, task_of(tiny_config(family)), seed=5)
    data = write_rows(tmp_path / "rows.jsonl", rows)
    scores = evaluate(model=model, data=data, batch=7, seq=64, **layout)
    assert scores == pytest.approx(reference_scores(model, family, rows), rel=1e-4)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gpt2", {"dp": 4, "zero": 1, "lazy": True}),
        (
            "llama",
            {
                "dp": 2,
                "tp": 2,
                "zero": 3,
                "tile": 2,
                "offload": "nvme",
                "offload_depth": "activations",
            },
        ),
        ("flan_t5", {"pp": 2, "schedule": "interleaved", "offload": "cpu"}),
        ("roberta_classifier", {"tp": 2, "pp": 2, "schedule": "zero-bubble"}),
    ],
)
def test_evaluating_between_steps_has_no_dropout_and_disturbs_nothing(
    job, tmp_path, family, layout
):
    case = job(family)
    rows = random_rows(9, task_of(tiny_config(family)), seed=5)
    data = write_rows(tmp_path / "rows.jsonl", rows)
    metrics, model = case.run(eval_data=data, eval_every=3, dropout=0.2, **layout)

    assert_same_steps(metrics, case.run(dropout=0.2)[0])
    assert [row["step"] for row in metrics if "eval_loss" in row] == [3, 4]
    for key, value in reference_scores(model, family, rows).items():
        assert key == "labels" or metrics[-1][f"eval_{key}"] == pytest.approx(value, rel=1e-4)


def test_evaluation_may_offload_more_than_a_step_does(job):
    case = job("qwen2")
    plain = {"precision": "bf16", "dp": 2, "pp": 2, "zero": 1, "steps": 1, "hold_out": 4}
    (expected,), _ = case.run(**plain, offload="none")
    (offloaded,), _ = case.run(**plain, offload="cpu", offload_depth="weights")
    assert offloaded["eval_loss"] == pytest.approx(expected["eval_loss"], rel=1e-4)


def test_held_out_rows_are_scored_and_not_trained_on(job, tmp_path):
    case = job("gpt2")
    metrics, model = case.run(hold_out=5)
    first = write_rows(tmp_path / "first.jsonl", case.rows[:-5])
    assert_same_steps(metrics, case.run(data=first)[0])

    expected = reference_scores(model, "gpt2", case.rows[-5:])
    assert metrics[-1]["eval_loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert evaluate(model.parent / "job.toml", dp=2) == pytest.approx(expected, rel=1e-4)
    assert "--hold-out 16" in refusal(tmp_path / "run", **case.settings(hold_out=16))


def test_the_best_checkpoint_is_kept_through_a_resume(job, tmp_path):
    """The model learns its random rows by heart, and soon does worse on others."""
    out = tmp_path / "run"
    settings = job("gpt2").settings(optimizer="adamw", lr=0.02, hold_out=6, eval_every=1, keep=1)
    train(out, **settings | {"steps": 10}, keep_best=True)
    metrics = train(out, **settings | {"steps": 14}, keep_best=True, dp=2)

    best = min(metrics, key=lambda row: row["eval_loss"])
    assert 1 < best["step"] < 10
    assert sorted(path.name for path in (out / "best").iterdir()) == [
        "best.json",
        f"step-{best['step']}",
    ]
    assert checkpoints(out) == ["step-14"]

    other = write_rows(tmp_path / "other.jsonl", random_rows(3))
    apart = settings | {"hold_out": None, "keep_best": True}
    train(tmp_path / "apart", **apart, eval_data=other)
    assert "other evaluation data" in refusal(
        tmp_path / "apart", **apart, eval_data=settings["data"]
    )
    record = tmp_path / "apart/best/best.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    assert "later version" in refusal(tmp_path / "apart", **apart, eval_data=other)

    subprocess.run(["plait", "export", out / "best", "--out", tmp_path / "best"], check=True)
    scores = evaluate(model=tmp_path / "best", data=settings["data"], hold_out=6, seq=128)
    assert scores["loss"] == pytest.approx(best["eval_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"eval_every": 2}, "add --eval-data or --hold-out"),
        ({"keep_best": True}, "add --eval-data or --hold-out"),
        ({"keep_best": True, "hold_out": 2, "no_save": True}, "--no-save"),
        ({"eval_data": "missing.jsonl"}, "missing.jsonl"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, tmp_path, settings, words):
    assert words in refusal(tmp_path / "run", **job("gpt2").settings(**settings))
