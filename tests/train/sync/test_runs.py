"""Runs in islands: resuming, overflow, memory, and what is refused."""

import json
import subprocess

import pytest

from harness import (
    assert_same_steps,
    flags,
    on_a_cpu,
    read_metrics,
    refusal,
    train,
    try_train,
    write_rows,
)
from runs import edit_tensor, forecast_bytes, read_tensors, rewind, tiny_job

STREAMING = {
    "sync": "diloco",
    "islands": 2,
    "sync_every": 4,
    "sync_fragments": 2,
    "sync_overlap": 2,
    "sync_compress": "int8",
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """With dropout. The second island has no rows in every third step, and so fewer updates."""
    folder = tmp_path_factory.mktemp("job")
    return tiny_job(folder, rows=9) | {"steps": 7, "warmup": 4, "lr_schedule": "constant"}


def outcome(run):
    """All that a finished run has computed."""
    steps = [(row["loss"], row["grad_norm"], row["lr"]) for row in read_metrics(run)]
    slots = (run / f"checkpoints/step-{len(steps)}").glob("*.safetensors")
    return steps, {
        path.name: path.read_bytes() for path in [*slots, run / "model/model.safetensors"]
    }


@pytest.mark.parametrize(
    ("method", "stops"),
    [
        # Before any round, as a fragment leaves, with half of it sent, and as the next one leaves.
        (STREAMING | {"dp": 4, "zero": 1}, [1, 2, 3, 6]),
        ({"sync": "diloco", "dp": 2, "sync_every": 3, "offload": "nvme"}, [3, 4]),
        ({"sync": "local-sgd", "dp": 3, "sync_every": 3}, [5]),
    ],
    ids=str,
)
def test_a_resumed_run_is_an_unbroken_one_bit_for_bit(job, tmp_path, method, stops):
    job = job | method
    train(tmp_path / "whole", **job, save_every=1)
    for step in stops:
        resumed = rewind(tmp_path / "whole", step, tmp_path / f"from-{step}")
        train(resumed, **job)
        assert outcome(resumed) == outcome(tmp_path / "whole"), step


def test_neither_an_end_between_rounds_nor_evaluation_changes_what_follows(job, tmp_path):
    job = job | STREAMING
    train(tmp_path / "whole", **job)
    train(tmp_path / "parts", **job | {"steps": 3})
    train(tmp_path / "parts", **job, eval_data=job["data"], eval_every=1, keep_best=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_the_layout_may_change_under_a_fragment_but_not_the_islands(job, tmp_path):
    job = job | STREAMING | {"sync_compress": None}
    expected = train(tmp_path / "whole", **job, save_every=1)
    resumed = rewind(tmp_path / "whole", 5, tmp_path / "resumed")

    assert "--islands was 2 and is now 4" in refusal(resumed, **job | {"islands": 4})
    assert_same_steps(train(resumed, **job, dp=4, zero=3, tp=2, pp=2), expected)


def test_sync_step_is_the_same_job_as_no_flag(job, tmp_path):
    """Stored runs have just these settings in their identity, and any more would disown them."""
    train(tmp_path, **job | {"steps": 1})
    train(tmp_path, **job | {"steps": 2}, sync="step")
    identity = json.loads((tmp_path / "checkpoints/step-2/manifest.json").read_text())["job"]
    assert " ".join(sorted(key[2:] for key in identity if key.startswith("--"))) == (
        "batch betas clip eps from-scratch lr lr-schedule no-pack no-shuffle optimizer precision "
        "seed seq warmup weight-decay"
    )


def test_an_overflow_skips_the_step_in_its_island_alone(job, tmp_path):
    """The first island's row has one label, and so a far steeper gradient for each."""
    tokens = list(range(2, 102))
    rows = [{"input_ids": tokens, "labels": [-100] * 99 + [7]}, {"input_ids": tokens}]
    job = job | {"data": write_rows(tmp_path / "rows.jsonl", rows), "batch": 2, "no_shuffle": True}
    job |= {"sync": "diloco", "dp": 2, "sync_every": 2, "precision": "fp16", "save_every": 1}
    metrics = train(tmp_path / "run", **job)

    skips = sum(row["skipped"] for row in metrics)
    manifest = json.loads((tmp_path / "run/checkpoints/step-7/manifest.json").read_text())
    assert skips > 0 and manifest["loss_scale"] == 65536 / 2**skips
    assert manifest["island_updates"][0] == 7 - skips < manifest["island_updates"][1]

    train(rewind(tmp_path / "run", 1, tmp_path / "resumed"), **job)
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "run")


def test_a_ruined_island_stops_them_all(job, tmp_path):
    """Only the second island reads position 20."""
    train(tmp_path / "start", **job | {"steps": 1})
    weights = tmp_path / "start/model/model.safetensors"
    ruin = dict.fromkeys(range(20 * 30, 21 * 30), 3e38) | {20 * 30: -3e38}  # overflows any norm
    edit_tensor(weights, "transformer.wpe.weight", ruin.get)
    rows = [{"input_ids": [5] * length} for length in (4, 30)]
    job = job | {"model": weights.parent, "from_scratch": False, "batch": 2, "no_shuffle": True}
    job |= {"data": write_rows(tmp_path / "rows.jsonl", rows), "sync": "local-sgd", "dp": 2}

    result = try_train(tmp_path / "run", **job)
    assert result.returncode == 1 and "at step 1" in result.stderr


@on_a_cpu
def test_a_large_model_travels_in_parts_and_its_outer_state_is_forecast(tmp_path):
    job = tiny_job(tmp_path, vocab_size=40_001, n_embd=192, n_head=3, n_layer=1)
    job |= {"sync": "diloco", "islands": 2, "sync_every": 2, "sync_compress": "bf16", "steps": 3}
    job |= {"transport": "mpi", "eval_data": job["data"], "seq": 32}

    for name, layout in {"plain": {}, "lean": {"dp": 4, "zero": 1, "offload": "nvme"}}.items():
        result = try_train(tmp_path / name, **job | layout)
        forecast = forecast_bytes(result.stderr)
        peak = max(read_metrics(tmp_path / name)[-1]["peak_bytes"])
        assert forecast == pytest.approx(peak, rel=0.1)

    def planned(**changes):
        command = ["plait", "plan", "--json", *flags(**job | changes, device="cpu", threads=1)]
        return json.loads(subprocess.check_output(command))["plans"][0]["peak_bytes"][0]

    assert planned() - planned(eval_data=None) > 4 * 40_001 * 192  # the weights to come back to

    plain, lean = (read_metrics(tmp_path / name) for name in ("plain", "lean"))
    assert_same_steps(lean, plain)
    assert lean[-1]["eval_loss"] == pytest.approx(plain[-1]["eval_loss"], rel=1e-4)
    momentum = read_tensors(tmp_path / "lean/checkpoints/step-3/outer.momentum.safetensors")
    assert all(momentum["transformer.wte.weight"][:: 192 * 1000])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sync_every": 5}, "--sync-every is for --sync local-sgd or diloco"),
        ({"sync": "local-sgd", "dp": 2, "outer_lr": 1}, "--outer-lr is for --sync diloco"),
        ({"sync": "diloco", "islands": 2, "dp": 3}, "use a multiple of 2"),
        ({"sync": "diloco", "islands": 2, "devices": 3}, "use --devices 4"),
        ({"sync": "diloco", "islands": 2, "dp": 4, "shard_group": 4}, "2 replicas of an island"),
        ({"sync": "diloco", "devices": 5}, "use --batch 5 or more"),
        (STREAMING | {"sync_fragments": 5}, "use --sync-every 5 or more"),
        (STREAMING | {"sync_overlap": 3}, "longer than the 2 steps"),
        (STREAMING | {"sync_every": 999, "sync_fragments": 99}, "use 28 or fewer"),
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(job, tmp_path, settings, cause):
    assert cause in refusal(tmp_path, **job | settings)
