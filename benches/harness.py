"""What the benchmarks share: running a command and counting all its processes, made-up models, and tables."""

import csv
import functools
import itertools
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "target" / "bench"
FITGRAD = os.environ.get("FITGRAD", str(ROOT / "target" / "release" / "fitgrad"))
PACKAGES = {
    "jax": ("rejax==0.1.3", "gymnax==0.0.9"),
    "torch": ("stable-baselines3", "d3rlpy", "gymnasium[mujoco]"),
    "numpy": ("numpy", "gymnasium", "icu-sepsis", "matplotlib"),
    "fitgrad": ("gymnasium[box2d,mujoco]", "dm_control", "minatar", "minigrid", "mo-gymnasium", "pandas", "pyarrow"),
    "sample-factory": ("sample-factory",),
    "sbx": ("sbx-rl", "gymnasium[mujoco]"),
    "rltools": ("rltools==2.2.1", "gymnasium[mujoco]"),
}
MODEL_HEADER = ["state", "action", "next_state", "probability", "terminated", "reward"]


@dataclass
class Measured:
    """A command's JSON result, its CPU seconds with its children's, its wall seconds, and its largest process in MB."""

    result: Any
    cpu: float
    wall: float
    megabytes: float


def measure(command: Sequence[object], env: dict[str, str] | None = None) -> Measured:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, cwd=ROOT, env=os.environ | (env or {}))
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    wall = time.perf_counter() - started
    return Measured(
        json.loads(output.splitlines()[-1]) if output else None, usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024
    )


@functools.cache
def packaged() -> Path:
    """An interpreter with this checkout's package. Its environment is kept between runs, so that is installed again for each."""
    if given := os.environ.get("FITGRAD_PYTHON"):
        return Path(given)
    python = python_with("fitgrad")
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", ROOT], check=True)
    return python


def fitgrad(arguments: str, env: dict[str, str] | None = None) -> Measured:
    program: list[object] = [packaged(), "-m", "fitgrad"] if "gym:" in arguments else [FITGRAD]
    return measure([*program, *shlex.split(arguments), "--json", "--quiet"], env)


def train(arguments: str, score: str = "", env: dict[str, str] | None = None) -> Measured:
    """Trains in a folder that is then removed. With `score`, the options of `evaluate`, adds `evaluation` to the result."""
    out = tempfile.mkdtemp()
    try:
        run = fitgrad(f"train {arguments} --out {out}", env)
        run.result["checksum"] = zlib.crc32(Path(out, "policy.safetensors").read_bytes())
        run.result["history"] = [json.loads(line) for line in Path(out, "progress.jsonl").read_text().splitlines()]
        if score:
            run.result["evaluation"] = fitgrad(f"evaluate {score} --policy {out} --seed 1000").result
        return run
    finally:
        shutil.rmtree(out)


def kernel(job: str, argument: object, threads: int = 1) -> list[float]:
    """What kernels.rs measures."""
    command = ["cargo", "bench", "--quiet", "--bench", "kernels", "--", job, argument]
    return list(measure(command, {"RAYON_NUM_THREADS": str(threads)}).result)


def python_with(name: str) -> Path:
    """The interpreter of a virtual environment that has the `PACKAGES` of `name`."""
    folder = WORK / f"venv-{name}"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *PACKAGES[name]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def icu_sepsis() -> Path:
    if not (WORK / "clinicians.csv").exists():
        subprocess.run([python_with("numpy"), ROOT / "examples/icu_sepsis.py", WORK], check=True)
    return WORK / "icu-sepsis.csv"


def model(name: str, rows: Iterable[Sequence[object]]) -> Path:
    """A model file that starts in state 0."""
    WORK.mkdir(parents=True, exist_ok=True)
    with open(path := WORK / f"{name}.csv", "w", newline="") as file:
        csv.writer(file).writerows(itertools.chain([MODEL_HEADER, ["", "", 0, 1, 0, 0]], rows))
    return path


def random_model(states: int, scale: float = 1) -> Path:
    """Four actions with three next states each, and no end."""
    draw = random.Random(0)
    pairs = ((s, a, scale * draw.uniform(-1, 1)) for s in range(states) for a in range(4))
    rows = ([s, a, draw.randrange(states), p, 0, r] for s, a, r in pairs for p in (0.6, 0.3, 0.1))
    return model(f"random-{states}-{scale}", rows)


def chain(length: int, slip: float) -> Path:
    """Going back pays a little at once. The large reward is at the far end."""
    rows: list[list[object]] = []
    for s in range(length):
        rows.append([s, "back", 0, 1, 0, 0.01 * (s == 0)])
        rows.append([s, "on", min(s + 1, length - 1), 1 - slip, 0, 10 * (s == length - 1)])
        rows.append([s, "on", max(s - 1, 0), slip, 0, 0])
    return model(f"chain-{length}-{slip}", rows)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Iterable[float]) -> str:
    """The median, and the least and greatest."""
    ordered = sorted(values)
    return f"{figure(statistics.median(ordered))} ({figure(ordered[0])} to {figure(ordered[-1])})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
