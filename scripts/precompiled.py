"""Precompiled library headers for clang-tidy, which would spend half its time on parsing them."""

from __future__ import annotations

import json
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from build_tree import BuildTree
from common import prepare

STANDARD = """algorithm array chrono cmath filesystem fstream functional iostream map memory mutex
    numeric optional ranges set span sstream string thread variant vector""".split()  # noqa: SIM905
TESTING = ["gtest/gtest.h", "gmock/gmock.h"]

# A precompiled header serves only the files that share these flags with it.
LANGUAGE_FLAG = re.compile(r"(?<= )(?:-std=|-O|-f|-m|-pthread)\S*")
LEAST_USERS = 6


def precompile(files: list[Path], tree: BuildTree) -> dict[Path, list[str]]:
    """The further arguments for each file that shares its flags with enough others."""
    groups = defaultdict(list)
    entries = json.loads((tree.folder / "compile_commands.json").read_text())
    builds = Counter(entry["file"] for entry in entries)  # clang-tidy follows each of a file's
    for entry in entries:
        if (file := Path(entry["file"])) in files and builds[entry["file"]] == 1:
            flags = tuple(LANGUAGE_FLAG.findall(entry["command"]))
            groups[flags, file.name.endswith("_test.cpp")].append(file)

    arguments = {}
    for number, ((flags, is_test), users) in enumerate(groups.items()):
        if len(users) < LEAST_USERS or "-fopenmp" in flags:
            continue
        header = tree.folder / f"lint-{number}.h"
        names = STANDARD + (TESTING if is_test else [])
        header.write_text("".join(f"#include <{name}>\n" for name in names))

        compiled = header.with_suffix(".pch")
        command = ["clang++-22", "--target=x86_64-conda-linux-gnu", *flags]
        command += ["-isystem", f"{tree.variables['CONDA_PREFIX']}/include"]
        command += ["-fpch-instantiate-templates", "-x", "c++-header", header, "-o", compiled]
        prepare("precompile headers", command, env=tree.variables, stdout=subprocess.DEVNULL)
        extra = ["--extra-arg=-include-pch", f"--extra-arg={compiled}"]
        arguments |= dict.fromkeys(users, extra)
    return arguments
