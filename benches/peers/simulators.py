"""Two simulators with large spaces."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Inventory(gymnasium.Env[Any, Any]):
    """Three items, with Poisson demand and lost sales. Orders arrive a day later, and share a fixed cost."""

    observation_space = spaces.Box(0, 20, (3,))
    action_space = spaces.MultiDiscrete([8, 8, 8])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = self.np_random.integers(10, size=3)
        return self.stock.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        sales = np.minimum(self.np_random.poisson([2, 3, 4]), self.stock)
        self.stock = (self.stock + action - sales).clip(max=20)
        profit = (5 * sales - 2 * action - 0.3 * self.stock).sum() - 2 * action.any()
        return self.stock.astype(np.float32), float(profit), False, False, {}


class Frames(gymnasium.Env[Any, Any]):
    """Four noisy frames of 84 by 84. Each of 50 steps pays 1 for naming the half that has a bright square."""

    observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = spaces.Discrete(2)

    def look(self) -> Any:
        top, left = self.np_random.integers(76, size=2)
        self.answer, image = left >= 38, self.noise.copy()
        image[top : top + 8, left : left + 8] = 255
        return image

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.noise, self.left = self.np_random.integers(64, size=(84, 84, 4), dtype=np.uint8), 50
        return self.look(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, self.left = float(action == self.answer), self.left - 1
        return self.look(), reward, self.left == 0, False, {}


gymnasium.register("Inventory-v0", f"{__name__}:Inventory", max_episode_steps=100)
gymnasium.register("Frames-v0", f"{__name__}:Frames")
