"""A peer's SAC until it reaches a return: `sac.py rltools|sb3|sbx ENV RETURN CPU_SECONDS SEED`.

Importing, scoring and RLtools' compiling cost it nothing. It stops the first time that five episodes without noise reach the return.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

peer, name, target, allowed, seed = sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5])
STRIDE = 5000
Learner = tuple[Callable[[], object], Callable[[Any], Any]]


def make() -> Any:
    return gymnasium.wrappers.RescaleAction(gymnasium.make(name), np.float32(-1), np.float32(1))


def of_rltools() -> Learner:
    """Two layers of 64 and a batch of 100, which take the least time to a return."""
    sizes = {"ACTOR_HIDDEN_DIM": 64, "CRITIC_HIDDEN_DIM": 64, "ACTOR_BATCH_SIZE": 100, "CRITIC_BATCH_SIZE": 100}
    sac = importlib.import_module("rltools").SAC(
        make, enable_evaluation=False, interface_name="race", STEP_LIMIT=2_000_000, **sizes
    )
    state = sac.State(seed)
    return lambda: [state.step() for _ in range(STRIDE)], lambda observation: state.action(observation.astype(np.float32))


def of_baselines(module: str) -> Learner:
    """RL Zoo's settings for MuJoCo, which are the defaults after 10,000 random steps."""
    model = importlib.import_module(module).SAC("MlpPolicy", make(), learning_starts=10_000, seed=seed)
    return lambda: model.learn(STRIDE, reset_num_timesteps=False), lambda seen: model.predict(seen, deterministic=True)[0]


def episode(number: int) -> float:
    observation, total, is_over = env.reset(seed=number)[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, is_over = total + float(reward), terminated or truncated
    return total


advance, act = of_rltools() if peer == "rltools" else of_baselines({"sb3": "stable_baselines3", "sbx": "sbx"}[peer])
env, spent, curve = make(), 0.0, list[tuple[float, float]]()
while spent < allowed and not (curve and curve[-1][1] >= target):
    started = time.process_time()
    advance()
    spent += time.process_time() - started
    curve.append((spent, float(np.mean([episode(1000 * len(curve) + number) for number in range(5)]))))
print(json.dumps({"curve": curve, "steps": STRIDE * len(curve)}))
