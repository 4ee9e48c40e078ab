"""`plait plan`, `plait doctor`, and the plan that `plait train` makes for itself."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import tomllib

from harness import (
    DEVICE,
    assert_same_steps,
    flags,
    mpirun,
    read_metrics,
    refusal,
    train,
    try_train,
)
from runs import tiny_job

on_a_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="describes CPU ranks")


def plait(*words, **options):
    return subprocess.run(
        ["plait", *map(str, words)], capture_output=True, text=True, check=False, **options
    )


def plans(**settings):
    result = plait("plan", "--json", *flags(**settings))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["plans"]


def value_of(plan, flag):
    return plan["flags"][plan["flags"].index(flag) + 1]


def resolved(out):
    return tomllib.loads((out / "job.toml").read_text())


def cpu_cluster(path, *rates):
    devices = "".join(
        f'[[nodes.devices]]\nmodel = "cpu {rate}"\nkind = "cpu"\nmemory_gib = 8\n'
        f"memory_gb_s = {rate * 100}\nfp32_tflops = {rate}\n"
        for rate in rates
    )
    path.write_text(f"version = 1\n[[nodes]]\n{devices}")
    return path


def test_a_well_known_model_is_planned_without_python_or_a_download(monkeypatch):
    monkeypatch.setenv("PLAIT_PYTHON", "/nonexistent")
    found = plans(model="llama-2-7b", cluster=["1xA100-80GB", "8xH100"], batch=64, seq=2048)
    assert len(found[0]["peak_bytes"]) == 8
    assert all(plan["fits"] for plan in found)
    assert [plan["step_seconds"] for plan in found] == sorted(
        plan["step_seconds"] for plan in found
    )


def test_lora_on_a_7b_model_fits_one_24_gb_card_and_holds_the_weights_once():
    job = {"model": "llama-2-7b", "cluster": "1xRTX-4090", "offload": "none"}
    best = plans(**job, lora_rank=16)[0]
    assert best["fits"]
    assert 2 * 6.7e9 < best["peak_bytes"][0] < 24 * 2**30
    assert not plans(**job)[0]["fits"]


@pytest.mark.parametrize(
    ("fixed", "degree"),
    [({"zero": 3}, "--dp"), ({"sequence_parallel": True}, "--tp"), ({"schedule": "gpipe"}, "--pp")],
)
def test_a_fixed_flag_gets_a_layout_on_which_it_acts(fixed, degree):
    for plan in plans(model="gpt2", cluster="4xA100", batch=32, **fixed):
        assert int(value_of(plan, degree)) > 1


@on_a_cpu
def test_each_plan_runs_as_its_flags_say_with_the_result_of_one_device(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 3, "seq": 32}
    expected = train(tmp_path / "one", **job)
    found = plans(**job, devices=2, transport="threads", threads=1)
    assert len(found) > 2

    for number, plan in enumerate(found[:3]):
        out = tmp_path / str(number)
        result = plait("train", *flags(**job, out=out, transport="threads"), *plan["flags"])
        assert_same_steps(read_metrics(out), expected)
        assert resolved(out)["dp"] == int(value_of(plan, "--dp"))
        forecast = int(re.search(r"memory +(\d+) MiB", result.stderr)[1])
        assert plan["peak_bytes"][0] / 2**20 == pytest.approx(forecast, rel=0.01)


def test_the_printed_command_keeps_the_folder_for_offload(tmp_path):
    job = tiny_job(tmp_path) | {"offload": "nvme", "offload_dir": tmp_path / "fast"}
    command = re.search(r"plait train .*", plait("plan", *flags(**job)).stdout)[0]
    assert f"--offload-dir {tmp_path / 'fast'}" in command


@on_a_cpu
def test_the_printed_command_trains_and_the_report_keeps_names_as_text(tmp_path):
    job = tiny_job(tmp_path / "<b>a & b") | {"steps": 2}
    table = plait("plan", *flags(**job, devices=2, report=tmp_path / "plan.html")).stdout
    command = shlex.split(re.search(r"plait train .*", table)[0])
    result = plait(*command[1:], cwd=tmp_path)
    assert re.search(r"^plan +\S", result.stderr, re.MULTILINE)
    assert re.search(
        r"a step took .* \(forecast .*\), and a rank held .* \(forecast", result.stderr
    )

    for page in (tmp_path / "plan.html", tmp_path / "run/report.html"):
        assert "&lt;b&gt;a &amp; b" in page.read_text()
        assert "<b>a" not in page.read_text()


@on_a_cpu
def test_a_slower_replica_gets_fewer_rows(tmp_path):
    job = tiny_job(tmp_path, rows=21) | {"batch": 8, "steps": 4, "seq": 32}
    cluster = cpu_cluster(tmp_path / "cluster.toml", 0.003, 0.001)
    metrics = train(tmp_path / "run", **job, dp=2, cluster=cluster)
    assert resolved(tmp_path / "run")["replica-rows"] == [6, 2]
    assert_same_steps(metrics, train(tmp_path / "one", **job))


@on_a_cpu
def test_unequal_shares_give_the_result_of_one_device_and_resume_in_equal_ones(tmp_path):
    job = tiny_job(tmp_path, n_embd=24, n_head=4) | {"steps": 4, "lr_schedule": "constant"}
    expected = train(tmp_path / "one", **job)
    cluster = cpu_cluster(tmp_path / "cluster.toml", 0.003, 0.001, 0.003, 0.001)
    layout = {"dp": 2, "tp": 2, "transport": "threads"}
    train(tmp_path / "run", **job | {"steps": 2}, **layout, cluster=cluster, zero_shares=[1, 3])
    chosen = resolved(tmp_path / "run")
    assert (chosen["tp-shares"], chosen["zero-shares"]) == ([3, 1], [1, 3])
    assert chosen["zero"] > 0
    assert_same_steps(train(tmp_path / "run", **job, **layout), expected)

    assert "give one for each" in refusal(tmp_path / "no", **job, **layout, tp_shares=[1, 2, 3])
    assert "add --zero" in refusal(tmp_path / "no", **job, **layout, zero=0, zero_shares=[1, 2])


def test_a_searched_or_given_order_gives_the_same_result(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 2, "micro_batch": 2, "pp": 2}
    expected = train(tmp_path / "plain", **job, schedule="gpipe")
    assert_same_steps(train(tmp_path / "auto", **job, schedule="auto"), expected)
    assert len(resolved(tmp_path / "auto")["order"]) == 2

    interleaved = train(tmp_path / "two", **job, schedule="auto", virtual_stages=2)
    assert_same_steps(interleaved, expected)
    assert "W0.1" in resolved(tmp_path / "two")["order"][0]

    order = ["F1 F0 B1 B0 W0 W1", "F1 B1 F0 B0 W1 W0"]
    assert_same_steps(train(tmp_path / "given", **job, order=order), expected)
    assert "line 2 of --order" in refusal(tmp_path / "run", **job, order=[order[0], "F0 B0"])
    assert "--order, line 2: expected" in refusal(tmp_path / "run", **job, order=["F0", "F0 X0"])
    assert "cannot finish" in refusal(tmp_path / "run", **job, order=["F0 B0 F1 B1", "F1 F0 B0 B1"])


def test_a_runs_job_file_forgets_only_what_the_planner_chose(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 2, "recompute": "full"}
    train(tmp_path / "run", **job, devices=3)
    assert {"dp", "tp", "zero"} <= set(resolved(tmp_path / "run")["planned"])

    assert plait("train", tmp_path / "run/job.toml", "--steps", 3, "--devices", 1).returncode == 0
    now = resolved(tmp_path / "run")
    assert (now["dp"], now["tp"], now["pp"], now["recompute"]) == (1, 1, 1, "full")


def test_a_model_too_large_for_the_machine_is_refused_with_a_way_out(tmp_path):
    job = tiny_job(tmp_path, n_embd=2**14, n_head=4, n_layer=60)
    assert "no plan fits" in refusal(tmp_path / "run", **job)


def test_a_first_run_measures_the_machine_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    job = tiny_job(tmp_path) | {"steps": 1}
    train(tmp_path / "first", **job)
    (description,) = (tmp_path / "cache/machines").iterdir()
    written = description.stat().st_mtime_ns
    train(tmp_path / "second", **job)
    assert description.stat().st_mtime_ns == written

    description.write_text("damaged")
    assert "warning" not in try_train(tmp_path / "third", **job).stderr
    assert "fp32_tflops" in description.read_text()


@on_a_cpu
def test_only_a_measurement_under_load_is_taken_again_later(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    plan = [*one_core, "plait", "plan", "--model", "distilgpt2"]
    with subprocess.Popen([*one_core, "sh", "-c", "while :; do :; done"]) as hog:
        try:
            subprocess.run(plan, check=True, capture_output=True)
        finally:
            hog.kill()
    (description,) = (tmp_path / "machines").iterdir()
    note, rates = description.read_text().split("\n", 1)
    assert "other programs" in note

    for text, is_kept in [(f"{note}\n{rates}", False), (rates, True)]:
        description.write_text(text)
        os.utime(description, (1e9, 1e9))
        subprocess.run(plan, check=True, capture_output=True)
        assert (description.stat().st_mtime == 1e9) == is_kept


@on_a_cpu
def test_ranks_under_mpirun_plan_with_the_rates_of_a_doctor_under_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    job = tiny_job(tmp_path) | {"steps": 1}

    def under_mpirun(*words):
        command = [*mpirun(2), "plait", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "typical rates" in under_mpirun("train", *flags(**job, out=tmp_path / "before"))
    under_mpirun("doctor", "--quick")
    assert "typical rates" not in under_mpirun("train", *flags(**job, out=tmp_path / "after"))


def test_the_doctor_checks_and_saves_a_cluster_that_plans(tmp_path):
    transport = "mpi" if DEVICE == "cpu" else "threads"
    environment = os.environ | {"PLAIT_CACHE": str(tmp_path)}
    result = plait(
        "doctor",
        *flags(device=DEVICE, devices=2, transport=transport),
        env=environment,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agree with the reference") == 2
    assert "a pattern passed" in result.stdout

    file = Path(re.search(r"saved +(.*)", result.stdout)[1])
    (node,) = tomllib.loads(file.read_text())["nodes"]
    assert node["link"]["gb_s"] > 0.01
    assert node["devices"][0]["fp32_tflops"] > 1e-3
    assert len(plans(model="gpt2", cluster=file)[0]["peak_bytes"]) == 2
