"""Environments as people write them, and their opening and closing."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import fitgrad
import gymnasium
import numpy as np
import pandas as pd
import pytest
from oddities import Cued


class Tensor:
    """Stands in for an array of another library."""

    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return np.array(self.value, dtype)


class Dialect(Cued):
    """`Cued`, with its answers put another way."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        if kind == "old":
            self.reset = lambda: Cued.reset(self)[0]
            self.seed = lambda seed: Cued.reset(self, seed=seed)

    def step(self, action):
        seen, reward, ended, _, _ = super().step(action)
        return {
            "tensors": (Tensor(seen), Tensor(reward), np.bool_(ended), False, {"cost": Tensor([action])}),
            "pandas": (pd.Series(seen), pd.Series([reward]), ended, False, {"cost": np.int8(action)}),
            "old": (seen, reward, ended, {"Cost": action}),
            "safety": (seen, reward, action, ended, False, {}),
            "rewards": (seen, np.array([reward - action, action]), ended, False, {"cost": action}),
            "seldom": (seen, reward, ended, False, {"cost": action} if action else {}),
        }[self.kind]


@pytest.mark.parametrize("kind", ["tensors", "pandas", "old", "safety", "rewards", "seldom"])
def test_every_dialect_gives_the_same_episodes(kind):
    log = pd.read_csv(fitgrad.collect(Dialect(kind), episodes=20, signals="cost", out="log.csv"))
    assert len(log) == 200 and (log.cost == log.action).all() and (log.reward == (log.action == (log.state_0 > 0))).all()
    assert log.terminated.sum() == 20 and "-0.0," not in Path("log.csv").read_text()
    if kind == "rewards":
        assert (log.reward_1 == log.action).all()


@pytest.mark.parametrize(("kind", "wrapper"), [("old", "shimmy"), ("safety", "SafetyGymnasium2Gymnasium")])
def test_a_dialect_that_gymnasiums_wrappers_choke_on_is_named(kind, wrapper):
    with pytest.raises(ValueError, match=wrapper):
        fitgrad.train(gymnasium.wrappers.TimeLimit(Dialect(kind), 50))


def test_a_signal_that_never_appears_is_an_error():
    for call in (lambda: fitgrad.train(Cued, limit={"fuel": 1}, steps=600), lambda: fitgrad.evaluate(Cued, limit={"fuel": 1})):
        with pytest.raises(RuntimeError, match="info has no `fuel`"):
            call()


def test_running_statistics_that_the_policy_would_lack_are_refused():
    with pytest.raises(ValueError, match="NormalizeObservation"):
        fitgrad.train(lambda: gymnasium.wrappers.TimeLimit(gymnasium.wrappers.NormalizeObservation(Cued()), 50))


def test_an_instance_a_class_and_a_function_give_the_same_policy():
    class Watched(Cued):
        def close(self):
            self.is_closed = True

    env = Watched()
    runs = [
        fitgrad.train(made, steps=600, actors=actors, parallel=2)
        for made, actors in [(env, None), (env, 2), (Watched, 1), (lambda: Cued(), 1)]
    ]
    assert len({(run.out / "policy.safetensors").read_bytes() for run in runs}) == 1 and not hasattr(env, "is_closed")


def test_an_id_needs_no_prefix_and_may_be_registered_by_the_main_script():
    script = """
import fitgrad, gymnasium, oddities
class Mine(oddities.Echo): pass
gymnasium.register("Mine-v0", entry_point="__main__:Mine")
print(fitgrad.train("Mine-v0", steps=300, quiet=True).result["return"]["mean"])
"""
    assert float(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout) == 1
    assert subprocess.run(["fitgrad", "evaluate", "--env", "oddities:Echo-v0"]).returncode == 0
    with pytest.raises(ValueError, match="did you mean `Taxi-v4`"):
        fitgrad.train("Taxy-v4")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


@pytest.mark.parametrize("ending", ["finish", "forget", "raise", signal.SIGTERM, signal.SIGKILL])
def test_a_simulator_with_one_seat_is_closed_and_leaves_nothing_behind(ending):
    steps = 600 if isinstance(ending, str) else 1e9
    line = f"fitgrad train --env gym:oddities:Licensed-v0 --env-arg fault={ending} --steps {steps} --actors 1 --out run --json"
    with subprocess.Popen(line.split(), stdout=subprocess.PIPE) as process:
        if not isinstance(ending, str):
            eventually(lambda: Path("run/progress.jsonl").exists() and Path("run/progress.jsonl").read_text())
            process.send_signal(ending)
        output = process.stdout.read()
    if ending not in ("raise", signal.SIGKILL):
        assert json.loads(output)["steps"] > 0 and not Path("licence").exists()
    servers = Path("servers").read_text().split()
    eventually(lambda: not Path("licence").exists() and not any(map(is_running, servers)))
    # A simulator that has raised is closed, and made anew for the next try.
    assert len(servers) > 2 if ending == "raise" else len(servers) == 2


def test_a_refused_or_evaluated_simulator_is_closed():
    for line, code in [("train --utility barrier", 2), ("evaluate --json", 0)]:
        done = subprocess.run(f"fitgrad {line} --env gym:oddities:Licensed-v0".split(), capture_output=True)
        assert done.returncode == code and not Path("licence").exists() and b"licensed" not in done.stdout
