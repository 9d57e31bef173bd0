"""`Sleepy-v0`: a walk on a ring, which takes a millisecond for each step."""

import time
from typing import Any

import gymnasium


class Sleepy(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Discrete(8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        self.place = 0
        return self.place, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        time.sleep(0.001)
        self.place = (self.place + 2 * action - 1) % 8
        return self.place, float(self.place == 3), False, False, {}


gymnasium.register("Sleepy-v0", "sleepy:Sleepy", max_episode_steps=20)
