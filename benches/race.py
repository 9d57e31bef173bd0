"""CPU time to a fixed return, beside the peers' SAC on the same cores."""

import json
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

from control import ONE_THREAD, chosen
from harness import ROOT, WORK, figure, measure, packaged, python_with, table, train

# The environment, the most steps that fitgrad may take, and the return to reach.
TASKS = [("HalfCheetah-v5", 400_000, 8000.0), ("Hopper-v5", 400_000, 3000.0), ("Walker2d-v5", 400_000, 3500.0)]
# Each peer's name, its packages, and the multiple of fitgrad's median time at which it is cut off.
PEERS = {"rltools": ("RLtools", "rltools", 3), "sbx": ("SBX", "sbx", 25), "sb3": ("Stable-Baselines3", "torch", 25)}
Curve = list[tuple[float, float]]


def own_run(env: str, steps: int, target: float | None, seed: int) -> tuple[float, Curve]:
    """The CPU seconds, which are infinite if the return was not shown, and the returns of training's own episodes."""
    run = train(f"--env gym:{env} --steps {steps} --target-return {target} --seed {seed}", env=ONE_THREAD)
    lines = [line for line in run.result["history"] if line["return"] is not None]
    groups = (lines[first : first + 5] for first in range(0, len(lines), 5))
    curve = [(run.cpu * group[-1]["steps"] / run.result["steps"], mean(line["return"] for line in group)) for group in groups]
    return run.cpu if run.result["stopped"] == "target" else math.inf, curve


def peer_run(peer: str, env: str, target: float | None, allowed: float, seed: int) -> Curve:
    command = [python_with(PEERS[peer][1]), ROOT / "benches/peers/sac.py", peer, env, target, allowed, seed]
    one_thread = {"OMP_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false"}
    return list(measure(command, ONE_THREAD | one_thread).result["curve"])


def race() -> None:
    """`PEERS` names some of them, `TASKS` some tasks, and `PEER_SEEDS` is how many seeds each gets. It draws the README's figure too."""
    peers, seeds = os.environ.get("PEERS", " ".join(PEERS)).split(), int(os.environ.get("PEER_SEEDS", 3))

    def rows(pool: ThreadPoolExecutor, env: str, steps: int, target: float | None) -> Iterator[list[str]]:
        times, own = zip(*pool.map(lambda seed: own_run(env, steps, target, seed), range(3)), strict=True)
        yield [env, "fitgrad", "; ".join(figure(time) if time < math.inf else "not reached" for time in times)]
        curves, allowance = {"fitgrad": list(own)}, min(median(times), max(curve[-1][0] for curve in own))
        jobs = {
            peer: [pool.submit(peer_run, peer, env, target, PEERS[peer][2] * allowance, s) for s in range(seeds)]
            for peer in peers
        }
        for peer, futures in jobs.items():
            found = curves[f"{PEERS[peer][0]}, SAC"] = [future.result() for future in futures]
            ends = [(*curve[-1], max(point[1] for point in curve)) for curve in found]
            cells = (
                figure(time) if last >= target else f"cut off at {figure(time)}, best {figure(best)}" for time, last, best in ends
            )
            yield [env, PEERS[peer][0], "; ".join(cells)]
        (data := WORK / f"race-{env}.json").write_text(json.dumps(curves))
        if env == TASKS[0][0]:
            measure([python_with("numpy"), ROOT / "benches/peers/curves.py", data, env, ROOT / "docs/figures/race.svg"])

    packaged()
    for peer in peers:
        python_with(PEERS[peer][1])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        table(["Task", "Learner", "CPU s for each seed"], (row for task in chosen(TASKS) for row in rows(pool, *task)))
