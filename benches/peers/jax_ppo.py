"""rejax's PPO on CartPole: `jax_ppo.py throughput` or `jax_ppo.py solve`. Prints one JSON result."""

import json
import sys
import time
from statistics import median
from typing import Any

import jax
from rejax import PPO

IMPORTED = time.process_time()
NETWORK = {"hidden_layer_sizes": (64, 64), "activation": "tanh"}
SEEDS = range(5)


def prepare(steps: int, **settings: Any) -> tuple[Any, Any, float]:
    """The algorithm, a compiled function that trains it on for `steps` steps, and the CPU seconds of compiling."""
    algorithm = PPO.create(env="CartPole-v1", total_timesteps=steps, eval_freq=steps, agent_kwargs=dict(NETWORK), **settings)
    silent = algorithm.replace(eval_callback=lambda *_: (), skip_initial_evaluation=True)
    # Each state has a class of its own, so the compiled function takes and gives the leaves.
    leaves, tree = jax.tree.flatten(algorithm.init_state(jax.random.PRNGKey(0)))
    started = time.process_time()
    compiled = (
        jax.jit(lambda leaves: jax.tree.leaves(silent.train(train_state=tree.unflatten(leaves))[0])).lower(leaves).compile()
    )
    return algorithm, lambda state: tree.unflatten(compiled(jax.tree.leaves(state))), time.process_time() - started


def timed(advance: Any, state: Any) -> tuple[Any, float]:
    started = time.process_time()
    return jax.block_until_ready(advance(state)), time.process_time() - started


def scorer(algorithm: Any) -> Any:
    return jax.jit(lambda state: algorithm.eval_callback(algorithm, state, jax.random.PRNGKey(99))[1].mean())


def throughput() -> dict[str, Any]:
    """The fastest of several settings that make one pass over each sample, and solve the task."""
    steps, results = 1 << 21, list[dict[str, Any]]()
    for envs, length, minibatches in [(64, 64, 8), (128, 64, 8), (256, 32, 4), (32, 64, 8)]:
        settings = {"num_envs": envs, "num_steps": length, "num_minibatches": minibatches, "num_epochs": 1, "learning_rate": 2e-3}
        algorithm, advance, compiling = prepare(steps, **settings)
        runs = [timed(advance, algorithm.init_state(jax.random.PRNGKey(seed))) for seed in SEEDS]
        score = scorer(algorithm)
        solved = median(float(score(state)) for state, _ in runs) >= 475
        results.append({"values": [steps / cpu for _, cpu in runs], "compile": compiling, "settings": settings, "solved": solved})
    return max(results, key=lambda result: (result["solved"], median(result["values"])))


def solve() -> dict[str, Any]:
    """The quickest of several settings to a sampled score of 475. Scoring is free, and training stops at the first pass."""
    results: list[dict[str, Any]] = []
    for envs, length, epochs, rate in [
        (16, 32, 2, 3e-3),
        (16, 64, 4, 3e-3),
        (32, 32, 1, 5e-3),
        (32, 32, 2, 5e-3),
        (8, 64, 4, 2e-3),
    ]:
        settings = {"num_envs": envs, "num_steps": length, "num_minibatches": 4, "num_epochs": epochs, "learning_rate": rate}
        algorithm, advance, compiling = prepare(4096, ent_coef=0.0, **settings)
        score, totals = scorer(algorithm), []
        for seed in SEEDS:
            state, total = algorithm.init_state(jax.random.PRNGKey(seed)), 0.0
            while score(state) < 475 and total < 1.5:
                state, cpu = timed(advance, state)
                total += cpu
            totals.append(total)
        results.append({"values": totals, "compile": compiling, "settings": settings})
    return min(results, key=lambda result: median(result["values"]))


print(json.dumps({"throughput": throughput, "solve": solve}[sys.argv[1]]() | {"import": IMPORTED}))
