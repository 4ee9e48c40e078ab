"""How the machine is measured: by `plait doctor`, and before a first run."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import tomllib

from harness import (
    DEVICE,
    PROCESSES,
    flags,
    has_mpi,
    mpirun,
    on_a_cpu,
    output_of,
    plans,
    train,
    try_train,
)
from runs import tiny_job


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


def test_the_doctor_checks_and_saves_a_cluster_that_plans(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    transport = PROCESSES["transport"] if DEVICE == "cuda" or has_mpi() else "threads"
    report = output_of("doctor", device=DEVICE, devices=2, transport=transport, cwd=tmp_path)
    assert report.count("agree with the reference") == 2
    assert "a pattern passed" in report

    file = Path(re.search(r"saved +(.*)", report)[1])
    (node,) = tomllib.loads(file.read_text())["nodes"]
    assert node["link"]["gb_s"] > 0.01
    assert node["devices"][0]["fp32_tflops"] > 1e-3
    assert len(plans(model="gpt2", cluster=file)[0]["peak_bytes"]) == 2


@on_a_cpu
def test_the_doctor_refuses_hosts_with_different_numbers_of_ranks():
    alone = ["env", "OMPI_COMM_WORLD_LOCAL_SIZE=1", "OMPI_COMM_WORLD_LOCAL_RANK=0"]
    command = [*mpirun(1), "plait", "doctor", ":", "-n", "1", *alone, "plait", "doctor"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert "these have 2 and 1 ranks" in result.stderr


@on_a_cpu
def test_each_disk_has_a_rate_of_its_own(tmp_path, monkeypatch):
    if os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs two file systems")
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    for folder in (tmp_path / "a", tmp_path / "b", "/dev/shm"):
        plans(model="distilgpt2", device="cpu", offload="nvme", offload_dir=folder)
    assert len(list((tmp_path / "machines").iterdir())) == 2
