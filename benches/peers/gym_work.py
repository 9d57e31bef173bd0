"""Trains on a Gymnasium environment, and lets Gymnasium score the policy: `gym_work.py ID STEPS SEEDS`."""

import json
import sys
import tempfile
import time
from typing import Any

import fitgrad
import gymnasium

name, steps, seeds = sys.argv[1], int(sys.argv[2]), range(int(sys.argv[3]))
env: Any = gymnasium.make(name)
found: dict[str, list[float]] = {"returns": [], "seconds": [], "shares": []}
for seed in seeds:
    with tempfile.TemporaryDirectory() as out:
        run = fitgrad.train(f"gym:{name}", steps=steps, seed=seed, out=out, quiet=True)
    total, trails = 0.0, list[list[Any]]()
    while len(trails) < 100 or sum(map(len, trails[-1:])) * len(trails) < 100_000 and len(trails) < 50_000:
        (observation, _), over = env.reset(seed=len(trails)), False
        trails.append([])
        while not over:
            trails[-1].append(run.policy.predict(observation)[0])
            observation, reward, terminated, truncated, _ = env.step(trails[-1][-1])
            total, over = total + reward, terminated or truncated
    # The bare rate is that of the same episodes with the actions given, and `evaluate` runs an actor's own rollouts.
    started = time.process_time()
    for number, trail in enumerate(trails):
        env.reset(seed=number)
        for action in trail:
            env.step(action)
    bare, started = sum(map(len, trails)) / (time.process_time() - started), time.process_time()
    driven = fitgrad.evaluate(f"gym:{name}", run.policy, episodes=len(trails), quiet=True)["steps"] / (
        time.process_time() - started
    )
    for key, value in zip(found, (total / len(trails), run.result["seconds"], 100 * driven / bare), strict=True):
        found[key].append(float(value))
print(json.dumps(found))
