"""d3rlpy's TD3+BC, with the settings of its paper: `d3rlpy_td3bc.py ENV LOG.npz CPU_SECONDS`."""

import json
import sys
import time
from typing import Any

import d3rlpy
import gymnasium
import numpy as np
import torch

torch.set_num_threads(1)
d3rlpy.seed(0)
log, env = np.load(sys.argv[2]), gymnasium.make(sys.argv[1])
data = d3rlpy.dataset.MDPDataset(*(log[name] for name in ("states", "actions", "rewards", "terminated", "truncated")))
peer: Any = d3rlpy.algos.TD3PlusBCConfig(observation_scaler=d3rlpy.preprocessing.StandardObservationScaler()).create()
started, silent = time.process_time(), {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
for _ in peer.fitter(data, n_steps=10**8, n_steps_per_epoch=500, save_interval=10**8, **silent):
    if time.process_time() - started > float(sys.argv[3]):
        break


def episode(seed: int) -> float:
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(peer.predict(observation[None].astype(np.float32))[0])
        total, is_over = total + float(reward), terminated or truncated
    return total


print(json.dumps({"return": np.mean([episode(seed) for seed in range(20)]), "updates": peer.grad_step}))
