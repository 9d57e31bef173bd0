"""Registers the tasks of DeepMind Control, from states, for `gym:deepmind:dmc/cheetah-run`. A step repeats its action twice."""

import os
from typing import Any

import gymnasium
import numpy as np

os.environ.setdefault("MUJOCO_GL", "disable")

TASKS = {
    "acrobot": ["swingup"],
    "ball_in_cup": ["catch"],
    "cartpole": ["swingup", "swingup_sparse"],
    "cheetah": ["run"],
    "finger": ["spin", "turn_hard"],
    "fish": ["swim"],
    "hopper": ["hop"],
    "pendulum": ["swingup"],
    "quadruped": ["run", "walk"],
    "reacher": ["hard"],
    "walker": ["run", "walk"],
}
REPEAT = 2


def vector(timestep: Any) -> Any:
    return np.concatenate([np.ravel(array) for array in timestep.observation.values()]).astype(np.float32)


class Task(gymnasium.Env[Any, Any]):
    def __init__(self, domain: str, task: str) -> None:
        from dm_control import suite

        self.inner = suite.load(domain, task)
        actions = self.inner.action_spec()
        self.action_space = gymnasium.spaces.Box(actions.minimum.astype(np.float32), actions.maximum.astype(np.float32))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, vector(self.inner.reset()).shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.inner.task.random.seed(int(self.np_random.integers(2**31)))
        return vector(self.inner.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        timesteps = [self.inner.step(action) for _ in range(REPEAT)]
        return vector(timesteps[-1]), sum(timestep.reward for timestep in timesteps), False, timesteps[-1].last(), {}


for domain, tasks in TASKS.items():
    for task in tasks:
        arguments = {"domain": domain, "task": task}
        gymnasium.register(f"dmc/{domain}-{task}", f"{__name__}:Task", kwargs=arguments, max_episode_steps=1000 // REPEAT)
