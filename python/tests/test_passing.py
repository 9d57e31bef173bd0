"""What the user passes is what the actors get."""

import enum
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import fitgrad
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from oddities import Gauge, exported

SOURCE = """
import gymnasium
class Paying(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {{}}
    def step(self, action): return 0, {}, True, False, {{}}
"""


class Paying(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pay(), True, False, {}


def earned(env, **options):
    return fitgrad.train(env, steps=200, **options).result["return"]["mean"]


def test_actors_import_the_callers_module_and_not_the_current_folders():
    Path("envs.py").write_text(SOURCE.format(-1.0))
    Path("other").mkdir()
    Path("other/envs.py").write_text(SOURCE.format(1.0))
    Path("other/main.py").write_text(
        "import envs, fitgrad\nprint(fitgrad.train(envs.Paying, steps=200).result['return']['mean'])"
    )
    assert subprocess.run([sys.executable, "other/main.py"], capture_output=True, text=True, check=True).stdout == "1.0\n"


def test_arguments_of_any_type_arrive_as_they_are():
    mode = enum.Enum("Mode", "EASY HARD")
    given = {"mode": mode.HARD, "goal": np.ones(2), "cap": float("inf"), "file": Path("a"), "list": [np.float64(1)], "name": "1"}
    types = {key: type(value).__name__ for key, value in given.items()}

    def make(**got):
        is_same = {key: type(value).__name__ for key, value in got.items()} == types and got["mode"] is mode.HARD
        return Paying(lambda: float(is_same and got["list"] == [1]))

    assert earned(make, env_arg=given) == 1
    lake = {"desc": np.array([list("SG")], dtype="c"), "is_slippery": False}
    assert earned("gym:FrozenLake-v1", env_arg=lake, out="lake") == 1
    with pytest.raises(ValueError, match="`desc` was a Python object"):
        fitgrad.train(out="lake", resume=True, steps=400)


def test_the_callers_registrations_win_over_gymnasiums_own(monkeypatch):
    for name in ("Dry-v0", "FrozenLake-v1"):
        options = {"kwargs": {"desc": ["SG"], "is_slippery": False}, "max_episode_steps": 100}
        spec = gymnasium.envs.registration.EnvSpec(name, "gymnasium.envs.toy_text:FrozenLakeEnv", **options)
        monkeypatch.setitem(gymnasium.registry, name, spec)
        assert earned(lambda name=name: gymnasium.make(name)) == 1


def test_an_instance_and_a_callback_stay_on_the_callers_thread():
    database, own = sqlite3.connect(":memory:"), threading.local()
    own.pay = 2.0
    env = Paying(lambda: database.execute("select ?", [own.pay]).fetchone()[0])
    assert earned(env, callback=lambda record: own.pay) == 2


def test_ctrl_c_in_an_instances_step_is_no_failure_of_the_episode():
    def pay():
        if Path("run/progress.jsonl").exists() and Path("run/progress.jsonl").stat().st_size:
            os.kill(os.getpid(), signal.SIGINT)
        return 0.0

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fitgrad.train(Paying(pay), steps=10**9, out="run")
    assert (
        '"stopped": "interrupted"' in Path("run/result.json").read_text() and '"count": 0' in Path("run/result.json").read_text()
    )


def trained_steps(seed):
    log = fitgrad.collect("CartPole-v1", episodes=20, out=f"{seed}.csv")
    fitgrad.train(data=log, discount=0.5)
    return fitgrad.train("CartPole-v1", steps=600, seed=seed).result["steps"]


def test_a_forked_child_trains_after_its_parent_has():
    trained_steps(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(trained_steps, [1]).get(timeout=120) >= 600


def test_onnx_agrees_with_predict_for_doubles_far_from_zero():
    run = fitgrad.train(lambda: Gauge(1.7e9, np.float64), steps=1500)
    observations = np.column_stack([1.7e9 + np.linspace(-1, 1, 50), np.full(50, 1000.0)])
    actions = run.policy.predict(observations, deterministic=True)[0]
    assert actions.std() > 0.4 and exported(run, observations)["action"] == pytest.approx(actions, abs=1e-4)


def test_onnx_takes_the_state_in_which_a_tables_episodes_end():
    found = exported(fitgrad.train("FrozenLake-v1", steps=500), np.array([14, 15]))
    assert found["probabilities"][1].tolist() == [0.25] * 4
