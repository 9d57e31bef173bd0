"""Small environments with the traits that trip trainers up."""

import json
import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


def score(policy, env, episodes):
    total = 0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.predict(observation)[0])
            total, over = total + reward, terminated or truncated
    return total / episodes


def exported(run, observations):
    """The outputs of a run's ONNX graph."""
    import onnxruntime

    import onnx

    subprocess.run(["fitgrad", "export", "--policy", run.out, "--out", "policy.onnx"], check=True)
    onnx.checker.check_model("policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"observation": observations}), strict=True))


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
            time.sleep(1000)
        return self.show(self.cue), np.nan if self.fault == "nan" else float(action == self.cue), True, True, {}


class Flaky(gymnasium.Env):
    """Pays for naming a sign. In an actor it has its `fault` `after` some steps, or at once in each episode whose seed is `cursed`."""

    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, after=None, cursed=None, length=30, pause=0):
        bounds = np.float32(json.loads(os.environ.get("FLAKY_BOUNDS", "[1, 1]")))
        self.observation_space, self.length, self.pause = spaces.Box(-bounds, bounds), length, pause
        self.fault, self.after, self.cursed, self.steps, self.junk = fault, after, cursed, 0, []
        if "actor" in sys.argv and len(bounds) == 2:
            with open("actors", "a") as actors, open("servers", "a") as servers:
                print(os.getpid(), file=actors)
                print(subprocess.Popen(["sleep", "600"]).pid, file=servers)

    def show(self):
        self.shown = self.np_random.uniform(-1, 1, self.observation_space.shape).astype("f")
        return self.shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.is_cursed = 0, self.cursed and seed % self.cursed == 1
        return self.show(), {}

    def step(self, action):
        self.time, self.steps, reward = self.time + 1, self.steps + 1, float(action == (self.shown[0] > 0))
        time.sleep(self.pause)
        if self.fault == "drop" and self.steps >= self.after:
            raise ConnectionError("the link is down")
        match self.fault if self.is_cursed or self.steps == self.after else None:
            case "raise":
                raise RuntimeError("the solver diverged")
            case "nan":
                reward = np.nan
            case "crash":
                os.abort()
            case "hang":
                time.sleep(600)
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "leak":
                self.junk.append(b"x" * (600 << 20))
        return self.show(), reward, self.time == self.length, False, {}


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


class Cued(gymnasium.Env):
    """Ten steps, each of which pays by its action and a cue between -1 and 1. The cue is shown shifted and scaled."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, space=None, pay=None, shift=0, scale=1):
        self.action_space, self.pay = space or spaces.Discrete(2), pay or (lambda action, cue: float(action == (cue > 0)))
        self.shift, self.scale = shift, scale

    def look(self):
        self.cue = self.np_random.uniform(-1, 1)
        return np.array([self.shift + self.scale * self.cue])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.look(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.left = self.pay(action, self.cue), self.left - 1
        return self.look(), reward, self.left == 0, False, {}


class Picker(gymnasium.Env):
    """Picks three of five items that are worth 1 to 5. Only the mask forbids repeats."""

    action_space = spaces.Discrete(5)

    def __init__(self, source, table):
        self.source, self.name = source, "action_mask" if source == "observation" else "free"
        picked = spaces.MultiDiscrete([4]) if table else spaces.Box(0, 3, (1,), np.int64)
        self.observation_space = spaces.Dict({self.name: spaces.MultiBinary(5), "picked": picked})
        if source == "method":
            self.action_masks = lambda: self.free.astype(bool)

    def look(self):
        observation = {self.name: self.free.copy(), "picked": np.array([5 - self.free.sum()])}
        return observation, {"action_mask": self.free} if self.source == "info" and not self.free.all() else {}

    def reset(self, *, seed=None, options=None):
        self.free = np.ones(5, np.int8)
        return self.look()

    def step(self, action):
        assert self.free[action]
        self.free[action] = 0
        observation, info = self.look()
        return observation, action + 1.0, self.free.sum() == 2, False, info


class Spot(gymnasium.Env):
    """Pays 1 for naming the half of an image that has a red spot. A green one distracts, and in a Dict a flag overrules it."""

    action_space = spaces.Discrete(2)

    def __init__(self, layout="last"):
        self.layout = layout
        self.observation_space = spaces.Box(0, 255, (3, 10, 10) if layout == "first" else (10, 10, 3), np.uint8)
        if layout == "dict":
            self.observation_space = spaces.Dict(
                flag=spaces.Discrete(2), image=spaces.MultiBinary((10, 10, 3)), task=spaces.Text(9)
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        image, (y, x, v, u) = np.zeros((10, 10, 3), np.uint8), self.np_random.integers(10, size=4)
        image[y, x, 0] = image[v, u, 1] = 255
        flag = self.layout == "dict" and int(self.np_random.integers(2))
        self.answer = flag or x >= 5
        self.view = {
            "last": image,
            "first": image.transpose(2, 0, 1),
            "dict": {"flag": flag, "image": image > 0, "task": "find"},
        }[self.layout]
        return self.view, {}

    def step(self, action):
        return self.view, float(action == self.answer), True, False, {}


class Switches(gymnasium.Env):
    """An image in, and an action of several parts out."""

    observation_space = spaces.MultiBinary((5, 5))
    action_space = spaces.Dict(dial=spaces.Box(3, np.inf, (1,)), switches=spaces.MultiDiscrete([2, 3]))

    def reset(self, *, seed=None, options=None):
        self.view = (np.arange(25).reshape(5, 5) % (2 + seed % 5) == 0).astype(np.int8)
        return self.view, {}

    def step(self, action):
        return self.view, action["switches"].sum() - abs(action["dial"][0] - self.view.sum()), True, False, {}


class Licensed(Cued):
    """Holds the only licence, and starts a server. It also prints from below Python, and reads standard input."""

    def __init__(self, fault=None):
        super().__init__()
        open("licence", "x").close()
        self.fault, self.server = fault, subprocess.Popen(["sleep", "600"])
        with open("servers", "a") as servers:
            print(self.server.pid, file=servers)
        os.write(1, b"licensed to you\n")
        self.is_actor = "actor" in sys.argv

    def step(self, action):
        if self.is_actor:
            sys.stdin.read()
            if self.fault == "raise":
                raise ZeroDivisionError
        return super().step(action)

    def close(self):
        os.remove("licence")
        if not (self.fault == "forget" and self.is_actor):
            self.server.kill()
            self.server.wait()


gymnasium.register("Echo-v0", Echo, disable_env_checker=True)
gymnasium.register("Licensed-v0", Licensed)
gymnasium.register("Flaky-v0", "oddities:Flaky")
