"""`./run`'s set-up, in a copy of the scripts, with stand-ins for micromamba and CMake."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

MICROMAMBA = """#!/bin/sh
while [ "$1" != --prefix ]; do shift; done
echo "$@" >> "$HOME/installs"
[ ! -e "$2" ] || exit 3
mkdir -p "$2/bin"
sleep 0.2
[ -z "$INTERRUPT" ] || exit 1
printf '#!/bin/sh\\ncat; echo "cmake $*"\\n' > "$2/bin/cmake"
chmod +x "$2/bin/cmake"
"""


class Checkout:
    def __init__(self, home):
        self.home = home
        self.root = home / "a checkout"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for name in ["run", "environment.yml"]:
            shutil.copy(ROOT / name, self.root)

        (home / "python3").symlink_to(sys.executable)
        (home / "micromamba").write_text(MICROMAMBA)
        (home / "micromamba").chmod(0o755)

    def start(self, *arguments, **variables):
        usual = {"HOME": self.home, "PATH": f"{self.home}:{os.defpath}", "PLAIT_BACKEND": "cpu"}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [self.root / "run", *arguments]
        return subprocess.Popen(command, cwd=self.home, env=usual | variables, text=True, **pipes)

    def run(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        output, errors = process.communicate("input\n")
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def installs(self):
        return (self.home / "installs").read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_exec_leaves_streams_folder_and_status_to_the_command(checkout):
    result = checkout.run("exec", "sh", "-c", "cat; pwd; exit 7")
    assert (result.returncode, result.stdout) == (7, f"input\n{checkout.home}\n")
    assert "--target plait" in result.stderr
    assert checkout.run("exec", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_concurrent_runs_install_once(checkout):
    processes = [checkout.start("exec", "true") for _ in range(3)]
    for process in processes:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert len(checkout.installs()) == 1


def test_an_interrupted_install_is_done_again(checkout):
    assert checkout.run("exec", "true", INTERRUPT="1").returncode == 1
    assert checkout.run("exec", "true").returncode == 0
    assert len(checkout.installs()) == 2


def test_a_new_package_brings_a_new_environment_and_configuration(checkout):
    checkout.run("exec", "true")
    assert "configuring" not in checkout.run("exec", "true").stderr

    with (checkout.root / "environment.yml").open("a") as file:
        file.write("  - zlib=1.3  # a comment\n")
    assert "configuring" in checkout.run("exec", "true").stderr
    first, second = checkout.installs()
    assert first.split()[1] != second.split()[1]
    assert second.endswith(" zlib=1.3")


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        (["tset"], {}, 2, "usage"),
        (["exec"], {}, 2, "usage"),
        (["exec", "no-such-program"], {}, 127, "cannot start no-such-program"),
        (["lint", "no-such-file"], {}, 2, "cannot lint no-such-file"),
        (["test"], {"PLAIT_BACKEND": "tpu"}, 1, "set it to cpu or cuda"),
        (["test"], {"PLAIT_PREFIX": "nowhere"}, 1, "not a conda environment"),
    ],
)
def test_mistakes_are_named(checkout, arguments, variables, status, message):
    result = checkout.run(*arguments, **variables)
    assert result.returncode == status
    assert message in result.stderr
