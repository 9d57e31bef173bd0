"""Gymnasium environments, and many actors. These need the Python package, which is installed from this checkout."""

import contextlib
import json
import os
import random
import re
import resource
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from harness import FITGRAD, ROOT, WORK, figure, measure, packaged, python_with, spread, table

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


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

    def __init__(self, program: list[object], options: str, command: str = "learner") -> None:
        shutil.rmtree(folder := WORK / "cluster", ignore_errors=True)
        self.program, self.folder, self.actors = list(map(str, program)), folder, list[subprocess.Popen[bytes]]()
        with open(WORK / "cluster.log", "w") as log:
            line = [*self.program, command, "--out", str(folder), "--steps", "1e14", *options.split()]
            self.process = subprocess.Popen(line, stderr=log, stdout=log, cwd=ROOT / "benches/peers", env=os.environ | ONE_THREAD)
        while not (found := re.search(r"http://\S+", (WORK / "cluster.log").read_text())):
            time.sleep(0.05)
        self.address = found[0]

    def add_actor(self) -> None:
        command = [*self.program, "actor", "--quiet", "--join", str(self.folder)]
        self.actors.append(subprocess.Popen(command, cwd=ROOT / "benches/peers", env=os.environ | ONE_THREAD))

    def metric(self, name: str) -> float:
        with urllib.request.urlopen(self.address) as page:
            return next(
                float(line.split()[1]) for line in page.read().decode().splitlines() if line.startswith(f"fitgrad_{name} ")
            )

    def cpu(self) -> float:
        return sum(map(int, Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    def rate(self, actors: int, seconds: float, settling: float = 0) -> float:
        """Steps a second over whole updates, once this many actors have joined and settled."""
        while "train" not in self.process.args and len(self.actors) < actors:  # type: ignore[operator]
            self.add_actor()
        while self.metric("actors_connected") < actors:
            time.sleep(0.2)
        time.sleep(settling)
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


def scaling() -> None:
    """Steps a second with a simulator that sleeps, beside Sample Factory's."""

    def rate(actors: int, pause: float, more: str = "") -> float:
        options = f"--env gym:sleepy:Sleepy-v0 --env-arg pause={pause} --actors {actors} {more}"
        with contextlib.closing(Learner([packaged(), "-m", "fitgrad"], options, "train")) as learner:
            # The first episodes begin as the actors arrive, so they are left out.
            return learner.rate(actors, 20, 4 + 200 * pause if actors > 1 else 0)

    def rows() -> Iterator[list[object]]:
        alone = {pause: rate(1, pause) for pause in (0.005, 0.05)}
        yield from ([1, 1000 * pause, "", figure(own), 1] for pause, own in alone.items())
        for actors, pause, more in [
            (8, 0.005, ""),
            (8, 0.005, "--env-arg uneven=True"),
            (32, 0.005, ""),
            (32, 0.005, "--prefer time"),
            (64, 0.05, ""),
        ]:
            own = rate(actors, pause, more)
            yield [actors, 1000 * pause, more, figure(own), figure(own / alone[pause])]

    table(["Actors", "ms a step", "Options", "Steps a second", "Times one actor"], rows())


def sample_factory() -> None:
    script = [python_with("sample-factory"), ROOT / "benches/peers/sample_factory_work.py"]
    rates = [measure([*script, workers, 0.005, 20]).result for workers in (1, 8)]
    print(f"\nAt 5 ms a step, Sample Factory gives {rates[0]:,.0f} steps a second with 1 worker and {rates[1]:,.0f} with 8.")


def crowd() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    with contextlib.closing(Learner([FITGRAD], "--env FrozenLake8x8-v1 --parallel 1500")) as learner:
        print(
            f"\n1,500 actors under a soft limit of 1,024 files: {learner.rate(1500, 5):,.0f} steps a second, {learner.megabytes():.0f} MB."
        )


def saturation() -> None:
    def rows() -> Iterator[list[str]]:
        for env in (
            "FrozenLake8x8-v1",
            "CartPole-v1 --estimator variational",
            "Pendulum-v1",
            "gym:Hopper-v5",
            "gym:simulators:Frames-v0",
        ):
            with contextlib.closing(Learner([packaged(), "-m", "fitgrad"], f"--env {env}")) as learner:
                learner.rate(1, 5)
                names = ("update_duration_seconds_sum", "received_bytes_total", "steps_total")
                before = [learner.metric(name) for name in names]
                learner.rate(1, 6)
                seconds, size, steps = (learner.metric(name) - first for name, first in zip(names, before, strict=True))
            yield [f"`{env}`", figure(1e6 * seconds / steps), figure(size / steps), figure(5e-3 * steps / seconds)]

    table(["Run", "Learner µs a step", "Bytes a step", "Actors at 5 ms a step"], rows())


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
