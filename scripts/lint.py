"""Format, lint and type checks."""

from __future__ import annotations

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_tree import BuildTree
from common import ROOT, all_succeed, job_count, say
from precompiled import precompile

CPP_FOLDERS = [ROOT / "src", ROOT / "tests", ROOT / "bench", ROOT / "examples"]


def overlaps(path: Path, chosen: list[Path]) -> bool:
    return any(path.is_relative_to(other) or other.is_relative_to(path) for other in chosen)


def cpp_files(chosen: list[Path]) -> list[Path]:
    files = [file for folder in CPP_FOLDERS for file in sorted(folder.rglob("*"))]
    return [
        file for file in files if file.suffix in (".h", ".cpp", ".cu") and overlaps(file, chosen)
    ]


def tidy(files: list[Path], cpu: BuildTree, cuda: BuildTree | None) -> bool:
    """Checks each file once: with the CPU build's command, unless only CUDA's compiles it."""
    cpu_sources = cpu.sources()
    if cuda:
        folders = dict.fromkeys(cuda.sources() - cpu_sources, cuda.folder)
    else:
        folders = {}
        if others := [str(file.relative_to(ROOT)) for file in files if file not in cpu_sources]:
            say(f"clang-tidy leaves out {', '.join(others)} until `./run cuda` has run")
        files = [file for file in files if file in cpu_sources]

    headers = precompile(files, cpu)

    def check(file: Path) -> bool:
        command = ["clang-tidy", "--quiet", "-p", folders.get(file, cpu.folder), file]
        command += headers.get(file, [])
        result = subprocess.run(command, env=cpu.variables, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="", flush=True)
        return result.returncode == 0

    say(f"clang-tidy is checking {len(files)} files")
    with ThreadPoolExecutor(job_count()) as pool:
        failures = list(pool.map(check, files)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings", flush=True)
    return failures == 0


def lint(chosen: list[Path], cpu: BuildTree, cuda: BuildTree | None) -> bool:
    """Runs every check on the chosen files and folders, the quick ones first."""
    files = cpp_files(chosen)
    commands: list[list[str | Path]] = []
    if files:
        commands.append(["clang-format", "--dry-run", "--Werror", *files])
    if python := [path for path in chosen if path not in files]:
        commands += [["ruff", "check", *python], ["ruff", "format", "--check", *python]]
    if overlaps(ROOT / "python", chosen):
        commands.append(["mypy"])

    passed = all_succeed(commands, cpu.variables)
    return tidy([file for file in files if file.suffix == ".cpp"], cpu, cuda) and passed
