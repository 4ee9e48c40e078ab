"""predict_runs.py on small tables of its own, and on the published runs where they are at hand."""

import csv
import io
import statistics
import subprocess
import sys
from pathlib import Path

from harness import public_data

ROOT = Path(__file__).parents[2]

RUN = {
    "id": "plain",
    "source": "ours",
    "framework": "megatron-lm",
    "family": "gpt",
    "layers": 4,
    "hidden": 6144,
    "heads": 64,
    "vocab": 51200,
    "seq": 2048,
    "gpu": "A100",
    "precision": "fp16",
    "attention": "plain",
    "dp": 1,
    "tp": 8,
    "sequence_parallel": 0,
    "recompute": "none",
    "micro_batch": 4,
    "global_batch": 4,
    "step_seconds": "",
}


def predict(folder, rows):
    with (folder / "runs.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
    command = [sys.executable, ROOT / "bench/predict_runs.py", folder / "runs.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.startswith("id,step_seconds,peak_memory_gib\n"), result.stderr
    return result, {row["id"]: row for row in csv.DictReader(io.StringIO(result.stdout))}


def column(forecasts, name):
    return {key: float(row[name]) for key, row in forecasts.items()}


def test_recomputation_trades_time_for_memory(tmp_path):
    rows = [
        RUN,
        {**RUN, "id": "selective", "recompute": "selective"},
        {**RUN, "id": "full", "recompute": "full"},
        {**RUN, "id": "split", "recompute": "selective", "sequence_parallel": 1},
    ]
    _, forecasts = predict(tmp_path, rows)
    seconds, memory = column(forecasts, "step_seconds"), column(forecasts, "peak_memory_gib")
    assert seconds["plain"] < seconds["selective"] < 1.1 * seconds["plain"]
    assert 1.2 * seconds["plain"] < seconds["full"] < 1.45 * seconds["plain"]
    assert seconds["split"] < seconds["selective"]
    assert memory["full"] < memory["selective"] < memory["plain"]


def test_measured_columns_change_no_forecast(tmp_path):
    result, forecasts = predict(tmp_path, [RUN, {**RUN, "id": "known", "step_seconds": 99}])
    assert forecasts["known"]["step_seconds"] == forecasts["plain"]["step_seconds"]
    assert "ours: 1 runs" in result.stderr


def test_assumptions_are_stated(tmp_path):
    result, forecasts = predict(tmp_path, [{**RUN, "framework": "homemade", "precision": "fp8"}])
    assert float(forecasts["plain"]["step_seconds"]) > 0
    assert "plain: the framework 'homemade' is taken as plain PyTorch" in result.stderr
    assert "plain: the precision 'fp8' is taken as bf16" in result.stderr


def test_a_faulty_row_is_named_and_spares_the_others(tmp_path):
    rows = [{**RUN, "id": "a", "gpu": "H900"}, {**RUN, "id": "b", "seq": "long"}, RUN]
    result, forecasts = predict(tmp_path, rows)
    assert result.returncode == 2
    assert "a: --cluster 1x8xH900: the catalogue has no GPU" in result.stderr
    assert "b: seq is 'long'" in result.stderr
    assert [bool(row["step_seconds"]) for row in forecasts.values()] == [False, False, True]


def test_the_constants_in_the_catalogue_still_fit_published_runs(tmp_path):
    with public_data("published-runs.csv").open() as file:
        rows = list(csv.DictReader(file))[::6]
    _, forecasts = predict(tmp_path, rows)
    seconds = column(forecasts, "step_seconds")
    errors = [abs(seconds[row["id"]] / float(row["step_seconds"]) - 1) for row in rows]
    assert statistics.mean(errors) < 0.1
