"""Several hosts on one machine, as network namespaces on a switch of their own.

They have no route to anything else, and share this machine's files. Making them takes root, and
`ip` and `tc` from iproute2.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Runs a command line on a host, as ssh would.
REMOTE_SHELL = """#!/bin/sh
host=$1
shift
export TMPDIR={folder}/$host
exec ip netns exec "{prefix}-$host" unshare --uts sh -c \\
  "hostname $host && mount --bind {folder}/hosts /etc/hosts || exit; $*"
"""


class HostsUnavailableError(Exception):
    """This machine or user cannot make network namespaces."""


def _run(*words: object) -> str:
    try:
        return subprocess.run([*map(str, words)], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or error
        raise HostsUnavailableError(f"`{' '.join(map(str, words))}` failed: {cause}") from error


class Hosts:
    """They are called node0, node1 and so on."""

    def __init__(self, count: int, folder: Path) -> None:
        self.names = [f"node{index}" for index in range(count)]
        self._folder = folder
        self._switch = f"{folder.name}-switch"
        self._made: list[str] = []

    def on(self, host: int, command: list[str]) -> list[str]:
        """`command`, to be run on that host."""
        return [str(self._folder / "rsh"), self.names[host], "exec " + shlex.join(command)]

    def mpirun(self, command: list[str], ranks_per_host: int = 1, deal: str = "slot") -> list[str]:
        """`command` as ranks on all hosts. With `deal="node"` the hosts get their ranks in turn."""
        slots = ",".join(f"{name}:{ranks_per_host}" for name in self.names)
        flags = f"""--allow-run-as-root --host {slots} --map-by {deal}:oversubscribe --bind-to none
            --prtemca plm_ssh_agent {self._folder}/rsh --prtemca plm_ssh_no_tree_spawn 1
            --leave-session-attached --mca pml ob1 --mca btl self,sm,tcp"""
        return self.on(0, ["mpirun", *flags.split(), *command])

    def limit(self, megabits: float) -> None:
        """Holds what each host sends to this many Mbit/s."""
        for name in self.names:
            bucket = f"tbf rate {megabits}mbit burst 128kb latency 100ms"
            _run("tc", "-n", self._space(name), *f"qdisc replace dev eth0 root {bucket}".split())

    def cut(self, host: int) -> None:
        """Takes a host off the switch. It gets no error: its packets just vanish."""
        self._ip(self._switch, f"link set {self.names[host]} nomaster")

    def bytes_sent(self, host: int) -> int:
        (link,) = json.loads(self._ip(self._space(self.names[host]), "-j -s link show eth0"))
        return int(link["stats64"]["tx"]["bytes"])

    def processes(self, host: int) -> list[int]:
        return _processes_in(self._space(self.names[host]))

    def _space(self, name: str) -> str:
        return f"{self._folder.name}-{name}"

    def _ip(self, space: str, words: str) -> str:
        return _run("ip", "-n", space, *words.split())

    def _add_space(self, space: str) -> None:
        _run("ip", "netns", "add", space)
        self._made.append(space)

    def _build(self) -> None:
        self._add_space(self._switch)
        self._ip(self._switch, "link add switch up type bridge")

        table = "127.0.0.1 localhost\n"
        for index, name in enumerate(self.names):
            space, address = self._space(name), f"10.77.0.{index + 1}"
            self._add_space(space)
            self._ip(self._switch, f"link add {name} type veth peer name eth0 netns {space}")
            self._ip(self._switch, f"link set {name} master switch up")
            self._ip(space, f"address add {address}/24 dev eth0")
            self._ip(space, "link set eth0 addrgenmode none")
            self._ip(space, "link set eth0 up")
            self._ip(space, "link set lo up")
            (self._folder / name).mkdir()
            table += f"{address} {name}\n"

        (self._folder / "hosts").write_text(table)
        shell = self._folder / "rsh"
        shell.write_text(REMOTE_SHELL.format(prefix=self._folder.name, folder=self._folder))
        shell.chmod(0o755)
        _run(*self.on(0, ["true"]))

    def _remove(self) -> None:
        for space in self._made:
            for process in _processes_in(space):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            _run("ip", "netns", "delete", space)


def _processes_in(space: str) -> list[int]:
    return [int(word) for word in _run("ip", "netns", "pids", space).split()]


@contextlib.contextmanager
def make_hosts(count: int, megabits: float | None = None) -> Iterator[Hosts]:
    """May raise HostsUnavailableError. What still runs on the hosts at the end is killed."""
    with tempfile.TemporaryDirectory(prefix="plait-") as folder:
        hosts = Hosts(count, Path(folder))
        try:
            hosts._build()
            if megabits:
                hosts.limit(megabits)
            yield hosts
        finally:
            hosts._remove()
