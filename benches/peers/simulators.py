"""Simulators with large spaces, and with the traits that the learner has a switch for."""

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


class Steering(gymnasium.Env[Any, Any]):
    """A point is pushed to the origin, at a quadratic cost. Pushes may be a thousand times larger than any that is of use."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1000, 1000, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2)
        return self.place.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        cost = self.place @ self.place + 0.1 * action @ action
        self.place = 0.9 * self.place + action + 0.1 * self.np_random.normal(size=2)
        return self.place.astype(np.float32), -float(cost), False, False, {}


class Pricing(gymnasium.Env[Any, Any]):
    """One of 200 prices is offered to a customer, who pays it if it is at most the number observed. The optimum is 0.5 a step."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(200)

    def look(self) -> Any:
        self.most = self.np_random.random(1, np.float32)
        return self.most

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        paid = float(action / 200 * (action / 200 <= self.most[0]))
        return self.look(), paid, False, False, {}


class Shift(gymnasium.Env[Any, Any]):
    """Terminates after 50 steps, unannounced. Each pays 10, and 0.1 more for naming the observation's sign. The optimum is 505."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def look(self) -> Any:
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        reward = 10 + 0.1 * float(action == (self.shown[0] > 0))
        return self.look(), reward, self.steps == 50, False, {}


gymnasium.register("Steering-v0", f"{__name__}:Steering", max_episode_steps=50)
gymnasium.register("Pricing-v0", f"{__name__}:Pricing", max_episode_steps=20)
gymnasium.register("Shift-v0", f"{__name__}:Shift")
gymnasium.register("Inventory-v0", f"{__name__}:Inventory", max_episode_steps=100)
gymnasium.register("Frames-v0", f"{__name__}:Frames")
