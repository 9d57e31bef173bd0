"""Scores the learner on the tasks by which a change to learning is judged, and compares variants seed by seed.

A variant is a quoted list of options for `fitgrad train`. If its first word is a wheel, that build is run, and otherwise this
checkout. Every later variant is compared with the first. Runs are cached by build, options and seed.

    python3 benches/suite.py "" "--learning pessimism=1" --seeds 0 1 2
    python3 benches/suite.py old.whl "" --set guards
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev

from control import ONE_THREAD
from harness import ROOT, WORK, figure, measure, python_with, table

# The 97.5th percentile of Student's t, for 1, 2, ... degrees of freedom. Beyond these, 2.2 is a little too wide.
STUDENT = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23]


@dataclass(frozen=True)
class Task:
    """An environment with its budget. A return of `floor` scores 0, and one of `reference` or more scores 1."""

    env: str
    steps: int
    floor: float
    reference: float
    episodes: int = 20

    @property
    def name(self) -> str:
        return self.env.rpartition(":")[2]

    def score(self, mean_return: float) -> float:
        return min(1.0, (mean_return - self.floor) / (self.reference - self.floor))


def deepmind(name: str, reference: float) -> Task:
    return Task(f"gym:deepmind:dmc/{name}", 100_000, 0, reference)


SETS = {
    # A reference is SimbaV2's published mean after as many decisions. Swimmer's is a tuned SAC's after a million.
    "suite": [
        Task("gym:HalfCheetah-v5", 100_000, -289, 7328),
        Task("gym:Hopper-v5", 100_000, 19, 2821),
        Task("gym:Walker2d-v5", 100_000, 3, 3023),
        Task("gym:Ant-v5", 100_000, -70, 3881),
        Task("gym:Swimmer-v5", 100_000, 8, 340),
        deepmind("cheetah-run", 802),
        deepmind("walker-run", 764),
        deepmind("quadruped-run", 844),
        deepmind("hopper-hop", 141),
        deepmind("fish-swim", 673),
        deepmind("finger-turn_hard", 640),
        deepmind("acrobot-swingup", 239),
        deepmind("cartpole-swingup_sparse", 438),
    ],
    # No default is chosen on these, so they show whether a gain is general.
    "held-out": [
        deepmind("ball_in_cup-catch", 980),
        deepmind("finger-spin", 806),
        deepmind("pendulum-swingup", 766),
        deepmind("reacher-hard", 936),
    ],
    # Tasks of other kinds, which a change must not make worse. A floor is about what uniform actions earn.
    "guards": [
        Task("CartPole-v1", 8000, 22, 500, 100),
        Task("Pendulum-v1", 10_000, -1200, -150, 100),
        Task("Acrobot-v1", 20_000, -500, -80, 100),
        Task("MountainCar-v0", 60_000, -200, -98, 100),
        Task("gym:InvertedDoublePendulum-v5", 30_000, 50, 9300),
        Task("gym:LunarLander-v3", 100_000, -180, 275, 100),
        Task("gym:LunarLanderContinuous-v3", 100_000, -200, 275, 100),
        Task("gym:simulators:Inventory-v0", 100_000, 0, 1814, 100),
    ],
    "dear-guards": [
        Task("gym:BipedalWalker-v3", 150_000, -100, 307),
        Task("gym:minigrid:MiniGrid-DoorKey-5x5-v0", 50_000, 0, 0.965, 100),
        Task("gym:Humanoid-v5", 300_000, 120, 5383),
        Task("gym:arcade:MinAtar/Breakout-v1", 1_000_000, 0, 57, 30),
    ],
}


@dataclass(frozen=True)
class Variant:
    """A build, as the folder of its unpacked wheel, and options for `train`."""

    build: Path
    options: tuple[str, ...]


@dataclass(frozen=True)
class Result:
    """The written policy's mean return on fresh episodes, and what training it took."""

    mean_return: float
    cpu: float
    megabytes: float


@functools.cache
def interpreter() -> Path:
    return Path(given) if (given := os.environ.get("FITGRAD_PYTHON")) else python_with("fitgrad")


@functools.cache
def wheel_of_checkout() -> Path:
    folder = tempfile.mkdtemp(dir=WORK)
    subprocess.run([interpreter(), "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(Path(folder).glob("*.whl"))


def variant(text: str) -> Variant:
    words = shlex.split(text)
    with zipfile.ZipFile(words.pop(0) if words and words[0].endswith(".whl") else wheel_of_checkout()) as wheel:
        checksums = [(member.filename, member.CRC) for member in wheel.infolist() if member.filename.startswith("fitgrad/")]
        build = WORK / "builds" / digest(checksums)
        if not build.exists():
            wheel.extractall(build)
    return Variant(build, tuple(words))


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def result(variant: Variant, task: Task, seed: int) -> Result:
    cached = variant.build / "results" / f"{digest((variant.options, task.env, task.steps, task.episodes, seed))}.json"
    if cached.exists():
        return Result(**json.loads(cached.read_text()))
    paths = [str(variant.build), str(ROOT / "benches/peers"), os.environ.get("PYTHONPATH", "")]
    env = ONE_THREAD | {"PYTHONPATH": os.pathsep.join(paths)}
    program, common = [interpreter(), "-m", "fitgrad"], ["--env", task.env, "--json", "--quiet"]
    with tempfile.TemporaryDirectory() as out:
        training = ["--steps", task.steps, "--seed", seed, "--actors", 1, "--out", out, *variant.options]
        trained = measure([*program, "train", *common, *training], env)
        # With no discount, an episode that has no time limit is still played to its end.
        scoring = ["--policy", out, "--episodes", task.episodes, "--discount", 1, "--seed", 1000 + seed]
        scored = measure([*program, "evaluate", *common, *scoring], env)
    found = Result(scored.result["mean_return"], trained.cpu, trained.megabytes)
    cached.parent.mkdir(exist_ok=True)
    cached.write_text(json.dumps(asdict(found)))
    print(f"{task.name} {shlex.join(variant.options)} seed {seed}: {figure(found.mean_return)}", file=sys.stderr)
    return found


def interval(differences: list[float]) -> str:
    """The mean of paired `differences`, with its 95% interval by Student's t."""
    mean, count = fmean(differences), len(differences)
    if count < 2:
        return f"{mean:+.3f}"
    half = (STUDENT[count - 2] if count - 2 < len(STUDENT) else 2.2) * stdev(differences) / count**0.5
    return f"{mean:+.3f} (95% interval {mean - half:+.3f} to {mean + half:+.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("variants", nargs="*", default=[""], metavar="VARIANT")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", nargs="+", choices=SETS, default=["suite"], dest="sets")
    parser.add_argument("--tasks", nargs="+", default=[""], metavar="WORD", help="keep the tasks whose names hold one of these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs side by side (default: one for each core)")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    tasks = [task for name in arguments.sets for task in SETS[name] if any(word in task.name for word in arguments.tasks)]
    variants, seeds = [variant(text) for text in arguments.variants], arguments.seeds
    jobs = list(dict.fromkeys((one, task, seed) for seed in seeds for one in variants for task in tasks))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = dict(zip(jobs, pool.map(lambda job: result(*job), jobs), strict=True))

    def scores(one: Variant, some: list[Task]) -> list[float]:
        return [task.score(results[one, task, seed].mean_return) for task in some for seed in seeds]

    def cell(one: Variant, task: Task) -> str:
        returns = "; ".join(figure(results[one, task, seed].mean_return) for seed in seeds)
        return f"{returns} ({fmean(scores(one, [task])):.2f})"

    def mean_of(field: str) -> list[str]:
        return [figure(fmean(getattr(results[one, task, seed], field) for task in tasks for seed in seeds)) for one in variants]

    rows = [[task.name, *(cell(one, task) for one in variants)] for task in tasks]
    rows.append(["Score", *(f"{fmean(scores(one, tasks)):.3f}" for one in variants)])
    rows += [["CPU s of a run", *mean_of("cpu")], ["MB of a run", *mean_of("megabytes")]]
    table(["Task", *(text or "This checkout" for text in arguments.variants)], rows)
    for text, one in zip(arguments.variants[1:], variants[1:], strict=True):
        differences = [new - old for new, old in zip(scores(one, tasks), scores(variants[0], tasks), strict=True)]
        print(f"\n{text or 'This checkout'}, less the first variant: {interval(differences)}")


if __name__ == "__main__":
    main()
