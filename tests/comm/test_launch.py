"""Starts real ranks through probe/probe.cpp, and checks how their jobs end."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import DEVICE, PROCESSES, on_a_cpu
from live import PATIENCE, wait_until

PROBE = shutil.which("launch_probe")
POSTMARK = f" [host {os.uname().nodename}, step 7]"

pytestmark = pytest.mark.skipif(not PROBE, reason="launch_probe is not on PATH")
needs_mpi = pytest.mark.skipif(
    not (PROBE and Path(PROBE).with_name("libplait_loopback.so").exists()),
    reason="this build has no MPI",
)
needs_nccl = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU and PLAIT_TEST_DEVICE=cuda")
needs_processes = needs_mpi if DEVICE == "cpu" else needs_nccl
OF_PROCESSES = PROCESSES["transport"]
TRANSPORTS = ["threads", pytest.param(OF_PROCESSES, marks=needs_processes)]


def command(scenario, *words, device=None, transport=OF_PROCESSES, ranks=2, timeout=600):
    device = device or ("cpu" if transport == "mpi" else DEVICE)
    return [PROBE, device, transport, str(ranks), str(timeout), scenario, *words]


def run(words, **variables):
    result = subprocess.run(
        words,
        capture_output=True,
        check=False,
        text=True,
        timeout=PATIENCE,
        env=os.environ | variables,
    )
    return result.returncode, result.stdout, result.stderr


def mpirun(btl="self,sm"):
    """Like Plait's own mpirun, this one listens on loopback only."""
    library = Path(PROBE).with_name("libplait_loopback.so")
    flags = "--allow-run-as-root -n 3 --oversubscribe"
    if btl:
        flags += f" --mca pml ob1 --mca btl {btl} --mca btl_tcp_if_include lo"
    return ["env", f"LD_PRELOAD={library}", "mpirun", *flags.split()]


def under_mpirun(words, btl="self,sm"):
    return run([*mpirun(btl), *words])


def status_of(pid):
    """The process's state and parent, or None once it has ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return None if state == "Z" else (state, int(parent))
    return None


class Job:
    """Three ranks that sum until something ends them."""

    def __init__(self, words):
        self.launcher = subprocess.Popen(
            words,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # As at a terminal. A shell starts background commands, such as CI, with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        lines = sorted(self.launcher.stdout.readline() for _ in range(3))
        self.ranks = [int(line.split()[1]) for line in lines]
        parents = {status_of(self.ranks[0])[1]} - {os.getpid()}
        self.processes = {self.launcher.pid, *parents, *self.ranks}
        maps = Path(f"/proc/{self.ranks[0]}/maps").read_text()
        self.shared_memory = set(re.findall(r"/dev/shm/sm_segment\S+", maps))

    def end(self):
        _, errors = self.launcher.communicate(timeout=PATIENCE)
        wait_until(lambda: not any(map(status_of, self.processes)), "no process outlives it")
        assert not any(map(os.path.exists, self.shared_memory))
        return self.launcher.returncode, errors


@pytest.fixture
def start():
    jobs = []

    def start_job(scenario="loop", launcher=(), **options):
        jobs.append(Job([*launcher, *command(scenario, ranks=3, **options)]))
        return jobs[-1]

    yield start_job
    for job in jobs:
        for pid in filter(status_of, job.processes):
            os.kill(pid, signal.SIGKILL)


@needs_processes
@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_processes_pass_the_transport_cases(ranks):
    words = ["two words", "-n", "--np", "--help"]
    expected = f"{ranks} done" + "".join(f" [{word}]" for word in words) + "\n"
    assert run(command("cases", *words, ranks=ranks)) == (0, expected, "")


@needs_mpi
def test_mpi_passes_the_transport_cases_over_tcp_under_mpirun():
    assert under_mpirun(command("cases", transport="mpi", ranks=3), btl="self,tcp")[:2] == (
        0,
        "3 done\n",
    )


@needs_nccl
def test_nccl_ranks_share_gpus_only_if_asked():
    status, _, errors = run(command("sum", ranks=99), PLAIT_SHARE_GPUS="0")
    assert (status, "NCCL needs a GPU for each" in errors) == (2, True)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("scenario", "status", "cause"),
    [
        ("throw", 1, f"rank 1: the disk is full{POSTMARK}"),
        ("refuse", 2, "the data is empty"),
        ("refuse-all", 2, "the data is empty"),
    ],
)
def test_the_first_cause_is_printed_once(transport, scenario, status, cause):
    result = run(command(scenario, transport=transport, ranks=3))
    assert result == (status, "", f"plait: error: {cause}\n")


@needs_processes
def test_an_exception_on_a_librarys_thread_is_reported_without_its_stack():
    cause = f"plait: error: rank 1: NCCL has failed [host {os.uname().nodename}"
    status, _, errors = run(command("throw-aside"))
    assert (status, errors.count("\n"), errors.startswith(cause)) == (1, 1, True), errors


@needs_mpi
def test_bad_input_is_printed_once_under_mpirun():
    status, _, errors = under_mpirun(command("refuse-all", transport="mpi", ranks=3))
    assert (status, errors.count("plait: error: the data is empty")) == (2, 1)


@needs_processes
@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("exit", "rank 1 "),
        pytest.param("mismatch", "transfers do not match", marks=on_a_cpu),
        ("early", "before the launch"),
    ],
)
def test_other_failures_are_explained(scenario, cause):
    status, _, errors = run(command(scenario))
    assert status == 1
    assert errors.startswith("plait: error: ")
    assert cause in errors


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_stalled_rank_is_named(transport):
    status, _, errors = run(command("stall", transport=transport, timeout=2))
    assert (status, errors.count("\n")) == (1, 1)
    assert errors.startswith("plait: error: rank 1 has stalled")
    assert errors.endswith(POSTMARK + "\n")


def test_a_lone_rank_is_watched_too():
    status, _, errors = run(command("stall", transport="threads", ranks=1, timeout=1))
    assert (status, errors.startswith("plait: error: rank 0 has stalled")) == (1, True)


@needs_processes
def test_ranks_that_are_stopped_before_they_connect_end_the_job():
    status, _, errors = run(command("early-stop", timeout=2))
    assert (status, errors.count("\n")) == (1, 1)
    assert ") is stopped" in errors


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_busy_rank_is_not_blamed(transport):
    assert run(command("busy", transport=transport, timeout=1)) == (0, "2 done\n", "")


@needs_processes
@pytest.mark.parametrize(
    ("rank", "sent", "cause"),
    [
        (1, signal.SIGKILL, "rank 1 was killed by signal 9"),
        (0, signal.SIGSTOP, "rank 0 has been silent for about 2 s"),
        (2, signal.SIGSTOP, "rank 2 has been silent for about 2 s"),
    ],
)
def test_a_killed_or_stopped_rank_is_named(start, rank, sent, cause):
    job = start(timeout=2 if sent == signal.SIGSTOP else 600)
    os.kill(job.ranks[rank], sent)
    status, errors = job.end()
    assert (status, errors.count("\n")) == (1, 1), errors
    assert errors.startswith(f"plait: error: {cause}")
    assert errors.endswith(POSTMARK + "\n")


@needs_processes
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_no_rank_outlives_the_launcher(start, sent):
    job = start()
    os.kill(job.ranks[1], signal.SIGSTOP)  # this one cannot even notice
    (os.killpg if sent == signal.SIGINT else os.kill)(job.launcher.pid, sent)
    assert job.end() == (-sent, "")


@pytest.mark.parametrize(
    ("transport", "target", "sent"),
    [
        ("threads", "launcher", signal.SIGTERM),
        ("threads", "group", signal.SIGINT),
        pytest.param(OF_PROCESSES, "launcher", signal.SIGUSR1, marks=needs_processes),
        pytest.param(OF_PROCESSES, "group", signal.SIGINT, marks=needs_processes),
        pytest.param(OF_PROCESSES, "everything", signal.SIGTERM, marks=needs_processes),
        pytest.param(OF_PROCESSES, "rank", signal.SIGTERM, marks=needs_processes),
    ],
)
def test_a_signal_asks_the_ranks_to_stop(start, transport, target, sent):
    job = start("loop-until-asked", transport=transport)
    targets = {
        "launcher": [job.launcher.pid],
        "group": [-job.launcher.pid],
        "everything": job.processes,
        "rank": [job.ranks[1]],
    }
    for pid in targets[target]:
        os.kill(pid, sent)
    assert job.end() == (0, "")


@needs_mpi
def test_another_mpirun_passes_on_sigusr1(start):
    job = start("loop-until-asked", launcher=mpirun(), transport="mpi")
    job.launcher.send_signal(signal.SIGUSR1)
    assert job.end()[0] == 0


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_only_a_second_interrupt_ends_a_job_that_does_not_stop(start, transport):
    job = start("loop-regardless", transport=transport)
    os.killpg(job.launcher.pid, signal.SIGINT)
    time.sleep(2)  # mpirun would have killed its ranks after one
    assert all(map(status_of, job.processes))
    os.killpg(job.launcher.pid, signal.SIGINT)
    assert job.end() == (-signal.SIGINT, "")


@pytest.mark.parametrize(
    "is_outside", [pytest.param(False, marks=needs_processes), pytest.param(True, marks=needs_mpi)]
)
def test_a_job_on_one_host_listens_on_loopback_only(start, is_outside):
    # The ranks of an outside mpirun get neither the loopback library nor a choice of networks.
    outside = {"launcher": [*mpirun(btl=None), "-x", "LD_PRELOAD="], "transport": "mpi"}
    job = start(**outside) if is_outside else start()
    sockets = set()
    for pid in job.processes:
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                sockets.add(os.readlink(link))

    tables = [table for table in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    hosts = {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in sockets}
    job.launcher.terminate()
    job.end()
    ipv4, ipv6 = "0100007F", "00000000000000000000000001000000"
    assert {ipv4} <= hosts <= {ipv4, ipv6, f"0000000000000000FFFF0000{ipv4}"}


@needs_processes
def test_ranks_get_the_terminal():
    user, terminal = pty.openpty()
    with open(user), open(terminal, "w") as errors:
        output = subprocess.check_output(command("sum"), stderr=errors, timeout=PATIENCE)
    assert output == b"2 done on a tty\n"


TORCHRUN = {"RANK": "0", "WORLD_SIZE": "6", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
SRUN = {
    "SLURM_PROCID": "9",
    "SLURM_STEP_NUM_TASKS": "11",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "2",
    "SLURM_STEP_TASKS_PER_NODE": "4(x2),3",
}
MPIRUN = {
    "OMPI_COMM_WORLD_RANK": "0",
    "OMPI_COMM_WORLD_SIZE": "3",
    "OMPI_COMM_WORLD_LOCAL_RANK": "0",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "3",
}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "none"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, "none"),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, "none"),
        (SRUN, "9 of 11, 1 of 3 here"),
        (SRUN | MPIRUN, "0 of 3, 0 of 3 here"),
        (SRUN | TORCHRUN, "0 of 6, 0 of 2 here"),
    ],
)
def test_a_rank_takes_its_place_from_the_launcher(variables, place):
    assert run(command("place"), **variables) == (0, place + "\n", "")


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        ({"transport": "nccl"}, {}, "--transport nccl needs --device cuda"),
        (
            {"transport": "mpi", "device": "cuda"},
            {},
            "--transport mpi moves only host memory",
        ),
        ({"ranks": 0}, {}, "--devices is 0"),
        ({"timeout": 0}, {}, "--timeout is 0"),
        ({"ranks": 6}, TORCHRUN, "torchrun does not set up"),
        ({}, TORCHRUN | {"RANK": "first"}, 'RANK is "first"'),
        ({"ranks": 2}, MPIRUN, "the launcher started 3 ranks"),
        ({"ranks": 3}, MPIRUN, "--transport threads keeps all ranks in one process"),
    ],
)
def test_an_impossible_job_is_refused(options, variables, cause):
    options = {"device": "cpu", "transport": "threads"} | options
    status, _, errors = run(command("sum", **options), **variables)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors
