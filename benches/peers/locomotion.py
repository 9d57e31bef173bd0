"""Logs 200,000 steps of a half-trained policy: `locomotion.py ENV TRAINING_STEPS NOISE FOLDER`.

`NOISE` is the deviation that is added to each action. The log is written for fitgrad and for d3rlpy.
"""

import json
import sys
from pathlib import Path

import fitgrad
import gymnasium
import numpy as np
import pandas as pd

name, training, noise, folder = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), Path(sys.argv[4])
trained = folder.parent / f"half-trained-{name}"
policy = fitgrad.train(f"gym:{name}", steps=training, out=trained, resume=True, quiet=True).policy
env, draw, steps, episode = gymnasium.make(name), np.random.default_rng(0), list[tuple[object, ...]](), 0
while len(steps) < 200_000:
    state, terminated, truncated = env.reset(seed=episode)[0], False, False
    while not (terminated or truncated):
        action = policy.predict(state)[0]
        action = (action + noise * draw.normal(size=action.shape)).clip(-1, 1).astype(np.float32)
        following, reward, terminated, truncated, _ = env.step(action)
        steps.append((episode, state, action, reward, following, terminated, truncated and not terminated))
        state = following
    episode += 1
log = pd.DataFrame(steps, columns=["episode", "state", "action", "reward", "next_state", "terminated", "truncated"])
folder.mkdir(exist_ok=True)
log.to_parquet(folder / "log.parquet")
columns = {"states": "state", "actions": "action", "rewards": "reward", "terminated": "terminated", "truncated": "truncated"}
np.savez(folder / "log.npz", allow_pickle=False, **{key: np.stack(log[own]).astype(np.float32) for key, own in columns.items()})
print(json.dumps({"return": log.reward.sum() / episode}))
