"""RLtools' SAC on a Gymnasium task: `rltools_sac.py ENV WIDTH BATCH STEPS`. Prints its CPU seconds for each step."""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy
from rltools import SAC

name = sys.argv[1]
width, batch, steps = map(int, sys.argv[2:])


def make() -> Any:
    return gymnasium.wrappers.RescaleAction(gymnasium.make(name), numpy.float32(-1), numpy.float32(1))


sizes = {"ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width, "ACTOR_BATCH_SIZE": batch, "CRITIC_BATCH_SIZE": batch}
state = SAC(make, enable_evaluation=False, interface_name=f"w{width}", STEP_LIMIT=batch + steps + 1, **sizes).State(0)
# Compiling and the steps before the first update are left out.
for _ in range(batch):
    state.step()
started = time.process_time()
for _ in range(steps):
    state.step()
print(json.dumps((time.process_time() - started) / steps))
