"""Checks that a run's answers are true, and that training on loses nothing. It uses the `fitgrad` package that is installed.

python3 benches/answers.py intervals fine_tuning new_gravity extending long_journal
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from control import ONE_THREAD
from harness import figure, measure, table
from suite import interval

T = TypeVar("T")
PROGRAM = [sys.executable, "-m", "fitgrad"]


def command(line: str) -> dict[str, Any]:
    return dict(measure([*PROGRAM, *line.split(), "--json", "--quiet"], ONE_THREAD).result)


def worth(env: str, run: Path, episodes: int) -> float:
    """A policy's mean return. Every policy meets the same episodes."""
    return float(command(f"evaluate --env {env} --policy {run} --episodes {episodes} --seed 999")["mean_return"])


def each(work: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> list[T]:
    """`work` on each job, after a scratch folder of its own."""

    def one(job: tuple[Any, ...]) -> T:
        with tempfile.TemporaryDirectory() as folder:
            return work(Path(folder), *job)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(one, jobs))


def intervals(first_seed: int) -> None:
    """How often the return's interval holds the mean of 2,000 further episodes."""

    def run(out: Path, env: str, options: str, seed: int) -> tuple[bool, float, int]:
        found = command(f"train --env {env} {options} --seed {seed} --out {out}")["return"]
        return found["lower"] <= worth(env, out, 2000) <= found["upper"], found["upper"] - found["lower"], found["episodes"]

    rows, hits = [], 0
    for env, options in [
        ("Pendulum-v1", "--steps 5000 --discount 0.97"),
        ("Pendulum-v1", "--steps 3000"),
        ("CartPole-v1", "--steps 2500"),
        ("CartPole-v1", "--steps 15000 --estimator variational"),
        ("Acrobot-v1", "--steps 40000 --estimator variational"),
        ("FrozenLake-v1", "--steps 600"),
        ("FrozenLake8x8-v1", "--steps 4000"),
        ("FrozenLake8x8-v1", "--steps 15000"),
        ("Taxi-v4", "--steps 15000"),
        ("gym:Blackjack-v1", "--steps 300"),
    ]:
        held, widths, episodes = zip(*each(run, [(env, options, first_seed + seed) for seed in range(20)]), strict=True)
        rows.append([f"`{env} {options}`", f"{sum(held)} of 20", figure(median(widths)), figure(median(episodes))])
        hits += sum(held)
    table(["Run", "Held", "Median width", "Median episodes"], [*rows, ["All", f"{hits} of {20 * len(rows)}", "", ""]])


def fine_tuning(first_seed: int) -> None:
    """The change in a trained policy's return after further training, as a share of its gain over uniform actions."""
    budgets = [2000, 3000, 5000, 10_000, 20_000]

    def run(folder: Path, env: str, steps: int, seed: int) -> list[str]:
        command(f"train --env {env} --steps {steps} --seed {seed} --out {folder}/first")
        uniform, before = command(f"evaluate --env {env}")["mean_return"], worth(env, folder / "first", 300)
        for budget in budgets:
            command(f"train --env {env} --steps {budget} --seed {seed + budget} --policy {folder}/first --out {folder}/{budget}")
        changes = [(worth(env, folder / str(budget), 300) - before) / (before - uniform) for budget in budgets]
        return [f"`{env}`", f"{steps:,}", figure(before), *(f"{change:+.1%}" for change in changes)]

    tasks = [("Pendulum-v1", 12_000), ("Pendulum-v1", 4000), ("CartPole-v1", 12_000), ("Acrobot-v1", 20_000)]
    tasks += [("gym:LunarLander-v3", 60_000), ("gym:Hopper-v5", 30_000)]
    rows = each(run, [(env, steps, first_seed + seed) for seed, (env, steps) in enumerate(tasks)])
    table(["Task", "First steps", "First return", *(f"{budget:,} more" for budget in budgets)], rows)


def new_gravity(first_seed: int) -> None:
    """Pendulum, trained with a gravity of 10 and moved to one of 14."""
    heavy, budgets = "gym:Pendulum-v1 --env-arg g=14", [6000, 12_000]

    def run(folder: Path, seed: int) -> list[float]:
        command(f"train --env gym:Pendulum-v1 --steps 12000 --seed {seed} --out {folder}/0")
        runs = [f"--steps {steps}" for steps in budgets] + [f"--steps {steps // 3} --policy {folder}/0" for steps in budgets]
        for number, options in enumerate(runs, start=1):
            command(f"train --env {heavy} {options} --seed {seed} --out {folder}/{number}")
        return [worth(heavy, folder / str(number), 100) for number in range(len(runs) + 1)]

    names = ["As it was", *(f"Afresh, {steps:,} steps" for steps in budgets)]
    names += [f"Fine-tuned, {steps // 3:,} steps" for steps in budgets]
    returns = zip(*each(run, [(first_seed + seed,) for seed in range(6)]), strict=True)
    rows = [[name, figure(median(own)), "; ".join(map(figure, own))] for name, own in zip(names, returns, strict=True)]
    table(["Policy", "Median return", "Each seed"], rows)


def extending(first_seed: int) -> None:
    """A run that is extended fivefold, beside one that had the whole budget from the start."""

    def run(folder: Path, env: str, steps: int, seed: int) -> list[float]:
        command(f"train --env {env} --steps {steps // 5} --seed {seed} --out {folder}/extended")
        command(f"train --resume --steps {steps} --out {folder}/extended")
        command(f"train --env {env} --steps {steps} --seed {seed} --out {folder}/fresh")
        return [worth(env, folder / name, 200) for name in ("extended", "fresh")]

    rows, differences = [], []
    for env, steps, span in [
        ("Acrobot-v1", 20_000, 420),
        ("Pendulum-v1", 10_000, 1050),
        ("CartPole-v1", 15_000, 478),
        ("gym:InvertedDoublePendulum-v5", 20_000, 9250),
    ]:
        pairs = each(run, [(env, steps, first_seed + seed) for seed in range(5)])
        rows.append([f"`{env}`", f"{steps:,}", *("; ".join(map(figure, own)) for own in zip(*pairs, strict=True))])
        differences += [(extended - fresh) / span for extended, fresh in pairs]
    table(["Task", "Steps", "Extended", "Fresh"], rows)
    print(f"Extended less fresh, as a share of the way from uniform actions to the best return: {interval(differences)}")


def long_journal(_: int, updates: int = 10_000_000, cap: int = 300 << 20) -> None:
    """Reports and resumes a run whose journal has a line for each of ten million updates, with its data capped at 300 MiB."""
    with tempfile.TemporaryDirectory() as out:
        command(f"train --env FrozenLake-v1 --steps 2000 --out {out}")
        journal, rows = Path(out, "progress.jsonl"), []
        last = json.loads(journal.read_text().splitlines()[-1])
        line = json.dumps(last | {"steps": 0, "updates": 0}).replace('"steps": 0', '"steps": %d')
        line = line.replace('"updates": 0', '"updates": %d') + "\n"
        with journal.open("w") as lines:
            lines.writelines(line % (250 * number, number) for number in range(1, updates + 1))
        for words in (f"report {out}", f"train --out {out} --resume --steps 4000"):
            size = journal.stat().st_size
            subprocess.run(
                [*PROGRAM, *words.split(), "--quiet"],
                check=True,
                stdout=subprocess.DEVNULL,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
            )
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
            rows.append([f"`{words.split()[0]}`", figure(size / 1e6), figure(peak / 1e3)])
        table(["Command", "MB of journal", "Peak MB so far"], rows)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (intervals, fine_tuning, new_gravity, extending, long_journal)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.sections:
        sections[name](arguments.first_seed)
