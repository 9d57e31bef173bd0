"""How time and memory grow with the job, and what logs can tell."""

import os
import shutil
from collections.abc import Iterator
from statistics import median

from control import chosen
from harness import (
    ROOT,
    WORK,
    Measured,
    figure,
    fitgrad,
    icu_sepsis,
    kernel,
    measure,
    packaged,
    python_with,
    random_model,
    table,
    train,
)


def growth() -> None:
    def row(what: str, small: Measured, large: Measured) -> list[str]:
        return [what, *(f"{figure(getattr(small, key))} → {figure(getattr(large, key))}" for key in ("wall", "cpu", "megabytes"))]

    def estimate(episodes: int) -> Measured:
        (log := WORK / "long.csv").unlink(missing_ok=True)
        policy = "--policy tests/reference/policies/frozenlake-8x8.csv"
        fitgrad(f"collect --env FrozenLake8x8-v1 {policy} --episodes {episodes} --out {log}")
        return fitgrad(f"estimate --data {log} {policy}")

    def rows() -> Iterator[list[str]]:
        yield row("Steps on FrozenLake8x8: 30 → 300 million", *(train(f"--env FrozenLake8x8-v1 --steps {n}") for n in (3e7, 3e8)))
        states = (train(f"--env {random_model(n)} --steps {100 * n}") for n in (10_000, 100_000))
        yield row("States: 10,000 → 100,000, with 100 steps for each", *states)
        options = "--env CartPole-v1 --estimator variational --steps 1e6 --policy"
        yield row("Parameters: 4,610 → 45,000, a million steps", *(train(f"{options} mlp:{n},{n}") for n in (64, 208)))
        yield row(
            "Actors: 3 → 30, 100 million steps", *(train(f"--env FrozenLake8x8-v1 --steps 1e8 --actors {n}") for n in (3, 30))
        )
        logs = estimate(33_000), estimate(330_000)
        yield row(f"Rows for `estimate`: {logs[0].result['steps']:,} → {logs[1].result['steps']:,}", *logs)
        seconds = " → ".join(figure(median(kernel("update", n))) for n in (128, 1280))
        yield ["Features of an FPG update: 128 → 1,280", seconds, "", ""]

    table(["Ten times the", "Seconds", "CPU s", "Largest process, MB"], rows())


def logs() -> None:
    fast, slow = kernel("literal", random_model(500))
    print(f"\nAt 2,000 parameters, two solves take {fast:.4f} s and the literal iteration {slow:.1f} s.")
    model, (log, out) = f"--env {icu_sepsis()} --discount 1", (WORK / "clinicians.parquet", WORK / "offline")
    solved = fitgrad(f"solve {model}")
    print(f"`solve` gives {solved.result['optimum']:.6f} on ICU-Sepsis in {solved.wall:.1f} s.")
    for seed in range(8):
        log.unlink(missing_ok=True)
        shutil.rmtree(out, ignore_errors=True)
        fitgrad(f"collect {model} --policy {WORK}/clinicians.csv --episodes 100000 --seed {seed} --out {log}")
        run = fitgrad(f"train --data {log} --discount 1 --out {out}")
        before, after = (
            fitgrad(f"evaluate {model} --policy {policy}").result["exact"]["utility"] for policy in (WORK / "clinicians.csv", out)
        )
        print(
            f"100,000 clinicians' episodes: {before:.4f} → {after:.4f} in {run.wall:.1f} s, with a reported gain of {run.result['improvement']['estimate']:.3f}."
        )


def decisions() -> None:
    """`LOGS` is the number of logs for each row, and `TASKS` chooses among the simulators."""
    words = [os.environ.get("LOGS", 30), *os.environ.get("TASKS", "").split()]
    for section, header in [
        ("intervals", ["Log", "Discount", "Truth", "Held", "No estimate", "Median width", "Monte Carlo's"]),
        ("gains", ["Log", "Behaviour", "Uniform", "Median gain", "Least gain", "Lower end held", "Lost under 3%"]),
    ]:
        rows = measure([packaged(), ROOT / "benches/peers/logged.py", section, *words]).result
        table(header, ([figure(cell) if isinstance(cell, float) else cell for cell in row] for row in rows))


def locomotion() -> None:
    """Offline training on 200,000 steps of a half-trained policy, beside TD3+BC with `PEER_CPU` times the time."""

    def rows() -> Iterator[list[str]]:
        for env, steps, _ in chosen([("Hopper-v5", 40_000, None), ("HalfCheetah-v5", 40_000, None)]):
            folder, peers = WORK / f"logged-{env}", ROOT / "benches/peers"
            logged = measure([packaged(), peers / "locomotion.py", env, steps, 0.1, folder]).result["return"]
            run = train(f"--data {folder}/log.parquet", f"--env gym:{env} --episodes 20")
            seconds = run.cpu * float(os.environ.get("PEER_CPU", 10))
            peer = measure([python_with("torch"), peers / "d3rlpy_td3bc.py", env, folder / "log.npz", seconds]).result["return"]
            yield [env, *map(figure, (logged, run.result["evaluation"]["mean_return"], run.cpu, peer, seconds))]

    table(["Log", "Behaviour", "fitgrad", "CPU s", "TD3+BC", "CPU s"], rows())
