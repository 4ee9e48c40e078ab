"""Real mpirun jobs on hosts made from network namespaces."""

import json
import re
import shutil
import subprocess
import time

import pytest

from harness import assert_same_steps, has_mpi, read_metrics, train, train_command
from hosts import HostsUnavailableError, make_hosts
from live import PATIENCE, wait_until
from runs import tiny_job

PROBE = shutil.which("launch_probe")

pytestmark = pytest.mark.skipif(
    not (PROBE and shutil.which("mpirun")), reason="needs launch_probe and mpirun"
)


@pytest.fixture
def hosts():
    if not has_mpi():
        pytest.skip("this build has no MPI")
    try:
        with make_hosts(2) as made:
            yield made
    except HostsUnavailableError as error:
        pytest.skip(f"cannot make network namespaces here: {error}")


def probe(scenario, timeout=600):
    return [PROBE, "cpu", "mpi", "4", str(timeout), scenario]


def run(command):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def causes_in(errors):
    return re.findall(r"plait: error: (.*)", errors)


def test_two_hosts_train_as_one_device_does(hosts, tmp_path):
    job = tiny_job(tmp_path) | {"steps": 3, "optimizer": "sgd", "lr": 0.1, "device": "cpu"}
    expected = train(tmp_path / "one", **job, devices=1)

    out = tmp_path / "four"
    command = train_command(out, **job, transport="mpi", dp=2, tp=2)
    result = run(hosts.mpirun(command, ranks_per_host=2, deal="node"))
    assert result.returncode == 0, result.stderr
    assert_same_steps(read_metrics(out), expected)
    assert (out / "model/model.safetensors").exists()

    events = json.loads((out / "trace.json").read_text())["traceEvents"]
    totals = [event["args"] for event in events if event["name"] == "process_labels"]
    assert [total["labels"] for total in totals] == ["node0", "node0", "node1", "node1"]
    assert all(total["compute_seconds"] > 0 for total in totals)


def test_ranks_dealt_in_turn_are_regrouped_and_sum_within_hosts_first(hosts):
    result = run(hosts.mpirun(probe("hosts"), ranks_per_host=2, deal="node"))
    assert (result.returncode, result.stdout) == (0, "node0 node0 node1 node1\n4 done\n")

    # The probe sums 8 MB. Rank by rank, each host would send twice that.
    for host in (0, 1):
        assert 8e6 < hosts.bytes_sent(host) < 10e6


def test_a_failure_of_all_ranks_is_printed_once(hosts):
    result = run(hosts.mpirun(probe("throw-all"), ranks_per_host=2))
    assert result.returncode == 1
    (cause,) = causes_in(result.stderr)
    assert re.fullmatch(r"rank [01]: the disk is full \[host node0, step 7]", cause)


def test_a_cut_link_ends_the_job_on_both_sides(hosts, tmp_path):
    command = hosts.mpirun(probe("loop", timeout=4), ranks_per_host=2)
    errors = tmp_path / "errors"  # a pipe would stay open, as the remote shell outlives mpirun
    with errors.open("w") as file:
        job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True)
    ranks = {int(job.stdout.readline().split()[1]) for _ in range(4)}
    time.sleep(1)  # for a few pulses
    hosts.cut(1)

    assert job.wait(PATIENCE) == 1
    (cause,) = causes_in(errors.read_text())
    assert re.match(r"rank [23] has been silent for about 4 s: .* \[host node1, step 7]", cause)

    wait_until(lambda: ranks.isdisjoint(hosts.processes(0) + hosts.processes(1)), "no rank is left")
