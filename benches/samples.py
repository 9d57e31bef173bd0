"""What the default settings reach within a budget of steps."""

import json
from collections.abc import Iterator
from statistics import median

from harness import ROOT, chain, figure, fitgrad, icu_sepsis, random_model, table, train

SEEDS = range(9)
TABLES = [
    ("--env FrozenLake-v1", 10_000),
    ("--env FrozenLake8x8-v1", 60_000),
    ("--env Taxi-v4", 60_000),
    ("--env CliffWalking-v1", 10_000),
    ("--env FrozenLake8x8-v1 --utility entropy --discount 0.95", 60_000),
    ("--env FrozenLake8x8-v1 --utility entropy --discount 0.95 --estimator variational", 5_000_000),
]


def tables() -> None:
    def row(name: str, options: str, seeds: range) -> list[str]:
        runs = [train(f"{options} --seed {seed}") for seed in seeds]
        values = sorted(run.result["exact"]["utility"] for run in runs)
        steps, optimum = median(run.result["steps"] for run in runs), runs[0].result["exact"]["optimum"]
        wall, memory = median(run.wall for run in runs), max(run.megabytes for run in runs)
        return [name, figure(steps), *(f"{x:.5g}" for x in (median(values), values[0], optimum)), figure(wall), figure(memory)]

    def rows() -> Iterator[list[str]]:
        for options, steps in TABLES:
            yield row(f"`{options.removeprefix('--env ')}`", f"{options} --steps {steps}", SEEDS)
        yield row("ICU-Sepsis, discount 1, one seed", f"--env {icu_sepsis()} --discount 1 --steps 1e7", range(1))
        yield row("50 random states, no end, rewards to ±5,000", f"--env {random_model(50, 5000)}", SEEDS)
        yield row("A chain of 100, its large reward behind a small one", f"--env {chain(100, 0)}", SEEDS)
        yield row("A chain of 30 that slips back 3 times in 10", f"--env {chain(30, 0.3)}", SEEDS)

    table(["Problem", "Steps", "Median", "Worst", "Optimum", "Seconds", "MB"], rows())


def utilities() -> None:
    def rows() -> Iterator[list[str]]:
        folder = ROOT / "tests/reference"
        for case in json.loads((folder / "expected.json").read_text())["optima"][5:]:
            options = f"--env FrozenLake8x8-v1 --discount 0.95 --steps 2e6 --utility {case['utility']}"
            options += "".join(
                f" --{key.replace('_', '-')} {folder / case[key]}"
                for key in ("coverage_features", "demonstrations")
                if key in case
            )
            options += f" --signals {','.join(case['signals'])}" if "signals" in case else ""
            limit = case.get("limit", {}).get("cost")
            options += f" --limit cost={limit}" if limit else ""
            cells = [f"`{case['utility']}`" + (f", cost ≤ {limit}" if limit else "")]
            for estimator in ("fitted", "variational", "variance-reduced"):
                runs = [train(f"{options} --estimator {estimator} --seed {seed}") for seed in range(20 if limit else 5)]
                closed = [
                    (run.result["exact"]["utility"] - case["uniform"]) / (case["optimum"] - case["uniform"]) for run in runs
                ]
                held = f", held in {sum(run.result['exact']['totals']['cost'] <= limit for run in runs)} of 20" if limit else ""
                cells.append(f"{100 * median(closed):.1f}% in {median(run.wall for run in runs):.1f} s{held}")
            yield cells

    table(["Utility", "`fitted`", "`variational`", "`variance-reduced`"], rows())


def bound() -> None:
    def rows() -> Iterator[list[object]]:
        lake = "FrozenLake8x8-v1 --discount 0.95"
        cases = ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1", "tests/reference/models/garnet.csv", "examples/machine.csv"]
        for options in [
            *cases,
            f"{lake} --utility worst-case --signals reward,survey",
            f"{lake} --limit cost=0.01",
            f"{lake} --utility entropy",
        ]:
            runs = [train(f"--env {options} --steps 2e6 --seed {seed}").result for seed in range(10)]
            lines = [line for run in runs for line in run["history"] if line["suboptimality_bound"] is not None]
            above = [line["suboptimality_bound"] + 1e-9 >= line["exact_suboptimality"] for line in lines]
            first = runs[0]["exact"]["optimum"] - fitgrad(f"evaluate --env {options}").result["exact"]["utility"]
            ends = [median(run["history"][-1][key] for run in runs) for key in ("suboptimality_bound", "exact_suboptimality")]
            yield [f"`{options}`", f"{sum(above):,} of {len(above):,}", *map(figure, (first, *ends))]

    table(["Problem", "Updates with the bound above the gap", "First gap", "Last bound", "Last gap"], rows())
