"""A tiny job, and ways to look into its folder and to disturb it."""

import json
import math
import re
import shutil
import struct
from array import array
from pathlib import Path

from harness import random_rows, tiny_config, write_config, write_rows

WEIGHTS = "model/model.safetensors"  # in a run's folder


def tiny_job(folder, rows=11, **config):
    """Settings for `harness.train`. An epoch has 3 steps, the last of them short."""
    return {
        "model": write_config(folder / "config", tiny_config(**({"n_layer": 2} | config))),
        "from_scratch": True,
        "data": write_rows(folder / "rows.jsonl", random_rows(rows)),
        "no_pack": True,
        "batch": 4,
        "lr": 3e-3,
    }


def checkpoints(out):
    """Everything in checkpoints/, hidden leftovers too."""
    return sorted(path.name for path in (out / "checkpoints").glob("*"))


def rewind(run, step, to):
    """Copies a run as if it had died soon after the checkpoint of `step`."""
    shutil.copytree(run, to, ignore=shutil.ignore_patterns("model"))
    for checkpoint in (to / "checkpoints").iterdir():
        if int(checkpoint.name.removeprefix("step-")) > step:
            shutil.rmtree(checkpoint)
    return to


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def results(metrics):
    """The metrics without those that differ between two runs of a job."""
    varies = ("_seconds", "peak_bytes")
    return [row | {key: None for key in row if key.endswith(varies)} for row in metrics]


def forecast_bytes(messages):
    """The memory of a rank, as a run announces it."""
    number, unit = re.search(r"memory +([\d.]+) ([MG])iB a rank", messages).groups()
    return float(number) * 2 ** (30 if unit == "G" else 20)


def _tensor_offsets(contents):
    (size,) = struct.unpack_from("<Q", contents)
    header = json.loads(contents[8 : 8 + size])
    header.pop("__metadata__", None)
    return {name: [8 + size + at for at in entry["data_offsets"]] for name, entry in header.items()}


def read_tensors(path):
    """The fp32 tensors of a safetensors file, flattened."""
    contents = path.read_bytes()
    return {name: array("f", contents[a:b]) for name, (a, b) in _tensor_offsets(contents).items()}


def edit_tensor(path, name, edit):
    """Replaces each fp32 element by `edit(index, value)`."""
    contents = bytearray(path.read_bytes())
    begin, end = _tensor_offsets(contents)[name]
    values = array("f", contents[begin:end])
    contents[begin:end] = array("f", (edit(*pair) for pair in enumerate(values))).tobytes()
    path.write_bytes(contents)


def flip_byte(path, offset, bits=1):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= bits
    path.write_bytes(contents)


def is_finite(checkpoint):
    tensors = (t for path in checkpoint.glob("*.safetensors") for t in read_tensors(path).values())
    return all(math.isfinite(value) for tensor in tensors for value in tensor)


def inject(patch, action, calls, path, at=1, rank=""):
    """Sets a fault for the commands that run while `patch` lasts. See train/faults."""
    patch.setenv("LD_PRELOAD", str(Path(shutil.which("plait")).with_name("libfaults.so")))
    fault = {"ACTION": action, "CALLS": calls, "PATH": path, "AT": at, "RANK": rank}
    for name, value in fault.items():
        patch.setenv(f"FAULT_{name}", str(value))
