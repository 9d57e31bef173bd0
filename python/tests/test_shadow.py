"""Utilities of vectors, by shadow rewards that are learned or estimated."""

import fitgrad
import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

LAKE = {"discount": 0.9, "quiet": True}


def lake():
    """FrozenLake, whose observation is its row and its column."""
    env = gymnasium.make("FrozenLake-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda state: np.float32(divmod(state, 4)) / 3, spaces.Box(0, 1, (2,)))


def exact(policy, **goal):
    """The utility of a network on the lake, by the true model."""
    chances = np.array([policy.probabilities(np.float32(divmod(state, 4)) / 3) for state in range(16)])
    rows = [(s, a, chances[s, a]) for s in range(16) if s not in (5, 7, 11, 12, 15) for a in range(4)]
    table = pd.DataFrame(rows, columns=["state", "action", "probability"])
    return fitgrad.evaluate("FrozenLake-v1", table, episodes=1, **goal, **LAKE)["exact"]["utility"]


def check_against_the_table(goal, own_goal, **method):
    best = fitgrad.solve("FrozenLake-v1", **goal, **LAKE)["optimum"]
    uniform = fitgrad.evaluate("FrozenLake-v1", episodes=1, **goal, **LAKE)["exact"]["utility"]
    run = fitgrad.train(lake, **own_goal, **method, **LAKE)
    truth, found = exact(run.policy, **goal), run.result["utility"]
    # With exact shadow rewards on a grid, `variational` closes half of entropy's gap in these steps.
    assert truth - uniform > (0.4 if "estimator" in method else 0.75) * (best - uniform)
    assert found["lower"] - 0.02 < truth < found["upper"] + 0.02 and found["upper"] - found["lower"] < best - uniform
    return run


METHODS = [{"steps": 20_000}, {"steps": 100_000, "estimator": "variational"}]


@pytest.mark.parametrize("method", METHODS)
def test_the_entropy_of_a_table_given_as_vectors_is_the_exact_one(method):
    run = check_against_the_table({"utility": "entropy"}, {"utility": "entropy"}, **method)
    assert "Leinster" in run.result["utility_estimators"][0] and run.policy.must_be_sampled


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("has_actions", [True, False])
def test_so_is_its_imitation_also_from_observations_alone(method, has_actions):
    teacher = fitgrad.train("FrozenLake-v1", utility={"reward": 20, "entropy": 1}, steps=20_000, **LAKE).policy
    shown = pd.read_csv(fitgrad.collect("FrozenLake-v1", teacher, episodes=300, out="shown.csv", quiet=True))
    shown = shown[["episode", "state", "terminated", *["action"] * has_actions]]
    vectors = shown.drop(columns="state").assign(state_0=shown.state // 4 / 3, state_1=shown.state % 4 / 3)
    goals = [{"utility": "imitation", "demonstrations": log} for log in (shown, vectors)]
    page = (check_against_the_table(*goals, **method).out / "report.html").read_text()
    assert "Where the demonstrations go" in page and "kernel density" in page


class Rows:
    """Diminishing returns on the time in each row of the lake."""

    def features(self, observations, actions):
        row = observations[:, :1] // 4 if observations.shape[1] == 1 else np.round(3 * observations[:, :1])
        return row == np.arange(4)

    def value(self, expected):
        return np.log(expected + 0.1).sum()

    def gradient(self, expected):
        return 1 / (expected + 0.1)


@pytest.mark.parametrize("method", METHODS)
def test_so_is_a_users_function_of_expected_features(method):
    check_against_the_table({"utility": Rows()}, {"utility": Rows()}, **method)


def test_such_a_function_is_checked():
    faults = {
        "finite differences": {"gradient": lambda self, expected: 2 / (expected + 0.1)},
        "not concave": {"value": lambda self, expected: expected @ expected, "gradient": lambda self, expected: 2 * expected},
        "a row for each of": {"features": lambda self, observations, actions: np.ones(3)},
        "features returned NaN": {"features": lambda self, observations, actions: np.full((len(actions), 4), np.nan)},
    }
    for words, methods in faults.items():
        for env in (lake, "FrozenLake-v1"):
            with pytest.raises(ValueError, match=words):
                fitgrad.train(env, utility=type("Faulty", (Rows,), methods)(), steps=1000, **LAKE)


class Walk(gymnasium.Env):
    """A walker in the plane, who sees where it is among `width` numbers of noise. Going right pays, and each axis has a cost."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, width=0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 + width,))

    def look(self):
        return np.float32(np.r_[self.place, self.np_random.normal(size=self.observation_space.shape[0] - 2)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.normal(0, 0.1, 2), 0
        return self.look(), {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        info = {"x": self.place[0], "y": self.place[1], "east": max(action[0], 0), "north": max(action[1], 0)}
        return self.look(), float(action.sum()), False, self.time == 20, info


WALK = {"discount": 1, "horizon": 20, "quiet": True}


def places(policy, **made):
    return pd.read_csv(
        fitgrad.collect(lambda: Walk(**made), policy, episodes=100, signals="x,y", out=f"{id(policy)}.csv", quiet=True)
    )


@pytest.mark.parametrize("over", [[0, 1], ["x", "y"]])
def test_entropy_over_chosen_coordinates_spreads_the_walker(over):
    runs = [fitgrad.train(lambda: Walk(3), utility="entropy", over=over, steps=40_000, seed=seed, **WALK) for seed in range(3)]
    policies = [None, *(run.policy for run in runs)]
    uniform, *trained = (len(places(policy, width=3)[["x", "y"]].round().drop_duplicates()) for policy in policies)
    assert np.median(trained) > 1.4 * uniform
    assert f"Across: {'x' if 'x' in over else 'axis 0'}, " in (runs[0].out / "report.html").read_text()


@pytest.mark.parametrize("width", [40, 3000])
def test_entropy_takes_an_observation_of_any_width(width):
    found = fitgrad.train(lambda: Walk(width), utility="entropy", steps=600, **WALK).result["utility"]
    assert 0 < found["lower"] < found["estimate"] < found["upper"] < 21


def test_two_limits_hold_at_once():
    run = fitgrad.train(Walk, episode_limit={"east": 12, "north": 6}, steps=20_000, **WALK)
    totals = fitgrad.evaluate(Walk, run.policy, episode_limit={"east": 12, "north": 6}, episodes=300, **WALK)["episode_totals"]
    assert totals["east"]["mean"] <= 12 and totals["north"]["mean"] <= 6 and totals["reward"]["mean"] > 0.7 * 18


def test_reward_plus_imitation_keeps_a_limit():
    # The demonstrations go north-west. The reward pulls east, and the limit holds that back.
    shown = pd.DataFrame({"episode": np.repeat(range(5), 20), "state_1": np.tile(0.5 * np.arange(20), 5), "terminated": 0})
    shown = shown.assign(state_0=-shown.state_1, state_1=shown.state_1 + np.random.default_rng(0).normal(0, 0.3, 100))
    goal = {"utility": {"reward": 1, "imitation": 30}, "demonstrations": shown, "over": 1, "episode_limit": {"east": 8}}
    policies = [fitgrad.train(Walk, **goal, steps=20_000, seed=seed, **WALK).policy for seed in range(3)]
    x, y = np.transpose([places(policy).groupby("episode").last()[["x", "y"]].mean() for policy in policies])
    assert x.max() <= 8.2 and np.median(x) > 5 and 8 < np.median(y) < 13, "the reward alone would go to 20 on both axes"


def test_a_run_of_several_sampled_terms_resumes_as_if_it_had_not_stopped():
    fitgrad.collect(Walk, episodes=5, signals="x", out="shown.csv", quiet=True)
    goal = {"utility": ["entropy", "coverage", "imitation", (Rows(), 0.1)], "demonstrations": "shown.csv", "over": ["x", 1]}
    options = {**goal, "steps": 3000, "learning": {"relabelling": 2, "early_steps": 0}, **WALK}
    whole = fitgrad.train(Walk, **options)
    fitgrad.train(Walk, out="run", callback=lambda record: record["steps"] < 1700, **options)
    resumed = fitgrad.train(Walk, out="run", resume=True, **options)
    assert resumed.result["utility"] == whole.result["utility"] and len(whole.result["utility_estimators"]) == 4
    assert (resumed.out / "policy.safetensors").read_bytes() == (whole.out / "policy.safetensors").read_bytes()


class Orchard(gymnasium.Env):
    """Two forks lead to one of four fruits. Only a mix of the first three gives 0.5 of every part of the reward."""

    observation_space, action_space = spaces.Box(0, 3, (2,), np.int32), spaces.Discrete(2)
    FRUITS = np.array([[1.5, 0, 0], [0, 2, 0], [0, 0, 1.2], [0.35, 0.35, 0.35]])

    def reset(self, *, seed=None, options=None):
        self.place = np.int32([0, 0])
        return self.place, {}

    def step(self, action):
        depth, fruit = self.place = np.int32([self.place[0] + 1, 2 * self.place[1] + action])
        return self.place, self.FRUITS[fruit] * (depth == 2), depth == 2, False, {}


def test_the_worst_part_of_a_vector_reward_is_raised_by_a_mix():
    def worst(seed):
        policy = fitgrad.train(Orchard, utility="worst-case", discount=1, steps=20_000, seed=seed, quiet=True).policy
        first, *second = map(policy.probabilities, np.int32([[0, 0], [1, 0], [1, 1]]))
        return ((first[:, None] * second).ravel() @ Orchard.FRUITS).min()

    # One fruit alone gives at most 0.35, and uniform actions 0.39.
    assert np.median([worst(seed) for seed in range(3)]) > 0.42
