"""Runs libFuzzer on each reader, from the stored samples. PLAIT_FUZZ_RUNS sets for how long."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")
CHECKPOINT = FIXTURES / "checkpoints-v2/step-7"
RUNS = int(os.environ.get("PLAIT_FUZZ_RUNS", "3000"))

INDEX = {"weight_map": {"wte.weight": "weight.safetensors", "ln.bias": "exp_avg.safetensors"}}
SAMPLES = {
    "safetensors": [(CHECKPOINT / "weight.safetensors").read_bytes()],
    "index": [json.dumps(INDEX).encode()],
    "manifest": [path.read_bytes() for path in sorted(FIXTURES.glob("*/*/manifest.json"))],
    "tokens": [(FIXTURES / "v1.tokens").read_bytes()],
}


@pytest.mark.skipif(not shutil.which("fuzz_readers"), reason="the fuzzer needs Clang to build")
@pytest.mark.parametrize("reader", SAMPLES)
def test_a_reader_reads_or_refuses_any_file(reader, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for index, sample in enumerate(SAMPLES[reader]):
        (corpus / str(index)).write_bytes(sample)

    folder = shutil.copytree(CHECKPOINT, tmp_path / "checkpoint")
    result = subprocess.run(
        ["fuzz_readers", f"-runs={RUNS}", "-seed=1", "-timeout=120", corpus],
        env=os.environ | {"FUZZ_READER": reader, "FUZZ_FOLDER": str(folder)},
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-5000:]
    assert len(list(corpus.iterdir())) > 10, "the fuzzer has found no way into the reader"
