"""`Sleepy-v0`: names the sign of a number, and takes `pause` seconds over each step."""

import time
from typing import Any

import gymnasium
import numpy as np


class Sleepy(gymnasium.Env[Any, Any]):
    """Episodes have 200 steps. If they are `uneven`, one in twenty has 1,000 and the others 10."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pause: float = 0.005, uneven: bool = False) -> None:
        self.pause, self.uneven = pause, uneven

    def show(self) -> Any:
        self.shown = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.shown

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.left = (1000 if self.np_random.random() < 0.05 else 10) if self.uneven else 200
        return self.show(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time.sleep(self.pause)
        reward, self.left = float(action == (self.shown[0] > 0)), self.left - 1
        return self.show(), reward, self.left == 0, False, {}


gymnasium.register("Sleepy-v0", "sleepy:Sleepy")
