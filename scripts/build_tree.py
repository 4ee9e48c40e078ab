"""A CMake build folder, together with the variables that its commands run under."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

from common import ROOT, all_succeed, job_count, locked, prepare, say
from environment import prepend


class BuildTree:
    def __init__(self, folder: Path, variables: dict[str, str], options: list[str]) -> None:
        self.folder = folder
        self.options = options
        self.variables = dict(variables)
        prepend(self.variables, "PATH", folder / "bin")
        prepend(self.variables, "PYTHONPATH", ROOT / "python")
        prepend(self.variables, "PYTHONPATH", folder / "python")

    def build(self, *targets: str) -> None:
        command = ["cmake", "--build", self.folder, "--parallel", str(job_count())]
        with locked(self.folder / "run.lock"):
            self._configure()
            prepare("build", [*command, "--target", *targets], env=self.variables)

    def test(self) -> bool:
        self.build("all")
        ctest = ["ctest", "--test-dir", self.folder, "--output-on-failure", "--no-tests=error"]
        pytest = ["python3", "-m", "pytest"]
        return all_succeed([[*ctest, "--parallel", str(job_count())], pytest], self.variables)

    def sources(self) -> set[Path]:
        """The files that this configuration compiles."""
        self.build("build.ninja")
        commands = json.loads((self.folder / "compile_commands.json").read_text())
        return {Path(command["file"]) for command in commands}

    def _configure(self) -> None:
        """Starts afresh when the options or the environment differ from the last run's."""
        command = ["cmake", "--fresh", "-G", "Ninja", "-S", str(ROOT), "-B", str(self.folder)]
        command += self.options
        settings = json.dumps([command, self.variables["CMAKE_PREFIX_PATH"]])
        stamp = self.folder / "run.settings"
        if stamp.exists() and stamp.read_text() == settings:
            return

        say(f"configuring {self.folder}")
        stamp.unlink(missing_ok=True)
        # LibTorch's package files warn of harmless things, so only a failure shows the output.
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        prepare("configure the build", command, env=self.variables, **output)
        stamp.write_text(settings)
