"""Limits, imitation, entropy and the worst case at real size: what the defaults reach, and what they add to a step."""

import csv
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from control import ONE_THREAD
from harness import ROOT, WORK, figure, fitgrad, measure, packaged, table, train

PLACE = "x_position,y_position"
# The steps and the seed of the policies that are imitated.
EXPERTS = {"Walker2d": (200_000, 0), "Hopper": (250_000, 2), "HalfCheetah": (150_000, 1)}


@dataclass
class Task:
    name: str
    env: str
    steps: int
    # Its options, which may take a run to make.
    goal: Callable[[], str]
    # What to show of a run folder, given the result of `evaluate`.
    score: Callable[[str, Any], float] = lambda folder, found: found["mean_return"]
    episodes: int = 20


def expert(name: str) -> Path:
    folder, (steps, seed) = WORK / f"expert-{name}", EXPERTS[name]
    if not (folder / "result.json").exists():
        fitgrad(f"train --env gym:{name}-v5 --steps {steps} --seed {seed} --out {folder}", ONE_THREAD)
    return folder


def shown(name: str, episodes: int) -> str:
    log = WORK / f"shown-{name}-{episodes}.csv"
    if not log.exists() and name == "LunarLander":
        measure([packaged(), ROOT / "benches/peers/goals.py", log])
    elif not log.exists():
        fitgrad(f"collect --env gym:{name}-v5 --policy {expert(name)} --episodes {episodes} --out {log}")
    return f"--utility imitation --demonstrations {log}"


def imitation(name: str, episodes: int, steps: int) -> Task:
    def share(folder: str, found: Any) -> float:
        own = fitgrad(f"evaluate --env gym:{name}-v5 --policy {expert(name)} --episodes 20 --seed 1000").result
        return float(100 * found["mean_return"] / own["mean_return"])

    title = f"{name} from {episodes} episodes, per cent of the expert"
    return Task(title, f"gym:{name}-v5", steps, lambda: shown(name, episodes), share)


def cells(policy: str) -> int:
    """The one-metre cells that 20 episodes of Ant reach."""
    with tempfile.TemporaryDirectory() as folder:
        fitgrad(f"collect --env gym:Ant-v5 {policy} --episodes 20 --signals {PLACE} --out {folder}/log.csv")
        with open(f"{folder}/log.csv") as log:
            return len({tuple(math.floor(float(row[name])) for name in PLACE.split(",")) for row in csv.DictReader(log)})


LIMITED = [("Cheetah", 150_000), ("Hopper", 200_000), ("Walker", 300_000)]
TASKS = [
    *(Task(f"{name}Velocity", f"gym:goals:{name}Velocity-v0", n, lambda: "--episode-limit cost=25") for name, n in LIMITED),
    *(imitation(name, 5, 150_000) for name in EXPERTS),
    imitation("Walker2d", 1, 200_000),
    Task("LunarLander from its heuristic", "gym:LunarLander-v3", 30_000, lambda: shown("LunarLander", 10), episodes=100),
    Task(
        "Ant's cells, over those of uniform actions",
        "gym:Ant-v5",
        300_000,
        lambda: f"--utility entropy --over {PLACE}",
        lambda folder, found: cells(f"--policy {folder}") / cells(""),
    ),
    Task(
        "The worst nutrient of fruit-tree",
        "gym:mo_gymnasium:fruit-tree-v0",
        50_000,
        lambda: "--utility worst-case",
        lambda folder, found: found["utility"]["estimate"],
        3000,
    ),
    Task("Coverage", "MountainCar-v0", 30_000, lambda: "--utility coverage", lambda folder, found: found["utility"]["estimate"]),
]
# The pictures of docs/utilities.md: the first words of a task, the title in its first seed's report, and the file.
FIGURES = [
    ("CheetahVelocity", "cost in", "cheetah-cost"),
    ("Walker2d from 5", "Where the policy goes", "walker-imitation"),
    ("Walker2d from 5", "Where the demonstrations go", "walker-demonstrations"),
    ("Ant", "Where the policy goes", "ant-entropy"),
    ("Coverage", "Where the policy goes", "mountain-car-coverage"),
    ("The worst", "Utility", "fruit-worst-case"),
]


def save_figures(task: str, folder: str) -> None:
    pictures = re.findall(r"<svg.*?</svg>\n", Path(folder, "report.html").read_text())
    for _, title, name in (one for one in FIGURES if task.startswith(one[0])):
        (ROOT / f"docs/figures/{name}.svg").write_text(next(svg for svg in pictures if re.search(f"<title>[^<]*{title}", svg)))


def goals() -> None:
    """`TASKS` keeps those whose names have one of its words."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "benches/peers"), os.environ.get("PYTHONPATH", "")])

    def run(task: Task, seed: int) -> tuple[float, float, float]:
        options = f"--env {task.env} {task.goal()}"
        with tempfile.TemporaryDirectory() as out:
            cpu = fitgrad(f"train {options} --steps {task.steps} --seed {seed} --out {out}", ONE_THREAD).cpu
            found = fitgrad(f"evaluate {options} --policy {out} --episodes {task.episodes} --seed 1000").result
            if seed == 0:
                save_figures(task.name, out)
            return task.score(out, found), cpu, max((limit["estimate"] for limit in found["limits"]), default=math.nan)

    def rows(pool: ThreadPoolExecutor) -> Iterator[list[str]]:
        for task in (task for task in TASKS if any(word in task.name for word in os.environ.get("TASKS", "").split() or [""])):
            task.goal()
            scores, seconds, costs = zip(*pool.map(run, [task] * 3, range(3)), strict=True)
            listed = ["; ".join(figure(x) for x in column if not math.isnan(x)) for column in (scores, costs)]
            yield [task.name, figure(task.steps), figure(median(scores)), *listed, figure(median(seconds))]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        table(["Task", "Steps", "Median", "Each seed", "Their costs", "CPU s"], rows(pool))


def goal_costs() -> None:
    """The CPU time of 40,000 steps of HalfCheetah under each goal, beside the reward's."""
    options = ["--episode-limit x_velocity=3000", "--utility worst-case --signals reward,x_velocity", shown("HalfCheetah", 5)]
    options += ["--utility entropy", "--utility entropy --over x_position", "--utility coverage"]
    plain, *others = (train(f"--env gym:HalfCheetah-v5 --steps 40000 {goal}", env=ONE_THREAD) for goal in ["", *options])
    costs = [f"{run.cpu / run.result['steps'] / (plain.cpu / plain.result['steps']):.2f}" for run in others]
    table(["Goal", "Cost of a step"], zip((f"`{goal.split(' --demo')[0]}`" for goal in options), costs, strict=True))
