"""Small environments with the traits that trip trainers up."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """Pays 1 for the action that names the cue. The spaces start away from zero."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, kind="discrete", fault=None):
        cue = spaces.Discrete(3, start=-1)
        self.fault = fault
        self.observation_space, self.show = {
            "discrete": (cue, lambda x: x),
            "tuple": (spaces.Tuple([spaces.Discrete(2), cue]), lambda x: (1, np.int64(x))),
            "multi": (spaces.MultiDiscrete([3, 2], start=[-1, 5]), lambda x: np.array([x, 6])),
            "dict": (spaces.Dict([("z", cue), ("a", spaces.Discrete(2))]), lambda x: {"z": x, "a": 0}),
            "mixed": (spaces.Dict(b=spaces.Box(-3.4e38, 3.4e38, (2, 2)), a=cue), lambda x: {"b": np.ones((2, 2), "f"), "a": x}),
            "text": (spaces.Text(4), str),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(-1, 2))
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.fault == "raise":
            raise ZeroDivisionError("the gearbox jammed")
        if self.fault == "print":
            print("chatter")
        if (
            self.fault == "hang"
            and not os.path.exists("hung")
            and self.np_random.random() < 0.02
            and os.path.exists("run/join.toml")
        ):
            open("hung", "w").close()
            __import__("time").sleep(1000)
        return self.show(self.cue), np.nan if self.fault == "nan" else float(action == self.cue), True, True, {}


class Masked(gymnasium.Env):
    """The action that would pay the most is not allowed."""

    action_space = spaces.Discrete(3)

    def __init__(self, vector=False):
        self.observation_space = spaces.Box(0, 1, (1,)) if vector else spaces.Discrete(1)
        self.view = np.zeros(1, np.float32) if vector else 0

    def reset(self, *, seed=None, options=None):
        return self.view, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action != 2
        return self.view, float(action), True, False, {"action_mask": np.array([1, 1, 0], np.int8)}


class Throttle(gymnasium.Env):
    """Reward and cost both rise with a continuous action."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(0, 4, (1, 1), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("f"), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.zeros(1, "f"), action.item(), True, False, {"cost": action.item() ** 2}


class Gauge(gymnasium.Env):
    """The best action is a small change in a large reading."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, offset, dtype):
        self.offset, self.observation_space = offset, spaces.Box(-np.inf, np.inf, (2,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.best = self.np_random.uniform(-1, 1)
        return np.array([self.offset + self.best, 1000], self.observation_space.dtype), {}

    def step(self, action):
        view = np.array([self.offset, 1000], self.observation_space.dtype)
        return view, -abs(action.item() - self.best), True, False, {}


class Lamps(gymnasium.Env):
    """Pays 1 for naming the row of a small image that is lit."""

    observation_space = spaces.Dict(image=spaces.Box(0, 255, (2, 3), np.uint8))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.image = self.np_random.integers(2), np.zeros((2, 3), np.uint8)
        self.image[self.row] = 255
        return {"image": self.image}, {}

    def step(self, action):
        return {"image": self.image}, float(action == self.row), True, False, {}


gymnasium.register("Echo-v0", Echo, disable_env_checker=True)
