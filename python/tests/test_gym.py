import json
import os
import shutil
import signal
import subprocess
import threading
import time

import fitgrad
import gymnasium
import numpy as np
import pandas as pd
import pytest
from oddities import Echo, Gauge, Lamps, Masked, Throttle, score


def command(line):
    return subprocess.run(["fitgrad", *line.split()], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "steps", "episodes", "goal"),
    [("CartPole-v1", 12_000, 50, 475), ("Blackjack-v1", 150_000, 50_000, -0.07), ("FrozenLake8x8-v1", 60_000, 1000, 0.75)],
)
def test_gymnasium_itself_scores_the_policy(name, steps, episodes, goal):
    runs = [fitgrad.train(f"gym:{name}", steps=steps, seed=seed) for seed in range(3)]
    assert np.median([score(fitgrad.Policy.load(run.out, seed=0), gymnasium.make(name), episodes) for run in runs]) >= goal
    assert pd.DataFrame(runs[0].history).steps.iloc[-1] == runs[0].result["steps"]


@pytest.mark.parametrize("kind", ["discrete", "tuple", "multi", "dict", "mixed"])
def test_spaces_of_every_kind_are_learned(kind):
    run = fitgrad.train(lambda: Echo(kind), steps=4000)
    assert (run.out / "policy.csv").exists() == (kind != "mixed")
    assert score(run.policy, Echo(kind), 200) > 0.9


@pytest.mark.parametrize("estimator", ["fitted", "variational"])
@pytest.mark.parametrize(("offset", "dtype"), [(1000, np.float32), (1e9, np.float64)])
def test_a_large_reading_is_learned_from_as_a_small_one_is(estimator, offset, dtype):
    run = fitgrad.train(lambda: Gauge(offset, dtype), estimator=estimator, steps=2000 if estimator == "fitted" else 40_000)
    assert score(run.policy, Gauge(offset, dtype), 200) > -0.1, "ignoring the reading scores -0.5"


def test_a_policy_records_the_shape_and_type_of_its_observations():
    run = fitgrad.train(Lamps, steps=1000)
    data = (run.out / "policy.safetensors").read_bytes()
    header = json.loads(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["fitgrad"])
    assert header["version"] == 2
    assert header["policy"]["network"]["parts"] == [{"name": "image", "shape": [2, 3], "element": "byte"}]
    assert score(run.policy, Lamps(), 50) == 1


def test_keywords_are_typed():
    run = fitgrad.train("gym:FrozenLake-v1", env_arg={"is_slippery": np.False_}, steps=np.int64(3000), discount=np.float32(0.5))
    assert run.result["utility"]["estimate"] == pytest.approx(0.5**5, rel=0.02)
    limited = fitgrad.train("FrozenLake-v1", steps=300, limit={"reward": 5, "cost": 5})
    assert '["reward=5", "cost=5"]' in (limited.out / "run.toml").read_text()
    with pytest.raises(ValueError, match="one value"):
        fitgrad.train("Taxi-v4", seed=[0, 1])
    assert "atoms = 16" in (fitgrad.train("CartPole-v1", steps=300, learning={"atoms": 16}).out / "run.toml").read_text()


def test_unsupported_spaces_and_names_are_refused():
    with pytest.raises(ValueError, match="Text observations"):
        fitgrad.train(Echo, env_arg={"kind": "text"})
    with pytest.raises(ValueError, match="CartPole"):
        fitgrad.train("gym:CartPol-v1")
    with pytest.raises(TypeError, match="stepz"):
        fitgrad.train("Taxi-v4", stepz=5)
    with pytest.raises(TypeError, match="function"):
        fitgrad.train(42)


def test_an_environment_registered_in_this_process_reaches_the_actors():
    gymnasium.register("Local-v0", lambda **_: Echo("tuple"))
    assert fitgrad.train("gym:Local-v0", steps=500).policy.predict((1, -1), deterministic=True) == (-1, None)


def test_a_function_may_make_an_environment_that_only_this_process_registered():
    gymnasium.register("Inner-v0", lambda **_: Echo("tuple"))
    assert fitgrad.train(lambda: gymnasium.make("Inner-v0"), steps=500).policy.predict((1, -1), deterministic=True) == (-1, None)


def test_the_command_takes_a_module_and_arguments_and_keeps_its_output_clean():
    env = "--env gym:oddities:Echo-v0 --env-arg kind=tuple --env-arg fault=print"
    assert json.loads(command(f"train {env} --steps 500 --out run --json").stdout)["steps"] >= 500
    assert json.loads(command(f"evaluate {env} --policy run --json").stdout)["mean_return"] == 1
    assert command(f"collect {env} --episodes 5 --out log.csv").returncode == 0
    assert len(pd.read_csv("log.csv")) == 5


@pytest.mark.parametrize(
    ("fault", "words"), [("raise", ["Traceback", "oddities.py", "the gearbox jammed"]), ("nan", ["reward", "NaN"])]
)
def test_a_failure_reaches_the_user_with_the_actors_name(fault, words):
    done = command(f"train --env gym:oddities:Echo-v0 --env-arg fault={fault}")
    assert done.returncode == 1
    assert all(word in done.stderr for word in [*words, "actor local-0"]), done.stderr


def test_a_hung_simulator_loses_its_order_to_another_actor():
    fitgrad.train(Echo, env_arg={"fault": "hang"}, steps=3000, actors=2, out="run")
    assert os.path.exists("hung")
    assert (fitgrad.train(Echo, steps=3000, parallel=2).out / "policy.csv").read_text() == open("run/policy.csv").read()  # noqa: SIM115


@pytest.mark.parametrize("vector", [False, True])
def test_masks_are_honoured(vector):
    run = fitgrad.train(lambda: Masked(vector), steps=2000)
    assert run.policy.predict(Masked(vector).view, deterministic=True, action_mask=[1, 1, 0])[0] == 1


def test_a_cost_from_info_is_limited():
    run = fitgrad.train(Throttle, limit={"cost": 4}, steps=20_000)
    log = pd.read_csv(fitgrad.collect(Throttle, run.policy, episodes=5000, out="log.csv"))
    assert log.cost.mean() <= 4 and log.reward.mean() > 1.5
    with pytest.raises(RuntimeError, match="info has no `fuel`"):
        fitgrad.train(Throttle, limit={"fuel": 1})


@pytest.mark.parametrize("name", ["Taxi-v4", "Pendulum-v1"])
def test_a_seeded_run_repeats_with_any_number_of_actors(name):
    runs = [fitgrad.train(f"gym:{name}", steps=6000, seed=3, actors=actors, parallel=2) for actors in (1, 3)]
    assert len({(run.out / "policy.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize("name", ["gym-network", "gym-table"])
def test_a_stored_run_of_format_1_goes_on(name):
    shutil.copytree(f"tests/stored/1/{name}", "run")
    before = pd.read_json("run/progress.jsonl", lines=True)
    run = fitgrad.train(out="run", resume=True, steps=3000)
    assert run.result["resumed_from_steps"] == before.steps.iloc[-1] and run.result["steps"] >= 3000


def test_training_releases_the_gil_and_honours_ctrl_c(scratch):
    def interrupt():
        while not (scratch / "run/progress.jsonl").exists() or not (scratch / "run/progress.jsonl").read_text():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fitgrad.train("FrozenLake-v1", steps=10**10, out="run")
    assert fitgrad.Policy.load("run").actions == [0, 1, 2, 3]


class Week(gymnasium.Env):
    """Five days, the last of which cuts the episode short. Saving raises what each later day of spending pays."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, table):
        self.observation_space = gymnasium.spaces.MultiDiscrete([6, 6]) if table else gymnasium.spaces.Box(0, 5, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, self.observation_space.dtype)
        return self.state, {}

    def step(self, action):
        reward = 0.0 if action else 1.0 + float(self.state[0])
        self.state = self.state + np.array([action, 1], self.state.dtype)
        return self.state, reward, False, bool(self.state[1] == 5), {"cost": float(action)}


@pytest.mark.parametrize("table", [True, False])
def test_short_episodes_give_a_true_return_and_an_interval_that_owns_up(table):
    run = fitgrad.train(Week, env_arg={"table": table}, steps=5000, episode_limit={"cost": 6})
    result, fresh = run.result, fitgrad.evaluate(Week, run.policy, env_arg={"table": table}, episodes=2000)
    assert result["episode_length"] == 5 and result["limits"][0]["kept"]
    assert result["return"]["mean"] == pytest.approx(fresh["mean_return"], abs=0.1 + 4 * result["return"]["std_error"])
    assert result["utility"]["lower"] <= result["return"]["mean"] and result["utility"]["upper"] > 100
    assert result["utility"]["std_error"] > 20


def test_a_tolerance_with_no_declared_range_ends_with_the_reason():
    result = fitgrad.train(Week, env_arg={"table": True}, tolerance=0.1).result
    assert result["stopped"] == "stalled" and result["suboptimality_bound"] is None and "--range" in result["reason"]


def test_nothing_is_expected_beyond_a_cut_that_the_observation_counts_down_to():
    assert fitgrad.train(Week, env_arg={"table": False}, steps=5000).result["return"]["mean"] == pytest.approx(9, abs=0.1)
