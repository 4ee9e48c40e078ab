"""The same command goes on where it stopped, and no other command harms the run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import (
    PROCESSES,
    assert_same_steps,
    has_mpi,
    output_of,
    plait,
    random_rows,
    read_metrics,
    refusal,
    tiny_config,
    train,
    try_train,
    write_config,
    write_rows,
)
from live import LiveRun
from runs import WEIGHTS, checkpoints, edit_tensor, flip_byte, results, rewind, snapshot, tiny_job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Has dropout and shuffling, and is in its warm-up until the second epoch."""
    return tiny_job(tmp_path_factory.mktemp("job")) | {"steps": 8, "warmup": 4, "save_every": 1}


@pytest.fixture(scope="module")
def unbroken(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(out, **job, devices=4)
    return out


@pytest.mark.parametrize("step", [2, 3, 4, 7])
def test_resuming_around_an_epochs_end_replays_every_bit(job, unbroken, tmp_path, step):
    out = rewind(unbroken, step, tmp_path / "run")
    metrics = train(out, **job, devices=4)

    assert results(metrics) == results(read_metrics(unbroken))
    assert metrics[:step] == read_metrics(unbroken)[:step], "earlier steps ran again"
    assert (out / WEIGHTS).read_bytes() == (unbroken / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    "layout",
    [PROCESSES | {"devices": 3}, {"micro_batch": 3}, {"tp": 2, "pp": 2}],
    ids=str,
)
def test_a_run_saved_on_four_ranks_resumes_in_another_layout(job, unbroken, tmp_path, layout):
    metrics = train(rewind(unbroken, 4, tmp_path / "run"), **job, **layout)
    assert len(metrics[4]["peak_bytes"]) == layout.get("devices", 4 if "tp" in layout else 1)
    assert_same_steps(metrics, read_metrics(unbroken))


def test_a_run_is_lengthened_from_its_job_file(job, tmp_path):
    job = job | {"lr_schedule": "constant", "steps": None}
    whole = train(tmp_path / "whole", **job, epochs=2)
    assert len(train(tmp_path / "run", **job)) == 3

    command = ["plait", "train", tmp_path / "run/job.toml", "--epochs", "2"]
    subprocess.run(command, check=True)
    assert results(read_metrics(tmp_path / "run")) == results(whole)
    assert (tmp_path / "run" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()


def test_a_copied_runs_job_file_leaves_the_original_alone(unbroken, tmp_path):
    copy, before = shutil.copytree(unbroken, tmp_path / "copy"), snapshot(unbroken)
    result = plait("train", copy / "job.toml", steps=99)
    assert result.returncode == 2 and f"add --out {copy} to go on there" in result.stderr
    assert "already finished" in plait("train", copy / "job.toml", out=copy).stderr
    assert snapshot(unbroken) == before


def test_a_finished_run_says_so_and_changes_nothing(job, unbroken):
    before = snapshot(unbroken)
    result = try_train(unbroken, **job, devices=2)
    assert (result.returncode, "already finished" in result.stderr) == (0, True)
    assert snapshot(unbroken) == before


def test_a_finished_run_notes_new_paths_and_says_that_it_evaluates_nothing(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    model = shutil.copytree(job["model"], tmp_path / "elsewhere")
    assert "nothing is evaluated" in try_train(out, **job, eval_data=job["data"]).stderr
    before = (out / "job.toml").read_text()
    assert "eval-data" in before

    assert "warning" not in try_train(out, **job | {"model": model, "keep": 8}).stderr
    assert (out / "job.toml").read_text() == before.replace(str(job["model"]), str(model))


def test_a_finished_run_says_that_it_deletes_no_checkpoint(job, unbroken):
    before = snapshot(unbroken)
    assert "--keep 7 deletes none of the 8" in try_train(unbroken, **job, keep=7).stderr
    assert snapshot(unbroken) == before


def test_a_run_without_a_checkpoint_starts_again(job, unbroken, tmp_path):
    out = rewind(unbroken, 0, tmp_path / "run")
    assert results(train(out, **job, devices=4)) == results(read_metrics(unbroken))


def test_a_row_that_a_crash_cut_short_is_dropped(job, unbroken, tmp_path):
    out = rewind(unbroken, 7, tmp_path / "run")
    rows = (out / "metrics.jsonl").read_text().splitlines(keepends=True)
    (out / "metrics.jsonl").write_text("".join(rows[:7]) + '{"step": ')
    assert [row["step"] for row in train(out, **job)] == list(range(1, 9))


def test_the_model_and_the_data_may_move(job, unbroken, tmp_path):
    moved = {
        "model": shutil.copytree(job["model"], tmp_path / "elsewhere"),
        "data": shutil.copy(job["data"], tmp_path / "renamed.jsonl"),
    }
    metrics = train(rewind(unbroken, 7, tmp_path / "run"), **job | moved)
    assert_same_steps(metrics, read_metrics(unbroken))


def test_a_different_job_is_refused_and_destroys_nothing(job, unbroken, tmp_path):
    config = tiny_config(n_layer=2, layer_norm_epsilon=1e-3)
    cases = [
        ({"lr": 0.1, "seed": 1}, "--lr was 0.003 and is now 0.1, --seed was 42 and is now 1"),
        ({"batch": 5, "seq": 30}, "--batch was 4 and is now 5, --seq was 131 and is now 30"),
        ({"optimizer": "sgd", "dropout": 0}, "--dropout was not set and is now 0.0, --optimizer"),
        ({"data": write_rows(tmp_path / "b.jsonl", random_rows(11, seed=1))}, "--data holds other"),
        ({"model": write_config(tmp_path / "other", config)}, "layer_norm_epsilon was not set"),
        ({"steps": 5}, "already trained 8 steps"),
    ]
    before = snapshot(unbroken)
    for change, cause in cases:
        assert cause in refusal(unbroken, **job | change)
    assert snapshot(unbroken) == before


def test_frozen_parts_count_in_any_order_and_a_change_shows_in_a_long_list(job, unbroken, tmp_path):
    parts = ["transformer.h.0.attn.c_attn", "transformer.h.0.attn.c_proj", "transformer.h.0.ln_1"]
    job = job | {"model": unbroken / "model", "from_scratch": False, "steps": 1}
    train(tmp_path, **job, freeze=parts)
    message = refusal(tmp_path, **job, freeze=[*parts[:2], "transformer.h.0.ln_2"])
    assert "ln_1 and is now ..." in message and "ln_2" in message
    assert len(train(tmp_path, **job | {"steps": 2}, freeze=parts[::-1])) == 2


def test_other_starting_weights_are_a_different_job(job, unbroken, tmp_path):
    model = shutil.copytree(unbroken / "model", tmp_path / "pretrained")
    job = job | {"model": model, "from_scratch": False, "steps": 1, "no_save": True}
    train(tmp_path / "run", **job)

    edit_tensor(model / "model.safetensors", "transformer.h.1.ln_2.bias", lambda _, x: x + 1e-3)
    assert "other weights" in refusal(tmp_path / "run", **job)


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("exp_avg.safetensors", lambda path: os.truncate(path, 5000), "truncated"),
        ("exp_avg_sq.safetensors", lambda path: flip_byte(path, -9), "match its checksum"),
        ("manifest.json", lambda path: flip_byte(path, path.read_text().index("4,")), "checksum"),
        ("manifest.json", Path.unlink, "No such file"),
        ("", lambda path: [file.unlink() for file in path.glob("[m-z]*")], "No such file"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_used(
    job, unbroken, tmp_path, file, damage, cause
):
    out = rewind(unbroken, 4, tmp_path / "run")
    damage(out / "checkpoints/step-4" / file)
    result = try_train(out, **job, devices=4)

    assert result.returncode == 0
    assert "step-4 is damaged" in result.stderr and cause in result.stderr
    assert "step-4.damaged" in checkpoints(out)
    assert read_metrics(out)[:3] == read_metrics(unbroken)[:3], "earlier steps ran again"
    assert results(read_metrics(out)) == results(read_metrics(unbroken))


def test_a_run_whose_checkpoints_are_all_damaged_is_refused(job, unbroken, tmp_path):
    out = rewind(unbroken, 2, tmp_path / "run")
    for checkpoint in (out / "checkpoints").iterdir():
        flip_byte(checkpoint / "weight.safetensors", -1)
    before = snapshot(out)
    assert "step-2 is damaged" in refusal(out, **job)
    assert snapshot(out) == before


def test_a_run_that_an_earlier_version_began_resumes(tmp_path):
    """Its metrics go on beyond the checkpoint, as that version computed them."""
    stored = Path(__file__).with_name("fixtures") / "run-v1"
    out = shutil.copytree(stored, tmp_path / "run")
    output_of("train", out / "job.toml", transport=None if has_mpi() else "threads")

    assert read_metrics(out)[:2] == read_metrics(stored)[:2], "earlier steps ran again"
    assert_same_steps(read_metrics(out), read_metrics(stored))
    assert checkpoints(out) == ["step-2", "step-4"]


def test_a_folder_that_is_not_a_runs_keeps_its_files(job, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/thesis.txt").write_text("years of work")
    before = snapshot(tmp_path)
    assert "would be overwritten" in refusal(tmp_path, **job)
    assert snapshot(tmp_path) == before

    (tmp_path / "model").rename(tmp_path / "papers")
    train(tmp_path, **job | {"steps": 1})
    assert (tmp_path / "papers/thesis.txt").read_text() == "years of work"


def test_a_live_run_holds_its_folder(job, tmp_path):
    job = job | {"steps": 10**6, "no_save": True}
    with LiveRun(tmp_path, **job) as live:
        assert live.reach(1)
        assert "another run is using" in refusal(tmp_path, **job)
    assert len(train(tmp_path, **job | {"steps": 2})) == 2


@pytest.mark.parametrize("is_lengthened", [False, True])
def test_a_finished_model_without_checkpoints_is_not_replaced(
    job, unbroken, tmp_path, is_lengthened
):
    out = shutil.copytree(unbroken, tmp_path / "run")
    if is_lengthened:
        with LiveRun(out, **job | {"steps": 100_000}) as run:
            run.reach(9)
    shutil.rmtree(out / "checkpoints")
    before = snapshot(out)
    assert "no checkpoint" in refusal(out, **job | {"steps": 1})
    assert snapshot(out) == before


def test_a_model_that_has_lost_its_weights_is_exported_again(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    (out / WEIGHTS).unlink()
    train(out, **job)
    assert (out / WEIGHTS).read_bytes() == (unbroken / WEIGHTS).read_bytes()


def test_a_trial_that_saved_nothing_leaves_no_trace_in_a_finished_run(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    output_of("train", out / "job.toml", out=out, steps=12, no_save=True)
    report = (out / "report.html").read_text()
    assert len(train(out, **job)) == 8
    settings = (out / "job.toml").read_text()
    assert "steps = 8" in settings and "no-save = true" not in settings
    assert (out / "report.html").read_text() != report and not (out / "trace.json").exists()


def test_the_checkpoint_before_a_damaged_one_must_be_of_this_job(job, unbroken, tmp_path):
    out = rewind(unbroken, 2, tmp_path / "run")
    train(tmp_path / "other", **job | {"steps": 1, "seed": 7})
    first = "checkpoints/step-1"
    shutil.copytree(tmp_path / "other" / first, out / first, dirs_exist_ok=True)
    flip_byte(out / "checkpoints/step-2/weight.safetensors", -1)
    assert "step-1 is of a different job" in refusal(out, **job)


def test_checkpoints_on_a_disk_that_is_gone_do_not_start_the_run_again(job, unbroken, tmp_path):
    out = rewind(unbroken, 0, tmp_path / "run")
    (out / "checkpoints").rmdir()
    (out / "checkpoints").symlink_to(tmp_path / "disk/checkpoints")
    assert "disk/checkpoints, which is not there" in refusal(out, **job)
    assert read_metrics(out) == read_metrics(unbroken)


def test_resuming_without_saving_flags_keeps_what_was_kept(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    train(out, **job | {"steps": 9, "save_every": None})
    assert len(checkpoints(out)) == 9


def test_a_glob_or_a_link_leaves_out_the_runs_own_files(tmp_path):
    job = tiny_job(tmp_path) | {"data": f"{tmp_path}/**/*.jsonl"}
    train(tmp_path / "run", **job, steps=1)
    assert [row["step"] for row in train(tmp_path / "run", **job, steps=2)] == [1, 2]
    assert "from 1 file" in output_of("prepare", **job, out=tmp_path / "run")

    (tmp_path / "data").mkdir()
    (tmp_path / "data/runs").symlink_to(tmp_path / "run")
    shutil.copy(tmp_path / "rows.jsonl", tmp_path / "data")
    assert len(train(tmp_path / "run", **job | {"data": tmp_path / "data"}, steps=3)) == 3

    job["data"] = f"{tmp_path}/run/*.jsonl"
    assert "only the run's own files" in refusal(tmp_path / "run", **job, steps=2)


def test_a_checkpoint_under_another_steps_name_is_refused(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    shutil.copytree(out / "checkpoints/step-4", out / "checkpoints/step-100")
    assert "holds step 4" in refusal(out, **job)


def test_a_run_that_is_cut_back_to_a_checkpoint_describes_that(job, unbroken, tmp_path):
    out = rewind(unbroken, 4, tmp_path / "run")
    train(out, **job | {"steps": 4})
    assert "steps = 4" in (out / "job.toml").read_text()
    assert (out / "report.html").read_text() != (unbroken / "report.html").read_text()


def test_a_new_export_keeps_what_was_added_to_the_model(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    (out / "model").symlink_to(elsewhere := (out / "model").rename(tmp_path / "repository"))
    (elsewhere / ".git").mkdir()
    (elsewhere / ".git/HEAD").write_text("main")
    (elsewhere / "README.md").write_text("a card")
    private = [elsewhere / "model.safetensors", out / "job.toml"]
    for path in private:
        path.chmod(0o600)

    train(out, **job, export_dtype="bf16")
    assert (out / "model").is_symlink()
    assert "bfloat16" in (elsewhere / "config.json").read_text()
    assert [(elsewhere / x).read_text() for x in (".git/HEAD", "README.md")] == ["main", "a card"]
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600, 0o600]


def test_a_run_without_its_job_file_keeps_its_checkpoints(job, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    (out / "job.toml").unlink()
    train(out, **job | {"steps": 9, "save_every": None})
    assert len(checkpoints(out)) == 9


def test_the_best_checkpoint_is_this_jobs_and_whole(job, tmp_path):
    job = job | {"steps": 2, "hold_out": 2, "keep_best": True}
    train(tmp_path / "run", **job)
    out = rewind(tmp_path / "run", 1, tmp_path / "lost")
    shutil.rmtree(out / "best/step-2")
    (out / "best/step-1-exported").mkdir()
    assert "will take its place" in try_train(out, **job).stderr
    assert (out / "best/step-1-exported").exists()
    assert (out / "best/step-2/manifest.json").exists()

    for folder in ("checkpoints", "model"):
        shutil.rmtree(out / folder)
    (out / "metrics.jsonl").unlink()
    assert "a different job" in refusal(out, **job, seed=7)


def test_the_best_step_is_replaced_only_by_a_clearly_better_one(job, tmp_path):
    job = job | {"steps": 2, "hold_out": 2, "keep_best": True}
    loss = train(tmp_path / "run", **job)[-1]["eval_loss"]
    for recorded, kept in [(1.0001 * loss, 1.0001 * loss), (1.01 * loss, loss)]:
        out = rewind(tmp_path / "run", 1, tmp_path / str(recorded))
        record = out / "best/best.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"eval_loss": recorded}))
        shutil.copytree(out / "checkpoints/step-1", out / "best/step-1")  # as a kill may leave it

        train(out, **job)
        assert json.loads(record.read_text())["eval_loss"] == pytest.approx(kept)
        assert sorted(os.listdir(out / "best")) == ["best.json", "step-2"]
