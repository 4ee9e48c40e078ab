"""`./run demo`: trains a language model on two ranks, on Plait's own docs and source."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT
from plait.errors import InputError
from plait.hub import download

MODEL = "distilbert/distilgpt2"
SEQ = 64

SMALL_MODEL = {
    "architectures": ["GPT2LMHeadModel"],
    "model_type": "gpt2",
    "vocab_size": 256,  # a token for each byte
    "bos_token_id": 0,
    "eos_token_id": 0,
    "n_positions": SEQ,
    "n_embd": 128,
    "n_layer": 4,
    "n_head": 4,
}


def own_text() -> bytes:
    patterns = ["*.md", "docs/*.md", "src/**/*.h", "src/**/*.cpp"]
    files = [file for pattern in patterns for file in sorted(ROOT.glob(pattern))]
    return b"\n".join(file.read_bytes() for file in files)


def fine_tuning_flags(folder: Path) -> str:
    print(f"Fetching {MODEL} (350 MB, unless it is in the Hub's cache).", flush=True)
    download(MODEL, revision=None, files=[], weights=True)

    (folder / "text.txt").write_bytes(own_text())
    return f"--model {MODEL} --data text.txt --batch 8 --steps 20 --lr 2e-4 --warmup 2"


def from_scratch_flags(folder: Path) -> str:
    (folder / "small").mkdir()
    (folder / "small/config.json").write_text(json.dumps(SMALL_MODEL, indent=2))

    text = own_text()
    rows = ({"input_ids": list(text[start : start + SEQ])} for start in range(0, len(text), SEQ))
    (folder / "bytes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = "--model small --from-scratch --data bytes.jsonl"
    return f"{flags} --batch 16 --steps 400 --lr 1e-3 --warmup 20 --dropout 0"


def device_flags() -> str:
    if os.environ.get("PLAIT_BACKEND") != "cuda":
        return "--devices 2"

    import torch  # only here, because it takes seconds

    # NCCL needs a GPU for each rank, but threads can share one.
    sharing = " --transport threads" if torch.cuda.device_count() == 1 else ""
    return f"--devices 2{sharing}"


def report(run: Path) -> None:
    rows = (run / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(row)["loss"] for row in rows]

    # Each step meets other text, so single steps are noisy.
    span = len(losses) // 4
    means = {step: statistics.mean(losses[step:][:span]) for step in range(0, len(losses), span)}
    print("\n  steps     mean loss")
    for step, loss in means.items():
        bar = "#" * round(40 * loss / max(means.values()))
        print(f"  {step + 1:3}-{step + span:<3}   {loss:5.2f}  {bar}")
    print(f"\nThe model is in {os.path.relpath(run / 'model')}; `from_pretrained` opens it.")


def main() -> None:
    # A new folder each time, or the second demo would find its run finished.
    folder = Path(tempfile.mkdtemp(prefix="demo-", dir=ROOT / "build"))
    try:
        flags = fine_tuning_flags(folder)
    except InputError:
        print(f"{MODEL} is out of reach (no network?), so a small model trains from scratch.")
        flags = from_scratch_flags(folder)

    command = f"plait train {flags} --seq {SEQ} {device_flags()} --out run"
    print(f"\n$ cd {os.path.relpath(folder)}\n$ {command}\n", flush=True)
    status = subprocess.run(shlex.split(command), cwd=folder).returncode
    if status != 0:
        sys.exit(f"The demo failed: plait's exit status was {status}.")
    report(folder / "run")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
