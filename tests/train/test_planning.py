"""`plait plan`, and the plan that `plait train` makes for itself."""

import re
import shlex
import subprocess

import pytest
import tomllib

from harness import (
    DEVICE,
    assert_same_steps,
    flags,
    mpirun,
    on_a_cpu,
    plait,
    plans,
    read_metrics,
    refusal,
    train,
)
from runs import forecast_bytes, tiny_job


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
        assert plan["peak_bytes"][0] == pytest.approx(forecast_bytes(result.stderr), rel=0.01)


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
    # A GPU's search need not split so small a backward pass.
    assert ("W0.1" if DEVICE == "cpu" else "B0.1") in resolved(tmp_path / "two")["order"][0]

    order = ["F1 F0 B1 B0 W0 W1", "F1 B1 F0 B0 W1 W0"]
    assert_same_steps(train(tmp_path / "given", **job, order=order), expected)
    assert "line 2 of --order" in refusal(tmp_path / "run", **job, order=[order[0], "F0 B0"])
    assert "--order, line 2: expected" in refusal(tmp_path / "run", **job, order=["F0", "F0 X0"])
    assert "cannot finish" in refusal(tmp_path / "run", **job, order=["F0 B0 F1 B1", "F1 F0 B0 B1"])


def test_rows_for_fewer_replicas_than_devices_are_refused(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 1, "tp": 1, "cp": 1, "pp": 1, "replica_rows": [3, 1]}
    assert "needs 2 devices, but there are 4" in refusal(tmp_path / "run", **job, devices=4)


def test_a_plan_for_a_part_of_a_cluster_names_only_those_devices():
    table = plait("plan", model="gpt2", cluster="8xH100", dp=2, tp=1, cp=1, pp=1).stdout
    assert table.startswith("Plans for 2 of the devices of 8xH100 in bf16")
    assert "--devices 2 " in table.splitlines()[-1]


def test_the_command_for_several_nodes_has_a_launcher():
    command = plait("plan", model="gpt2", cluster="2x1xH100").stdout.splitlines()[-1]
    assert command.startswith("mpirun -n 2 --bind-to none -x MASTER_ADDR=FIRST_HOST plait train")
    assert "--device cuda" in command and "--cluster" not in command


@on_a_cpu
def test_the_command_for_unequal_devices_runs_the_plan_that_was_shown(tmp_path):
    job = tiny_job(tmp_path, rows=21) | {"batch": 8, "steps": 1, "seq": 32, "out": tmp_path / "run"}
    cluster = cpu_cluster(tmp_path / "cluster.toml", 0.003, 0.001)
    table = plait("plan", **job, dp=2, cluster=cluster).stdout
    plait(*shlex.split(table.splitlines()[-1])[1:])
    assert resolved(tmp_path / "run")["cluster"] == [str(cluster)]

    part = plait("plan", **job, dp=1, tp=1, cp=1, pp=1, cluster=cluster).stdout
    assert "--cluster" not in part.splitlines()[-1]
    even = plait("plan", **job, cluster=cpu_cluster(tmp_path / "even.toml", 0.003, 0.003)).stdout
    assert "--cluster" not in even.splitlines()[-1]


def test_layout_flags_that_gain_nothing_bring_a_warning(tmp_path):
    flags = {"zero": 3, "schedule": "gpipe", "sequence_parallel": True}
    planned = plait("plan", model="gpt2", cluster="H100", **flags).stderr
    assert re.findall(r"--(\S+) gains nothing with --(\w+) 1", planned) == [
        ("zero", "dp"),
        ("schedule", "pp"),
        ("sequence-parallel", "tp"),
    ]
    assert not plait("plan", model="gpt2", cluster="8xH100", **flags).stderr

    job = tiny_job(tmp_path) | {"out": tmp_path / "run", "steps": 1, "devices": 1}
    assert plait("train", **job, zero=1).stderr.count("gains nothing") == 1
    again = plait("train", tmp_path / "run/job.toml", steps=2, zero=0)
    assert again.returncode == 0 and "gains nothing" not in again.stderr
    for name, value in {"schedule": "auto", "servers": 1}.items():
        resolved = plait("train", **job | {"out": tmp_path / name, name: value})
        assert resolved.stderr.count("gains nothing") == 1


def test_two_links_for_one_place_bring_a_warning():
    assert "only the first" in plait("plan", model="gpt2", cluster="2xH100+pcie+nvlink").stderr
    assert not plait("plan", model="gpt2", cluster="2x2xH100+pcie+ethernet").stderr


def test_the_command_lacks_what_its_cluster_rules_out(tmp_path):
    def planned(nodes, **settings):
        core = 'model = "core", kind = "cpu", memory_gib = 4, memory_gb_s = 9, fp32_tflops = 0.1'
        node = f"[[nodes]]\ncount = {nodes}\ndevices = [{{{core}, count = {2 // nodes}}}]"
        (cluster := tmp_path / "cores.toml").write_text(f'network = {{kind = "ethernet"}}\n{node}')
        return plait("plan", model=model, seq=32, cluster=cluster, dp=2, **settings)

    model = tiny_job(tmp_path)["model"]
    result = planned(2, transport="threads", device="cuda", max_restarts=1)
    command = result.stdout.splitlines()[-1]
    assert "--device cpu" in command and not re.search("--transport|--max-restarts", command)
    assert "--max-restarts is left out" in result.stderr

    assert "--transport threads" in planned(1, transport="threads").stdout
    assert planned(1, transport="threads", json=True).stdout != planned(1, json=True).stdout


def test_a_job_file_is_planned_again_for_a_launchers_other_ranks(tmp_path):
    train(tmp_path / "run", **tiny_job(tmp_path), steps=1, device="cpu", transport="mpi")
    command = [*mpirun(2), "plait", "train", tmp_path / "run/job.toml", "--steps", "2"]
    subprocess.run(command, check=True)
    assert resolved(tmp_path / "run")["devices"] == 2


def test_a_missing_folder_is_not_planned_as_the_model_of_its_name():
    assert plait("plan", model="./absent/gpt2", cluster="H100").returncode == 2


def test_the_report_spares_a_job_file(tmp_path):
    (job := tmp_path / "job.toml").write_text("batch = 4")
    result = plait("plan", model="gpt2", cluster="H100", report=job)
    assert (result.returncode, job.read_text()) == (2, "batch = 4")


def test_the_report_goes_where_a_link_leads(tmp_path):
    for name, status in {"served.html": 0, "job.toml": 2}.items():
        (target := tmp_path / name).write_text("batch = 4")
        (link := tmp_path / f"to-{status}.html").symlink_to(target)
        assert plait("plan", model="gpt2", cluster="H100", report=link).returncode == status
        assert link.is_symlink() and ("<html" in target.read_text()) == (status == 0)


def test_a_runs_job_file_forgets_only_what_the_planner_chose(tmp_path):
    job = tiny_job(tmp_path) | {"steps": 2, "recompute": "full"}
    train(tmp_path / "run", **job, devices=3)
    assert {"dp", "tp", "zero"} <= {x.split("=")[0] for x in resolved(tmp_path / "run")["planned"]}

    file = tmp_path / "run/job.toml"
    file.write_text(file.read_text().replace('offload = "none"', 'offload = "cpu"'))
    assert plait("train", file, "--steps", 3, "--devices", 1).returncode == 0
    now = resolved(tmp_path / "run")
    assert (now["dp"], now["tp"], now["pp"], now["recompute"]) == (1, 1, 1, "full")
    assert now["offload"] == "cpu"


def test_a_model_too_large_for_the_machine_is_refused_with_a_way_out(tmp_path):
    job = tiny_job(tmp_path, n_embd=2**14, n_head=4, n_layer=60)
    assert "no plan fits" in refusal(tmp_path / "run", **job)
