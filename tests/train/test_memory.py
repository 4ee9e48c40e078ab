"""--memory is a promise, the forecast holds, and offload changes no result."""

import re
import shutil
import subprocess

import pytest

import pictures
from harness import (
    DEVICE,
    PROCESSES,
    assert_same_steps,
    ended_with,
    flags,
    on_a_cpu,
    plait,
    read_metrics,
    refusal,
    tiny_config,
    train,
    train_command,
    try_train,
    write_config,
    write_rows,
)
from runs import forecast_bytes, rewind, tiny_job

MIB = 2**20


def wordy_job(folder, vocab=40_001):
    """Its state takes 130 MiB, nearly all for the table of words, and its logits 39 MiB."""
    config = tiny_config(vocab_size=vocab, n_embd=192, n_head=3, n_layer=2)
    rows = [{"input_ids": [(7919 * i * row) % vocab for i in range(64)]} for row in range(8)]
    return {
        "model": write_config(folder / "config", config),
        "from_scratch": True,
        "data": write_rows(folder / "rows.jsonl", rows),
        "no_pack": True,
        "batch": 4,
        "seq": 64,
        "steps": 2,
    } | PROCESSES


def peak(metrics):
    return max(max(row["peak_bytes"]) for row in metrics)


def forecast_and_peak(out, job):
    result = ended_with(0, try_train(out, **{"from_scratch": True, "no_save": True} | job))
    return forecast_bytes(result.stderr), peak(read_metrics(out))


@on_a_cpu
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"precision": "bf16", "moments": "bf16"},
        {"dp": 2, "zero": 3, "tile": 5},
        {"dp": 2, "zero": 1, "transport": "threads"},
        {"tp": 2},
        {"pp": 2, "recompute": "full"},
        {"offload": "cpu", "offload_depth": "gradients"},
        {"offload": "nvme", "offload_depth": "activations", "tile": 4},
    ],
    ids=str,
)
def test_the_forecast_is_within_a_tenth_of_resident_memory(tmp_path, layout):
    forecast, held = forecast_and_peak(tmp_path / "run", wordy_job(tmp_path) | layout)
    assert forecast == pytest.approx(held, rel=0.1)


def many_images(folder):
    """A step's pixels take 294 MiB."""
    config = pictures.VIT | {"image_size": 224, "patch_size": 56}
    pictures.write_folder(folder / "images", each=171)
    model = write_config(folder / "vit", config)
    return {"model": model, "data": folder / "images", "batch": 512, "micro_batch": 16}


def many_tokens(folder):
    config = tiny_config(n_embd=5, n_layer=1)
    data = write_rows(folder / "long.jsonl", [{"input_ids": [7] * 128}] * 8192)
    model = write_config(folder / "small", config)
    return {"model": model, "data": data, "batch": 8192, "micro_batch": 128, "seq": 128}


@on_a_cpu
@pytest.mark.parametrize("make_job", [many_images, many_tokens])
def test_the_forecast_grows_with_a_steps_rows_as_memory_does(tmp_path, make_job):
    job = make_job(tmp_path) | {"steps": 1}
    least = forecast_and_peak(tmp_path / "few", job | {"batch": job["micro_batch"]})
    forecast, held = forecast_and_peak(tmp_path / "many", job)
    assert forecast - least[0] == pytest.approx(held - least[1], rel=0.1)


@on_a_cpu
def test_the_forecast_has_the_temporaries_of_imported_operators(tmp_path):
    """ATen caps these logits, and so makes copies of their 39 MiB."""
    config = tiny_config("llama", model_type="gemma2", vocab_size=40_001, head_dim=6)
    model = write_config(tmp_path / "gemma", config | {"num_hidden_layers": 1})
    job = wordy_job(tmp_path) | {"model": model, "micro_batch": 4}
    forecast, held = forecast_and_peak(tmp_path / "run", job)
    assert forecast == pytest.approx(held, rel=0.1)


@on_a_cpu
def test_generation_stays_within_the_least_budget_that_it_accepts(tmp_path):
    """The logits of its batch take 78 MiB."""
    train(tmp_path / "run", **wordy_job(tmp_path) | {"steps": 1})
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"input_ids": [5]}] * 512)
    job = {"prompts": prompts, "batch": 512, "max_tokens": 2, "threads": 1}

    message = ended_with(2, plait("generate", tmp_path / "run", **job, memory="1MiB")).stderr
    assert "lower --batch" in message
    budget = int(re.search(r"needs (\d+) MiB", message)[1]) + 1
    command = ["plait", "generate", tmp_path / "run", *flags(**job, memory=f"{budget}MiB")]
    assert resident_peak(command) <= budget * MIB


@on_a_cpu
@pytest.mark.parametrize("command", ["train", "eval", "generate"])
def test_a_rank_that_exceeds_its_budget_says_so(tmp_path, command):
    """No forecast expects a config of 20 MB."""
    job = tiny_job(tmp_path, n_layer=1)
    first = ended_with(0, try_train(tmp_path / "run", **job, steps=1))
    model, budget = tmp_path / "run/model", f"{forecast_bytes(first.stderr) / MIB + 20}MiB"
    inputs = {
        "train": {"data": job["data"], "out": tmp_path / "more", "steps": 1, "no_save": True},
        "eval": {"data": job["data"]},
        "generate": {"prompts": job["data"], "max_tokens": 1},
    }[command]

    def warns():
        shutil.rmtree(tmp_path / "more", ignore_errors=True)
        result = ended_with(0, plait(command, model=model, memory=budget, threads=1, **inputs))
        return "more than --memory" in result.stderr

    assert not warns()
    write_config(model, tiny_config(n_layer=1, notes=[0] * 7_000_000))
    assert warns()


@pytest.mark.skipif(DEVICE == "cpu", reason="reads a GPU's allocator")
@pytest.mark.parametrize(
    "layout", [{}, {"precision": "bf16", "moments": "bf16"}, {"offload": "cpu"}], ids=str
)
def test_a_gpu_holds_no_more_than_the_forecast_without_its_context(tmp_path, layout):
    settings = wordy_job(tmp_path, vocab=100_003) | layout | {"devices": 1}
    forecast, held = forecast_and_peak(tmp_path / "run", settings)
    assert held <= forecast - 500 * MIB


def resident_peak(command):
    """Of the whole command, with its saving and export, as the kernel counts it."""
    measure = "import resource as r, subprocess as s, sys; "
    measure += "s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return 1024 * int(subprocess.check_output(["python", "-c", measure, *command]))


@on_a_cpu
def test_loading_saving_export_and_resume_stay_within_a_budget_below_the_model(tmp_path):
    """Beside the process itself, the budget is less than the 124 MiB of weights alone."""
    job = wordy_job(tmp_path, vocab=160_001) | {"seq": 16, "lr_schedule": "constant"}
    lean = {"memory": "260MiB", "offload": "nvme"}
    expected = train(tmp_path / "plain", **job)
    assert peak(expected) > 600 * MIB

    assert resident_peak(train_command(tmp_path / "run", **job | lean | {"steps": 1})) <= 260 * MIB
    assert resident_peak(train_command(tmp_path / "run", **job | lean)) <= 260 * MIB
    assert_same_steps(read_metrics(tmp_path / "run"), expected)

    pretrained = {"model": tmp_path / "run/model", "from_scratch": False, "no_save": True}
    assert resident_peak(train_command(tmp_path / "again", **job | lean | pretrained)) <= 260 * MIB


@on_a_cpu
def test_a_budget_that_cannot_hold_is_refused_with_flags_that_fit(tmp_path):
    job = wordy_job(tmp_path) | {"memory": "240MiB", "no_save": True}
    message = refusal(tmp_path / "run", **job)
    assert not (tmp_path / "run").exists()
    for kind in ["weights", "gradients", "optimizer", "activations"]:
        assert re.search(rf"^  {kind} +[\d.]+ [KM]iB$", message, re.MULTILINE)

    ways = re.findall(r"(--memory \d+MiB|--offload nvme), and then (.*?) fits", message)
    assert [change.split()[0] for change, _ in ways] == ["--memory", "--offload"]
    for number, way in enumerate(map(" ".join, ways)):
        out = tmp_path / f"run{number}"
        subprocess.run([*train_command(out, **job), *way.split()], check=True)
        budget = re.search(r"--memory (\d+)MiB", f"{way} --memory 240MiB")[1]
        assert peak(read_metrics(out)) <= int(budget) * MIB


@on_a_cpu
def test_the_least_budget_is_named_even_if_its_estimate_is_hopeless(tmp_path):
    config = tiny_config(
        "t5", vocab_size=50021, d_model=128, d_kv=32, d_ff=6001, num_heads=4, num_layers=2
    )
    job = {"model": write_config(tmp_path, config), "batch": 4, "seq": 260, "memory": "10MiB"}
    result = plait("plan", **job, dp=2, zero=2, tile=2, recompute="none")
    assert "raise the budget to --memory" in result.stdout + result.stderr


def test_a_run_resumes_after_its_shared_offload_folder_is_deleted(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 5, "save_every": 2}
    expected = train(tmp_path / "plain", **job)

    folder = tmp_path / "disk"
    lean = {"dp": 2, "zero": 2, "tile": 3, "offload": "nvme", "offload_dir": folder}
    metrics = train(tmp_path / "run", **job | lean, offload_depth="activations")
    assert_same_steps(metrics, expected)
    assert all(row["offload_seconds"] > 0 for row in metrics)
    assert list(folder.iterdir()) == []

    shutil.rmtree(folder)
    assert_same_steps(train(rewind(tmp_path / "run", 2, tmp_path / "a"), **job | lean), expected)
    assert_same_steps(train(rewind(tmp_path / "run", 2, tmp_path / "b"), **job), expected)


def test_bf16_moments_resume_exactly_and_make_another_job(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 6, "save_every": 3}
    rounded = train(tmp_path / "run", **job, moments="bf16")
    exact = train(tmp_path / "plain", **job)
    assert rounded[-1]["loss"] != exact[-1]["loss"]
    assert_same_steps(rounded, exact)

    resumed = train(rewind(tmp_path / "run", 3, tmp_path / "resumed"), **job, moments="bf16")
    assert_same_steps(resumed, rounded, loss=0 if DEVICE == "cpu" else 1e-4)
    assert "--moments was bf16" in refusal(tmp_path / "run", **job)


@on_a_cpu
def test_offload_to_the_host_says_that_it_saves_nothing_on_a_cpu(tmp_path):
    result = try_train(tmp_path / "run", **tiny_job(tmp_path), offload="cpu")
    assert "saves nothing" in result.stderr
    assert read_metrics(tmp_path / "run")[0]["offload_seconds"] > 0


@on_a_cpu
def test_a_pipeline_keeps_zeros_gathers_where_memory_allows(tmp_path):
    job = wordy_job(tmp_path) | {"dp": 2, "pp": 2, "zero": 3, "no_save": True, "steps": 1}
    job |= {"transport": "threads", "tile": 4, "micro_batch": 1, "recompute": "none"}

    def gathers(name, **settings):
        result = try_train(tmp_path / name, **job | settings)
        assert result.returncode == 0, result.stderr
        forecast = forecast_bytes(result.stderr) / MIB
        return (tmp_path / name / "trace.json").read_text().count("all_gather F"), forecast

    for_micro_batches, forecast = gathers("roomy")
    assert for_micro_batches == 0
    assert gathers("tight", memory=f"{forecast - 10}MiB")[0] > 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory": "22"}, "with its unit"),
        ({"memory": "lots"}, "such as 22GiB"),
        ({"offload_dir": "disk"}, "add --offload nvme"),
        ({"offload_depth": "weights"}, "add --offload cpu or nvme"),
        ({"offload": "nvme", "offload_dir": "/dev/null/disk"}, "choose another --offload-dir"),
        ({"moments": "bf16", "optimizer": "sgd"}, "SGD has none"),
        ({"gather": "micro-batch", "zero": 1}, "add --zero 2 or 3"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(tmp_path, settings, words):
    assert words in refusal(tmp_path / "run", **tiny_job(tmp_path) | settings)


def test_offload_checks_the_disk_first(tmp_path):
    job = tiny_job(tmp_path, n_embd=2**16, n_head=4, n_layer=12)
    settings = {
        "offload": "nvme",
        "offload_depth": "activations",
        "tile": 128,
        "recompute": "none",
        "micro_batch": 4,
    }
    assert "TiB of disk space" in refusal(tmp_path / "run", **job | settings, no_save=True)
