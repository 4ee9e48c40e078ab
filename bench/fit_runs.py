"""Fits the simulator's constants to published runs, and cross-validates the fit.

It writes frameworks.json, and prints the constants of GPUs and links, which belong in
src/plan/tuning.cpp and src/plan/catalogue.cpp. A constant is for all GPUs, or for one kind of chip,
link or framework; none is for a run.
"""

from __future__ import annotations

import argparse
import functools
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from frameworks import FITTED_FILE, USUAL
from published_runs import Run, Simulator, read_runs

Key = tuple[str, str]  # whose constant, and which

# As the catalogue groups them. The first name that is part of a GPU's applies.
CHIPS = {"A100": "a100", "500W": "h100_500w", "H100": "h100", "L40S": "l40s", "PRO": "pro_6000"}
CHIPS |= {"TITAN": "turing", "V100": "turing", "RTX": "geforce"}

# What benchmarks of single kernels and collectives suggest, and by what factor that may be off.
PRIORS = {
    "matmul_share": (0.8, 1.2),
    "attention_share": (0.5, 1.4),
    "attention_keys": (300, 2),
    "idle_outputs": (5e5, 2),
    "exposure": (0.4, 2),
    "interference": (0.15, 1.25),
    "link_share": (0.6, 1.7),
    "network_share": (0.6, 1.7),
    "network_latency": (5e-6, 2),
} | {name: (value, 1.7) for name, value in USUAL.items()}

PRIORS |= {"message_seconds": (1e-3, 4), "step_seconds": (5e-3, 3), "collective_share": (0.7, 2)}

OWN_PRIORS = {
    ("pcie-no-p2p", "link_share"): (0.25, 1.7),  # each byte crosses twice, through the host
    ("deepspeed", "latency_share"): (1, 3),  # it sends each tensor by itself
    # An H100 with less power, whose few runs cannot tell its matmuls from its attention.
    ("h100_500w", "matmul_share"): (0.62, 1.05),
    ("h100_500w", "attention_share"): (0.3, 1.1),
}

# GeForce cards clock above their datasheets.
LIMITS = {"matmul_share": 1.1, "link_share": 0.8, "network_share": 0.9, "collective_share": 1}

NOISE = 0.05  # of a run's log time; errors beyond it count linearly, as outliers should
NUDGE = 0.03
FOLDS = 10


def keys_of(run: Run) -> list[Key]:
    gpu = run.word("gpu")
    chip = next((chip for name, chip in CHIPS.items() if name in gpu), gpu)
    usual = {"geforce": "pcie-no-p2p", "l40s": "pcie", "pro_6000": "pcie"}
    link = run.link or usual.get(chip, "nvlink")

    shared = ["attention_keys", "idle_outputs", "exposure", "interference"]
    return (
        [("gpu", name) for name in shared]
        + [(chip, "matmul_share"), (chip, "attention_share"), (link, "link_share")]
        + [("infiniband", "network_share"), ("infiniband", "network_latency")]
        + [(run.framework.name, name) for name in run.framework.fitted.split()]
    )


class Fit:
    """Robust least squares on log times, over the logs of the constants."""

    def __init__(self, runs: list[Run], simulator: Simulator) -> None:
        self.runs = runs
        self.simulator = simulator
        self.keys = sorted({key for run in runs for key in keys_of(run)})
        self.columns = [[self.keys.index(key) for key in keys_of(run)] for run in runs]
        priors = [OWN_PRIORS.get(key, PRIORS[key[1]]) for key in self.keys]
        self.prior, self.spread = np.log(priors).T
        self.limit = np.log([LIMITS.get(name, np.inf) for _, name in self.keys])
        self.error_of = functools.cache(self.error_of)

    def error_of(self, row: int, logs: tuple[float, ...]) -> float:
        run = self.runs[row]
        values = {name: np.exp(log) for (_, name), log in zip(keys_of(run), logs, strict=True)}
        numbers = {name: values.pop(name, usual) for name, usual in USUAL.items()}
        seconds = self.simulator.ask(run.question(numbers, values))["seconds"]
        return np.log(seconds / run.measured("step_seconds"))

    def errors(self, point: np.ndarray) -> np.ndarray:
        return np.array([self.error_of(i, tuple(point[own])) for i, own in enumerate(self.columns)])

    def slopes(self, point: np.ndarray) -> np.ndarray:
        nudged = [self.errors(point + NUDGE * unit) for unit in np.eye(len(point))]
        return (np.array(nudged) - self.errors(point)).T / NUDGE

    def improve(self, point: np.ndarray, slopes: np.ndarray, used: np.ndarray) -> np.ndarray:
        """The best point for the `used` runs if errors were linear, or a step towards it."""
        errors, step = self.errors(point), np.zeros_like(point)
        stiffness = np.zeros_like(point)
        for _ in range(20):
            stiffness[point + step > self.limit] = 1e6
            weights = used / (NOISE * np.maximum(np.abs(errors + slopes @ step), NOISE))
            curvature = slopes.T @ (weights[:, None] * slopes) + np.diag(
                self.spread**-2 + stiffness
            )
            pull = slopes.T @ (weights * errors) + (point - self.prior) / self.spread**2
            pull += stiffness * np.where(stiffness > 0, point - self.limit, 0)
            step = -np.linalg.solve(curvature, pull)
        return point + np.clip(step, -0.7, 0.7)

    def solve(self, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        point, everything = self.prior, np.ones(len(self.runs))
        for _ in range(rounds):
            slopes = self.slopes(point)
            for _ in range(2):
                point = self.improve(point, slopes, everything)
        return point, slopes

    def held_out(self, groups: np.ndarray, point: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Each run's error when its group is left out. The slopes of the whole fit are reused."""
        errors = np.zeros(len(self.runs))
        for group in np.unique(groups):
            refitted = point
            for _ in range(4):
                refitted = self.improve(refitted, slopes, groups != group)
            errors[groups == group] = self.errors(refitted)[groups == group]
        return errors


def save(fit: Fit, point: np.ndarray, slopes: np.ndarray) -> None:
    frameworks = defaultdict(dict)
    for (owner, name), log, column in zip(fit.keys, point, slopes.T, strict=True):
        if np.abs(column).max() < 0.005:
            continue  # no run tells anything of it
        if name in USUAL:
            frameworks[owner][name] = float(f"{np.exp(log):.3g}")
        else:
            print(f"{owner} {name} = {np.exp(log):.3g}")
    FITTED_FILE.write_text(json.dumps(frameworks, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, metavar="RUNS.csv")
    parser.add_argument("--rounds", type=int, default=4, help="how often to find the slopes")
    arguments = parser.parse_args()
    runs = [run for run in read_runs(arguments.runs) if run.measured("step_seconds")]
    sources = np.array([run.word("source") for run in runs])

    with Simulator(keep_programs=True) as simulator:
        fit = Fit(runs, simulator)
        point, slopes = fit.solve(arguments.rounds)
        save(fit, point, slopes)
        columns = {
            "fitted": fit.errors(point),
            f"{FOLDS}-fold": fit.held_out(np.arange(len(runs)) % FOLDS, point, slopes),
            "source left out": fit.held_out(sources, point, slopes),
        }

    print(f"\n| source | runs | {' | '.join(columns)} |")
    for source in [*dict.fromkeys(sources), "all"]:
        chosen = (sources == source) | (source == "all")
        means = [f"{np.abs(np.expm1(errors[chosen])).mean():.1%}" for errors in columns.values()]
        print(f"| {source} | {chosen.sum()} | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
