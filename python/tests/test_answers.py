"""A run's answer is true, and no worse than what it began with."""

import json
import subprocess
from pathlib import Path

import fitgrad
import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from oddities import Cued


class Clock(gymnasium.Env):
    """Lasts `length` steps, or for ever. A step pays `pay(action, time)`, and nothing declares a limit."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=None, pay=lambda action, time: float(action), terminates=False, info=lambda action, time: {}):
        self.length, self.pay, self.terminates, self.info = length, pay, terminates, info

    def look(self):
        return self.np_random.uniform(-1, 1, 1).astype("f")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        self.time += 1
        is_over = self.time == self.length
        ends = (is_over and self.terminates, is_over and not self.terminates)
        return self.look(), self.pay(action, self.time), *ends, self.info(action, self.time)


class Lock(gymnasium.Env):
    """One of two keys fits, and nothing shows which. Uniform tries cost 2 on average, and always the same key 20.5."""

    action_space = spaces.Discrete(2)

    def __init__(self, table):
        self.observation_space, self.view = (spaces.Discrete(1), 0) if table else (spaces.Box(0, 1, (1,)), np.zeros(1, "f"))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.key, self.tries = self.np_random.integers(2), 0
        return self.view, {}

    def step(self, action):
        self.tries += 1
        return self.view, -1.0 - 0.01 * action, bool(action == self.key), self.tries == 40, {}


def kinds(result):
    return [finding["kind"] for finding in result["findings"]]


@pytest.mark.parametrize("declared", [False, True])
def test_an_episode_of_a_third_of_the_budget_is_seen_whole_whatever_the_discount(declared):
    def make():
        return gymnasium.wrappers.TimeLimit(Clock(), 4000) if declared else Clock(4000)

    run = fitgrad.train(make, steps=12_000, discount=0.9)
    result = run.result
    assert (result["episode_length"], result["return"]["unfinished"]) == (4000, 0) and result["return"]["mean"] > 3900
    assert result["steps"] <= 13_200 and result["updates"] > 20
    assert fitgrad.evaluate(make, run.policy, episodes=2, discount=0.9)["episode_length"] == 4000
    assert len(pd.read_csv(fitgrad.collect(make, episodes=1, discount=0.9, out="log.csv"))) == 4000


@pytest.mark.parametrize("options", [{}, {"estimator": "variational"}])
def test_a_late_failure_counts(options):
    def make():
        return Clock(200, lambda action, time: -1000.0 if time == 200 else float(action), terminates=True)

    result = fitgrad.train(make, steps=8000, discount=0.9, **options).result
    assert result["episode_length"] == 200 and result["return"]["mean"] < -800 and result["start_return"]["mean"] < -850


def test_an_endless_task_restarts_and_says_over_how_many_steps_it_was_measured():
    for result in (fitgrad.train(Clock, steps=6000, discount=0.9).result, fitgrad.evaluate(Clock, episodes=30, discount=0.9)):
        assert result["episodes"] >= 30 and result["return"]["unfinished"] == result["return"]["episodes"]
        assert result["episode_length"] == 88 and "first 88 steps" in result["findings"][-1]["message"]


def test_a_reward_past_the_discounts_reach_leaves_no_worse_a_policy_than_uniform():
    class Savings(Clock):
        def step(self, action):
            self.saved = (self.saved if self.time else 0) + action
            observation, _, is_over, *rest = super().step(action)
            return observation, (self.saved * is_over - 0.1 * action) / 1000, is_over, *rest

    run = fitgrad.train(lambda: Savings(1000, terminates=True), steps=30_000)
    assert run.result["start_return"]["mean"] == pytest.approx(0.45, abs=0.05)
    assert fitgrad.evaluate(Savings(1000, terminates=True), run.policy, episodes=5)["mean_return"] > 0.42


@pytest.mark.parametrize("table", [False, True])
def test_randomness_stays_where_a_fixed_rule_would_be_worse(table):
    run = fitgrad.train(Lock, env_arg={"table": table}, steps=6000)
    assert fitgrad.evaluate(Lock(table), run.policy, episodes=2000)["mean_return"] > -2.6 and run.policy.must_be_sampled
    assert "no-gain" in kinds(run.result)


def test_a_tables_estimate_gives_way_to_episodes_that_contradict_its_model():
    class Fixed(Clock):
        observation_space = spaces.Discrete(1)

        def look(self):
            return 0

    found = fitgrad.evaluate(Fixed(50, lambda action, time: 1.0, terminates=True), episodes=500)
    assert found["utility"]["estimate"] == pytest.approx((1 - 0.99**50) / 0.01)


def test_the_interval_holds_the_return_though_it_rests_on_a_few_episodes():
    hits = []
    for seed in range(6):
        run = fitgrad.train("Pendulum-v1", steps=6000, discount=0.97, seed=seed)
        found, truth = run.result["return"], fitgrad.evaluate("Pendulum-v1", run.policy, episodes=500)["mean_return"]
        assert found["episodes"] <= 3 and found["upper"] - found["lower"] < 900
        hits.append(found["lower"] <= truth <= found["upper"])
    assert all(hits)


def test_fine_tuning_keeps_the_discount_and_the_return():
    first = fitgrad.train("Pendulum-v1", steps=8000, discount=0.97)
    before = fitgrad.evaluate("Pendulum-v1", first.policy, episodes=200)["mean_return"]
    for seed, (start, steps) in enumerate([(first.out, 2000), (first.policy, 4000)], start=1):
        run = fitgrad.train("Pendulum-v1", policy=start, steps=steps, seed=seed)
        assert "discount = 0.97" in (run.out / "run.toml").read_text() and run.result["start_return"]["mean"] > -500
        assert fitgrad.evaluate("Pendulum-v1", run.policy, episodes=200)["mean_return"] > before - 50


def test_fine_tuning_follows_a_change_of_the_task():
    first = fitgrad.train(Cued, steps=2000)
    run = fitgrad.train(lambda: Cued(pay=lambda action, cue: float(action == (cue > 0.6))), policy=first.policy, steps=3000)
    assert run.result["start_return"]["mean"] == pytest.approx(7, abs=1) and run.result["return"]["mean"] > 9.3


def test_a_short_run_that_is_extended_learns():
    first = fitgrad.train("Acrobot-v1", steps=4000)
    run = fitgrad.train(out=first.out, resume=True, steps=20_000, replay_size=64, round_steps=2)
    assert fitgrad.evaluate("Acrobot-v1", run.policy)["mean_return"] > -110


def test_random_actions_are_uniform_and_logged_as_sent():
    log = pd.read_csv(fitgrad.collect("gym:Pendulum-v1", episodes=50, out="log.csv"))
    assert np.histogram(log.action_0, bins=4, range=(-2, 2))[0] / len(log) == pytest.approx([0.25] * 4, abs=0.02)
    assert log.action_0.abs().max() <= 2 and np.allclose(log.probability, 0.25)
    log = pd.read_csv(fitgrad.collect(Cued(spaces.Box(0, np.inf, (1,)), lambda *_: 0.0), episodes=20, out="half.csv"))
    assert log.action_0.min() == 0


def test_success_and_tracked_keys_are_reported_beside_the_return():
    def info(action, time):
        return {"fuel": 0.5, "is_success": bool(action)} if time > 2 else {"fuel": 0.5}

    run = fitgrad.train(lambda: Clock(4, info=info), steps=4000, track=["fuel", "fule"])
    result, found = run.result, fitgrad.evaluate(Clock(4, info=info), episodes=1000, track="fuel")
    assert result["success_rate"] == run.history[-1]["success_rate"] == 1 and result["episode_totals"]["fuel"]["mean"] == 2
    assert 0.1 < result["start_return"]["success_rate"] < 0.9 and kinds(result) == ["never-tracked"]
    assert found["success_rate"] == pytest.approx(0.5, abs=0.06) and found["episode_totals"]["fuel"]["mean"] == 2
    page = (run.out / "report.html").read_text()
    assert page.index("fule") < page.index("mean return") < page.index("success rate")
    assert all(words in page for words in ("the start", "Critic&#39;s loss", "Policy&#39;s entropy", "fuel in an episode"))
    plain = fitgrad.train(lambda: Clock(4), steps=500)
    assert "success" not in json.dumps([plain.result["episode_totals"], list(plain.result), plain.history])


def test_a_run_says_what_a_colleague_would_notice():
    class Quitting(Clock):
        def step(self, action):
            observation, _, _, truncated, info = super().step(action)
            return observation, -1.0, bool(action), truncated, info

    assert kinds(fitgrad.train(lambda: Clock(10, lambda *_: 0.0), steps=1000).result) == ["no-reward"]
    assert "early-ends" in kinds(fitgrad.train(lambda: gymnasium.wrappers.TimeLimit(Quitting(), 100), steps=2000).result)
    assert kinds(fitgrad.train(lambda: Cued(spaces.Box(-1, 1, (1,)), lambda action, cue: action[0]), steps=3000).result) == [
        "at-bounds"
    ]
    assert "still-rising" in kinds(fitgrad.train("Pendulum-v1", estimator="variational", steps=40_000).result)
    assert kinds(fitgrad.train(Cued, steps=3000).result) == []


def test_the_terminal_leads_with_the_return_and_shows_the_utility_only_as_a_goal():
    def printed(*options):
        words = ["fitgrad", "train", "--env", "FrozenLake-v1", "--steps", "5000", "--quiet", *options]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()

    lines = printed("--out", "run")
    assert lines[1].startswith("mean return") and "95% interval" in lines[1] and lines[2].startswith("return of uniform")
    assert all("(standard error)" in line for line in lines if "±" in line)
    assert "estimated utility" not in "".join(lines) + Path("run/report.html").read_text()
    assert any(line.startswith("estimated utility") for line in printed("--discount", "0.9"))
