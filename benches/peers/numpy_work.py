"""The peers that need only NumPy and Gymnasium: `numpy_work.py JOB`. Prints one JSON result."""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np


def stepping() -> list[float]:
    """Steps per CPU second of Gymnasium's FrozenLake8x8, with the actions drawn beforehand."""
    env, rates = gymnasium.make("FrozenLake8x8-v1"), []
    for seed in range(5):
        actions, started = np.random.default_rng(seed).integers(4, size=200_000).tolist(), time.process_time()
        env.reset(seed=seed)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        rates.append(len(actions) / (time.process_time() - started))
    return rates


def two_solves() -> list[float]:
    """Wall seconds for A, w, u, Q and ω, from 100,000 steps whose features are in memory.

    As in fitgrad, each of two actions has 256 of the 512 features, and a step adds only to its own action's rows of A.
    """
    draw, seconds = np.random.default_rng(0), []
    here, there, rewards = draw.normal(size=(100_000, 256)), draw.normal(size=(100_000, 256)), draw.normal(size=100_000)
    actions, policy = draw.integers(2, size=100_000), draw.dirichlet([1, 1], size=100_000)
    for _ in range(5):
        started = time.perf_counter()
        matrix, sums = np.eye(512).reshape(2, 256, 512), np.zeros((2, 256))
        for action in range(2):
            for rows in np.array_split(np.flatnonzero(actions == action), 100):
                own, right = here[rows], -0.99 * policy[rows, :, None] * there[rows, None, :]
                right[:, action] += own
                matrix[action] += own.T @ right.reshape(-1, 512)
                sums[action] += rewards[rows] @ own
        square = matrix.reshape(512, 512)
        here @ np.stack([np.linalg.solve(square, sums.ravel()), np.linalg.solve(square.T, square[0])]).reshape(4, 256).T
        seconds.append(time.perf_counter() - started)
    return seconds


def matrix_products() -> list[float]:
    """Single-precision operations a second."""
    matrix, rates = np.ones((2000, 2000), np.float32), []
    for _ in range(5):
        started = time.process_time()
        matrix @ matrix
        rates.append(2 * 2000**3 / (time.process_time() - started))
    return rates


def q_learning() -> dict[str, list[float]]:
    """The exact values of Q-learning's greedy policies over 9 seeds, at the best of 24 settings for each grid."""
    results = {}
    for name, steps in [
        ("FrozenLake-v1", 10_000),
        ("FrozenLake8x8-v1", 60_000),
        ("Taxi-v4", 60_000),
        ("CliffWalking-v1", 10_000),
    ]:
        made = gymnasium.make(name)
        env: Any = made.unwrapped
        limit = made.spec.max_episode_steps if made.spec else None
        settings = [(rate, noise, hope) for rate in (0.1, 0.3, 0.6, 1.0) for noise in (0.02, 0.3) for hope in (0.0, 1.0, 10.0)]
        trials = [[_q_learner(env, limit or steps, steps, *setting, seed) for seed in range(9)] for setting in settings]
        results[name] = max(trials, key=lambda values: float(np.median(values)))
    return results


def _q_learner(env: Any, limit: int, steps: int, rate: float, noise: float, hope: float, seed: int) -> float:
    draw, states, actions = np.random.default_rng(seed), len(env.P), len(env.P[0])
    values = (hope + 1e-9 * draw.random((states, actions))).tolist()
    starts = iter(draw.choice(states, steps + 1, p=env.initial_state_distrib).tolist())
    state, age = next(starts), 0
    for explore, pick, slip in draw.random((steps, 3)).tolist():
        row = values[state]
        action = int(pick * actions) if explore < noise else row.index(max(row))
        outcomes = env.P[state][action]
        _, following, reward, ended = outcomes[int(slip * len(outcomes))]
        row[action] += rate * (reward + (0 if ended else 0.99 * max(values[following])) - row[action])
        state, age = (next(starts), 0) if ended or age + 1 == limit else (following, age + 1)
    matrix, rewards = np.eye(states), np.zeros(states)
    for state, action in enumerate(np.argmax(values, axis=1)):
        for probability, following, reward, ended in env.P[state][action]:
            matrix[state, following] -= 0.99 * probability * (not ended)
            rewards[state] += probability * reward
    return float(env.initial_state_distrib @ np.linalg.solve(matrix, rewards))


print(json.dumps(globals()[sys.argv[1]]()))
