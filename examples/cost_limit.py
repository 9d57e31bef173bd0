"""Your own environment, with a limit on the cost that it reports in `info`."""

from typing import Any

import fitgrad
import gymnasium


class Courier(gymnasium.Env[Any, Any]):
    """Six blocks to go. Speeding (action 1) covers two at once, and three times in ten it draws a ticket."""

    observation_space = gymnasium.spaces.Discrete(8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.block = 0
        return self.block, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.block += 1 + action
        ticket = action == 1 and self.np_random.random() < 0.3
        return self.block, -1.0, self.block >= 6, False, {"cost": float(ticket)}


for limit in (10, 0.5):
    run = fitgrad.train(Courier, limit={"cost": limit}, discount=1, steps=50_000, quiet=True)
    minutes = -fitgrad.evaluate(Courier, run.policy, episodes=2000)["mean_return"]
    print(f"at most {limit} tickets a trip: {minutes:.2f} minutes")
