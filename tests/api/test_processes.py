"""A C++ program's processes under mpirun, which must not part ways unnoticed."""

import subprocess

import pytest

from harness import mpirun


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ("none", ["trained", "trained"]),
        ("throw", ["rank 1 at the engine's end", "the loader has failed"]),
        ("call", 2 * ["rank 1 at weights"]),
        ("batch", 2 * ["rank 1 at step 1 with the batch"]),
        ("rate", 2 * ["and the rate 0.2;"]),
    ],
)
def test_each_process_learns_that_one_has_strayed(slip, said):
    command = [*mpirun(2), "engine_probe", slip]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    for words, line in zip(said, sorted(result.stdout.splitlines()), strict=True):
        assert words in line
