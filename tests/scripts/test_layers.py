"""The check that keeps the folders of src/ in order."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "cmake/CheckLayers.cmake"


@pytest.mark.parametrize(
    ("file", "include", "allowed"),
    [
        ("io/a.h", '"base/b.h"', True),
        ("kernels/cuda/a.cpp", "<ATen/ops/mm.h>", True),
        ("base/a.h", '"io/b.h"', False),
        ("io/deep/a.cpp", '"../../kernels/b.h"', False),
        ("io/a.cpp", "<ATen/ops/mm.h>", False),
        ("base/a.cpp", "<mpi.h>", False),
        ("base/a.cpp", "<cuda_runtime.h>", False),
    ],
)
def test_includes(tmp_path, file, include, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include <vector>\n#include {include}\n")

    command = ["cmake", f"-DSOURCE_DIR={tmp_path}", "-DFOLDERS=base;io;kernels", "-P", SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode == 0) == allowed
    assert (include in result.stderr) != allowed
