"""Gymnasium environments, and many actors. These need the Python package, which is installed from this checkout."""

import contextlib
import json
import os
import random
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from harness import FITGRAD, ROOT, WORK, figure, measure, packaged, spread, table


def gymnasium() -> None:
    def rows() -> Iterator[list[object]]:
        for env, steps, seeds in [
            ("Blackjack-v1", 150_000, 5),
            ("FrozenLake8x8-v1", 60_000, 9),
        ]:
            found = measure([packaged(), ROOT / "benches/peers/gym_work.py", env, steps, seeds]).result
            yield [f"`gym:{env}`", figure(steps), spread(found["returns"]), spread(found["seconds"]), spread(found["shares"])]

    table(["Environment", "Steps", "Return", "Seconds", "Per cent of the bare stepping rate"], rows())


class Learner:
    """A learner in the background, with a log."""

    def __init__(self, program: list[object], options: str) -> None:
        shutil.rmtree(folder := WORK / "cluster", ignore_errors=True)
        self.program, self.folder, self.actors = list(map(str, program)), folder, list[subprocess.Popen[bytes]]()
        with open(WORK / "cluster.log", "w") as log:
            command = [*self.program, "learner", "--out", str(folder), "--steps", "1e14", *options.split()]
            self.process = subprocess.Popen(command, stderr=log, stdout=log, cwd=ROOT / "benches/peers")
        while not (found := re.search(r"http://\S+", (WORK / "cluster.log").read_text())):
            time.sleep(0.05)
        self.address = found[0]

    def add_actor(self) -> None:
        command = [*self.program, "actor", "--quiet", "--join", str(self.folder)]
        self.actors.append(subprocess.Popen(command, cwd=ROOT / "benches/peers", env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))

    def metric(self, name: str) -> float:
        with urllib.request.urlopen(self.address) as page:
            return next(
                float(line.split()[1]) for line in page.read().decode().splitlines() if line.startswith(f"fitgrad_{name} ")
            )

    def cpu(self) -> float:
        return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    def rate(self, actors: int, seconds: float) -> float:
        """Steps a second over whole rounds, once this many actors have joined and settled."""
        while len(self.actors) < actors:
            self.add_actor()
        while self.metric("actors_connected") < actors:
            time.sleep(0.2)
        first = self.metric("updates_total") + 2
        while True:
            time.sleep(0.5)
            lines = [json.loads(line) for line in (self.folder / "progress.jsonl").read_text().split("\n")[int(first) : -1]]
            if lines and lines[-1]["seconds"] - lines[0]["seconds"] > seconds:
                return float((lines[-1]["steps"] - lines[0]["steps"]) / (lines[-1]["seconds"] - lines[0]["seconds"]))

    def close(self) -> None:
        for process in [self.process, *self.actors]:
            process.kill()
            process.wait()


def actors() -> None:
    rates = []
    for count in (1, 64):
        with contextlib.closing(
            Learner([packaged(), "-m", "fitgrad"], f"--env gym:sleepy:Sleepy-v0 --round-steps {1000 * count}")
        ) as learner:
            rates.append(learner.rate(count, 10))
    print(
        f"\nAt 1 ms a step, 1 actor gives {rates[0]:,.0f} steps a second and 64 give {rates[1]:,.0f}: {rates[1] / rates[0]:.1f} times."
    )
    with contextlib.closing(Learner([FITGRAD], "--env FrozenLake8x8-v1")) as learner:
        print(f"With 256 actors: {learner.rate(256, 5):,.0f} steps a second, and {learner.megabytes():.0f} MB in the learner.")

    def rows() -> Iterator[list[str]]:
        for options in ("--env FrozenLake8x8-v1", "--env CartPole-v1 --estimator variational", "--env Pendulum-v1"):
            with contextlib.closing(Learner([FITGRAD], options)) as learner:
                learner.rate(1, 5)
                before = learner.cpu(), learner.metric("received_bytes_total"), learner.metric("steps_total")
                time.sleep(10)
                steps = learner.metric("steps_total") - before[2]
                cost, size = (learner.cpu() - before[0]) / steps, (learner.metric("received_bytes_total") - before[1]) / steps
            yield [f"`{options}`", figure(1e9 * cost), figure(size), figure(1e-3 / cost), figure(1e-5 / cost)]

    table(["Run", "Learner ns a step", "Bytes a step", "Actors at 1 ms a step", "At 10 µs"], rows())


def churn() -> None:
    """Ten minutes in which one of eight actors is killed and replaced five times a second. Nothing scrapes the metrics."""
    with contextlib.closing(Learner([FITGRAD], "--env FrozenLake8x8-v1 --utility entropy")) as learner:
        minutes = []
        for _ in range(10):
            sizes = []
            for _ in range(300):
                if len(learner.actors) == 8:
                    (victim := learner.actors.pop(random.randrange(8))).kill()
                    victim.wait()
                learner.add_actor()
                time.sleep(0.2)
                sizes.append(learner.megabytes())
            minutes.append(f"{max(sizes):.0f}")
        print(f"\nThe learner's greatest MB in each minute: {', '.join(minutes)}; {learner.metric('steps_total'):.2e} steps.")
