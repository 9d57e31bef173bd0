"""d3rlpy's fitted Q evaluation of a greedy FrozenLake policy: `d3rlpy_fqe.py POLICY DISCOUNT LOG...`."""

import csv
import json
import sys
import time
from typing import Any

import d3rlpy
import numpy as np
import torch

imported = time.process_time()
torch.set_num_threads(1)
with open(sys.argv[1]) as file:
    choices = torch.zeros(16, dtype=torch.long)
    for row in csv.DictReader(file):
        if float(row["probability"]) > 0.5:
            choices[int(row["state"])] = int(row["action"])


def value(path: str, steps: int) -> tuple[float, float]:
    """The states are one-hot, so one small layer is enough."""
    log, started = np.genfromtxt(path, delimiter=",", names=True), time.process_time()
    states = np.eye(16, dtype=np.float32)[log["state"].astype(int)]
    data = d3rlpy.dataset.MDPDataset(states, log["action"].astype(int), log["reward"], log["terminated"], log["truncated"])
    policy: Any = d3rlpy.algos.DQNConfig().create()
    policy.build_with_dataset(data)
    policy.impl.inner_predict_best_action = lambda rows: choices[rows.argmax(dim=1)]
    encoder = d3rlpy.models.VectorEncoderFactory(hidden_units=[32])
    config = d3rlpy.ope.FQEConfig(
        gamma=float(sys.argv[2]), learning_rate=3e-3, batch_size=256, target_update_interval=20, encoder_factory=encoder
    )
    fitted = d3rlpy.ope.DiscreteFQE(algo=policy, config=config)
    fitted.fit(
        data, n_steps=steps, n_steps_per_epoch=steps, show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory()
    )
    return float(fitted.predict_value(states[:1], choices[:1].numpy())[0]), time.process_time() - started


estimates, seconds = zip(*(value(path, 2000) for path in sys.argv[3:]), strict=True)
print(json.dumps({"estimates": estimates, "values": seconds, "import": imported}))
