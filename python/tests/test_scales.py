"""Rewards and observations of any scale, and the choice between a table and a network."""

import fitgrad
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from oddities import score


class Tank(gymnasium.Env):
    """Buy or sell a unit at a random price. The tank holds two, and overfilling or overdrawing it only costs a `fine`."""

    observation_space, action_space = spaces.Box(0, np.float32([1, 2])), spaces.Discrete(3)

    def __init__(self, fine, unit):
        self.fine, self.unit = fine, unit

    def show(self):
        self.price = self.np_random.random()
        return np.float32([self.price, self.level])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = 0, 0
        return self.show(), {}

    def step(self, action):
        bought, self.time = int(action) - 1, self.time + 1
        fits = 0 <= self.level + bought <= 2
        reward = -bought * self.price if fits else -self.fine
        self.level += bought * fits
        return self.show(), self.unit * reward, False, self.time == 50, {}


@pytest.mark.parametrize(("fine", "unit", "bar"), [(1, 1e-7, 7), (1e4, 1, 4)])
def test_a_huge_penalty_or_tiny_rewards_do_not_hide_the_rest(fine, unit, bar):
    # Trading at a price of a half, and never paying the fine, earns 7.9. Staying idle earns nothing.
    env = Tank(fine, unit)
    assert score(fitgrad.train(env, steps=15_000, quiet=True).policy, env, 100) / unit > bar


class Sensor(gymnasium.Env):
    """Pays for naming the sign of the first of four readings, which one time in fifty is missing and shows as -9999."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2)

    def show(self):
        readings = self.np_random.normal(size=4).astype("f")
        self.answer = readings[0] > 0
        readings[0] = -9999 if self.np_random.random() < 0.02 else readings[0]
        return readings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        reward = float(action == self.answer)
        return self.show(), reward, self.np_random.random() < 0.1, False, {}


def test_a_sentinel_does_not_hide_the_other_readings():
    policy = fitgrad.train(Sensor, steps=3000, discount=0.5, quiet=True).policy
    rows = np.random.default_rng(0).normal(size=(500, 4))
    assert np.mean(policy.predict(rows, deterministic=True)[0] == (rows[:, 0] > 0)) > 0.93


class Shown(gymnasium.Env):
    """One step, which pays for naming whether the observation's first number is its space's least."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == (np.ravel(self.shown)[0] == 0)), True, False, {}


@pytest.mark.parametrize(
    ("space", "is_image"),
    [
        (spaces.Box(0, 1, (8, 8, 3)), True),
        (spaces.Box(-np.inf, np.inf, (2, 8, 8), np.float64), True),
        (spaces.Box(0, 1, (8, 8)), True),
        (spaces.Box(-np.inf, np.inf, (8, 8)), False),
        (spaces.Box(0, np.float32(np.tile(np.arange(1, 9), (8, 1)))), False),
    ],
)
def test_a_grid_of_floats_is_an_image_unless_it_may_be_a_table_of_readings(space, is_image):
    run = fitgrad.train(Shown(space), steps=100, quiet=True)
    assert (b"weight.image.0" in (run.out / "policy.safetensors").read_bytes()) == is_image


def test_a_finite_space_gets_a_table_only_if_the_budget_can_fill_it():
    small, large = (Shown(spaces.MultiBinary(bits)) for bits in (3, 14))
    assert (fitgrad.train(small, steps=2000, quiet=True).out / "policy.csv").exists()
    assert (fitgrad.train(large, steps=2000, policy="tabular", quiet=True).out / "policy.csv").exists()
    run = fitgrad.train(large, steps=2000, quiet=True)
    assert not (run.out / "policy.csv").exists() and score(run.policy, large, 200) > 0.95
    assert fitgrad.train(large, steps=3000, out=run.out, resume=True, quiet=True).result["resumed_from_steps"] > 0
