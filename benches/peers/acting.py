"""The CPU seconds of `predict`, of a bare step, and of what an actor adds to that: `acting.py ID`."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import fitgrad
import gymnasium
import numpy as np

name = sys.argv[1]
env: Any = gymnasium.make(name, disable_env_checker=True)
with tempfile.TemporaryDirectory() as out:
    policy = fitgrad.train(f"gym:{name}", steps=300, out=out, quiet=True).policy


def seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(3))


def replay() -> None:
    for seed, trail in enumerate(trails):
        env.reset(seed=seed)
        for action in trail:
            env.step(action)


seen, trails = list[Any](), list[list[Any]]()
is_large = np.size(env.reset()[0]) > 1000
while len(seen) < (1000 if is_large else 20_000):
    (observation, _), is_over = env.reset(seed=len(trails)), False
    trails.append([])
    while not is_over:
        seen.append(observation)
        trails[-1].append(policy.predict(observation)[0])
        observation, _, terminated, truncated, _ = env.step(trails[-1][-1])
        is_over = terminated or truncated

batch = np.array(seen if is_large else (5 * seen)[:100_000])
steps = fitgrad.evaluate(env, policy, episodes=len(trails), quiet=True)["steps"]
bare = seconds(replay) / len(seen)
found = {
    "one": seconds(lambda: [policy.predict(observation) for observation in seen]) / len(seen),
    "batched": seconds(lambda: policy.predict(batch)) / len(batch),
    "bare": bare,
    "overhead": seconds(lambda: fitgrad.evaluate(env, policy, episodes=len(trails), quiet=True)) / steps - bare,
}
print(json.dumps(found))
