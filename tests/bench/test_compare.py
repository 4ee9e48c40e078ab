"""The benchmark's arithmetic, and that `plait train` still takes its flags."""

import dataclasses
import functools
import math

import pytest


def workload(bench, **sizes):
    return bench("workload").Workload("cpu", "fp32", 2, 3, 8, pipeline_micro_batch=1, **sizes)


@pytest.mark.parametrize("strategy", ["single", "dp", "zero1", "tp", "pp", "zero"])
def test_plait_rows_run(bench, strategy):
    work = workload(bench, seq=9, layers=2, embed=12, heads=2, vocab=257)
    result = bench("rows").measure(strategy, "plait", work)
    assert result.loss == pytest.approx(math.log(257), abs=0.1)


@pytest.mark.parametrize("model", ["smollm2", "qwen"])
def test_other_models_run(bench, model):
    family = bench("workload").MODELS[model].sizes["family"]
    work = workload(bench, seq=9, layers=2, embed=16, heads=2, vocab=257, family=family)
    result = bench("rows").measure("dp", "plait", work.with_small_blocks())
    assert result.loss == pytest.approx(math.log(257), abs=0.1)


def test_jobs_give_both_engines_the_same_tokens(bench):
    jobs = bench("jobs")
    for listed in jobs.JOBS:
        job = dataclasses.replace(listed.shrunk(), steps=3)
        padded = [batch["input_ids"] for batch in jobs.padded_batches(job, "cpu")]
        rows = [row[row != 0].tolist() for batch in padded for row in batch]
        assert rows == [row["input_ids"] for row in job.rows()]
    assert jobs.plait_seconds(job, "cpu") > 0 < jobs.pytorch_seconds(job, "cpu", "eager")


# The published counts of parameters, less those of norms and biases.
@pytest.mark.parametrize(
    ("model", "weights"),
    [("smollm2", 134_515_008 - 61 * 576), ("qwen", 1_543_714_304 - 57 * 1536 - 28 * 2048)],
)
def test_flops_count_every_matrix(bench, model, weights):
    work = workload(bench, seq=256, **bench("workload").MODELS[model].sizes)
    attention = work.layers * 128 * 12 * work.embed
    assert work.step_flops() == 2048 * (6 * weights + attention)


def test_ratios_are_against_the_best_of_pytorch(bench):
    result = functools.partial(bench("workload").Result, loss=0, least_seconds=1)
    results = {
        ("single", "plait"): result(step_seconds=9, peak_bytes=2),
        ("dp", "trainer"): result(step_seconds=21, peak_bytes=1),
        ("dp", "plait"): result(step_seconds=10, peak_bytes=2),
        ("dp", "eager"): result(step_seconds=20, peak_bytes=3),
        ("dp", "compiled"): result(step_seconds=12, peak_bytes=5),
        ("tp", "plait"): result(step_seconds=16, peak_bytes=1),
        ("tp", "eager"): None,
    }
    ratios = bench("table").ratios(workload(bench, seq=256), results, 100e9, matmul_target=0.7)

    # GPT-2 has 123,532,032 weights in matrices, and attends to 128 tokens on average.
    step_flops = 2048 * (6 * 123_532_032 + 12 * 12 * 128 * 768)
    expected = [1.2, 1.5, 2.1, step_flops / 10 / 200e9, 1.8, 10 / 16]
    assert [ratio.value for ratio in ratios] == pytest.approx(expected)


def test_a_busy_moment_does_not_lower_the_matmul_rate(bench, monkeypatch):
    measured = iter([{"one": 190, "other": 206}, {"one": 166}, {"one": 400}])
    monkeypatch.setattr(bench("speed"), "matmul_rates", lambda work: next(measured))
    short, long = workload(bench, seq=256), workload(bench, seq=2048)
    narrow = dataclasses.replace(short, precision="bf16")

    rates = bench("speed").BestRates()
    for work in (short, long, narrow):
        rates.measure(work)
    assert (rates.of(long), rates.of(narrow)) == (206, 400)


def test_a_result_leaves_out_the_warm_up(bench):
    rows = [{"step_seconds": s, "peak_bytes": [1], "loss": 0} for s in (1, 90, 7, 4, 5)]
    result = bench("workload").summarize(rows)
    assert (result.step_seconds, result.least_seconds) == (5, 4)


def test_the_slow_link_table_tells_the_slower_host_from_the_mean(bench):
    rows = [{"island_seconds": seconds} for seconds in ([9, 9], [1, 3], [4, 2])]
    assert bench("slow_link").computing_shares("DiLoCo", rows, 5) == pytest.approx((0.7, 0.5))
