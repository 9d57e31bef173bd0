"""Prints trajectories.json, from Gymnasium itself. The actions follow the velocity, so that episodes reach their ends."""

import json

import gymnasium
import numpy as np

RULES = {
    "CartPole-v1": lambda state, draw: int(state[2] + state[3] > draw.normal(0, 1)),
    "Acrobot-v1": lambda state, draw: 2 * int(state[3] > 0) if draw.random() < 0.9 else 1,
    "MountainCar-v0": lambda state, draw: 2 * int(state[1] > 0) if draw.random() < 0.9 else 1,
    "Pendulum-v1": lambda state, draw: np.float32([round(4 * draw.normal(np.sign(state[1]), 1)) / 4]),
}
episodes = []
for name, rule in RULES.items():
    env, draw = gymnasium.make(name), np.random.default_rng(0)
    env.reset(seed=0)
    env.unwrapped.state = np.float64(env.unwrapped.state)
    first, steps, over = [*env.unwrapped.state, 0, 0][:4], [], False
    while not over:
        action = rule(env.unwrapped.state, draw)
        observation, reward, terminated, truncated, _ = env.step(action)
        steps.append([float(np.sum(action)), [round(float(x), 6) for x in observation], round(reward, 6), bool(terminated)])
        over = terminated or truncated
    episodes.append([name, first, steps])
print(json.dumps(episodes))
