"""fitgrad beside its peers, on the same cores in the same run."""

import shutil
import subprocess
from collections.abc import Iterator
from statistics import fmean, median
from typing import Any

from harness import FITGRAD, ROOT, WORK, figure, fitgrad, kernel, measure, python_with, spread, table, train

SEEDS = range(5)
Rows = Iterator[list[str]]


def peer(environment: str, script: str, *arguments: object, threads: int = 1) -> Any:
    """A peer is held to as many cores as it has threads, since idle threads that spin would count against it."""
    python = python_with(environment)
    command = ["taskset", "--cpu-list", f"0-{threads - 1}", python, ROOT / "benches/peers" / script, *arguments]
    return measure(command, {"OPENBLAS_NUM_THREADS": str(threads)}).result


def row(work: str, ours: list[float], name: str, theirs: list[float], higher_wins: bool) -> list[str]:
    ratio = median(ours) / median(theirs)
    return [work, spread(ours), f"{name}: {spread(theirs)}", figure(ratio if higher_wins else 1 / ratio)]


def overheads(found: dict[str, Any]) -> str:
    return " and ".join(f"{found[key]:.1f} s to {key}" for key in ("import", "compile") if key in found)


def cart_pole() -> Rows:
    options, score = "--env CartPole-v1 --policy mlp:64,64 --estimator variational", "--env CartPole-v1"
    long = [train(f"{options} --steps 10000000 --seed {seed}", score) for seed in SEEDS]
    short = [train(f"{options} --seed {seed}", score) for seed in range(9)]
    returns = [", ".join(f"{run.result['evaluation']['mean_return']:.0f}" for run in runs) for runs in (long, short)]
    jax, quick, torch = peer("jax", "jax_ppo.py", "throughput"), peer("jax", "jax_ppo.py", "solve"), peer("torch", "sb3_ppo.py")
    rates, seconds = [run.result["steps"] / run.cpu / 1e3 for run in long], [run.cpu for run in short]
    work = f"CartPole training, thousand steps per CPU s (returns {returns[0]})"
    yield row(work, rates, f"rejax, after {overheads(jax)}", [rate / 1e3 for rate in jax["values"]], True)
    yield row("The same", rates, "Stable-Baselines3, 20 passes", [rate / 1e3 for rate in torch["rates"]], True)
    yield row(
        f"CartPole to 475, CPU s of the cold command (returns {returns[1]})",
        seconds,
        f"rejax, after {overheads(quick)}",
        quick["values"],
        False,
    )
    yield row("The same", seconds, f"Stable-Baselines3, after {overheads(torch)}", torch["values"], False)
    print(f"<!-- rejax: {jax['settings']}, solved {jax['solved']}; {quick['settings']} -->")


def rollouts() -> Rows:
    shutil.rmtree(out := WORK / "cart-pole", ignore_errors=True)
    fitgrad(f"train --env CartPole-v1 --estimator variational --out {out}")
    limit = [rate / (2 * (4 * 64 + 64 * 64 + 64 * 2)) / 1e6 for rate in peer("numpy", "numpy_work.py", "matrix_products")]
    yield row(
        "CartPole rollouts, million steps a second",
        [rate / 1e6 for rate in kernel("rollouts", out)],
        "the limit of f32 products",
        limit,
        True,
    )


def lake() -> Rows:
    runs = [train(f"--env FrozenLake8x8-v1 --steps 300000000 --seed {seed}") for seed in SEEDS]
    worst, stepping = max(run.result["exact"]["suboptimality"] for run in runs), peer("numpy", "numpy_work.py", "stepping")
    work = f"FrozenLake8x8 through gRPC and TLS, million steps per CPU s (gap at most {worst:.0e})"
    yield row(
        work,
        [run.result["steps"] / run.cpu / 1e6 for run in runs],
        "Gymnasium's stepping",
        [rate / 1e6 for rate in stepping],
        True,
    )


def update() -> Rows:
    alone = peer("numpy", "numpy_work.py", "two_solves")
    yield row("FPG update, 100,000 steps, 512 features, one thread, s", kernel("update", 512), "NumPy, one thread", alone, False)
    paired = kernel("update", 512, threads=2)
    yield row("The same on two threads", paired, "NumPy, one thread", alone, False)
    yield row(
        "The same on two threads", paired, "NumPy, two threads", peer("numpy", "numpy_work.py", "two_solves", threads=2), False
    )


def logged_value() -> Rows:
    """The logs are of uniform actions, and the policy is the optimal one, since d3rlpy evaluates only greedy policies."""
    shutil.rmtree(folder := WORK / "logs", ignore_errors=True)
    folder.mkdir(parents=True)
    truth = fitgrad(f"solve --env FrozenLake-v1 --discount 0.95 --out {folder}/best.csv").result["optimum"]
    lines = [line.split(",") for line in (folder / "best.csv").read_text().split()[1:]]
    best = {state: action for state, action, _ in sorted(lines, key=lambda line: float(line[2]))}
    (folder / "policy.csv").write_text(
        "state,action,probability\n" + "".join(f"{s},{a},{int(best[s] == a)}\n" for s, a, _ in lines)
    )
    logs = [folder / f"{seed}.csv" for seed in range(10)]
    for seed, log in enumerate(logs):
        subprocess.run(
            [FITGRAD, *f"collect --env FrozenLake-v1 --seed {seed} --out {log}".split()], check=True, capture_output=True
        )
    runs = [fitgrad(f"estimate --data {log} --policy {folder}/policy.csv --discount 0.95") for log in logs]
    theirs = peer("torch", "d3rlpy_fqe.py", folder / "policy.csv", 0.95, *logs)
    errors = [
        fmean((x - truth) ** 2 for x in found) ** 0.5
        for found in ([run.result["utility"]["estimate"] for run in runs], theirs["estimates"])
    ]
    name = f"d3rlpy (error {errors[1]:.3f}), after {overheads(theirs)}"
    yield row(
        f"Value from 1,000 logged episodes, CPU s of the command (error {errors[0]:.3f})",
        [run.cpu for run in runs],
        name,
        theirs["values"],
        False,
    )


def peers() -> None:
    parts = (cart_pole, rollouts, lake, update, logged_value)
    table(["Work", "fitgrad", "Peer", "Ratio"], (line for part in parts for line in part()))


def q_learning() -> None:
    found = peer("numpy", "numpy_work.py", "q_learning")
    table(
        ["Grid", "Tuned Q-learning, median", "Worst"], ([name, f"{median(x):.5g}", f"{min(x):.5g}"] for name, x in found.items())
    )
