"""Tasks for utilities other than the reward. As a script, it logs Gymnasium's heuristic lander: `goals.py LOG`."""

import csv
import sys
from typing import Any

import gymnasium


class SpeedLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A step over `speed` costs 1, as in Safety-Gymnasium's velocity tasks."""

    def __init__(self, name: str, speed: float):
        super().__init__(gymnasium.make(name))
        self.speed = speed

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": int(info["x_velocity"] > self.speed)}


for task, name, speed in [("Cheetah", "HalfCheetah", 3.2096), ("Hopper", "Hopper", 0.7402), ("Walker", "Walker2d", 2.3415)]:
    gymnasium.register(
        f"{task}Velocity-v0", f"{__name__}:SpeedLimit", max_episode_steps=1000, kwargs={"name": f"{name}-v5", "speed": speed}
    )

if __name__ == "__main__":
    from gymnasium.envs.box2d import lunar_lander

    heuristic: Any = lunar_lander.heuristic
    env: Any = gymnasium.make("LunarLander-v3")
    with open(sys.argv[1], "w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["episode", *(f"state_{j}" for j in range(8)), "action", "terminated"])
        for episode in range(10):
            (state, _), is_over = env.reset(seed=episode), False
            while not is_over:
                action = heuristic(env.unwrapped, state)
                after, _, terminated, truncated, _ = env.step(action)
                log.writerow([episode, *state, action, int(terminated)])
                state, is_over = after, terminated or truncated
    print("{}")
