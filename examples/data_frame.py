"""From a DataFrame of past decisions to a better policy, and what other episodes say of it."""

import tempfile
from pathlib import Path

import fitgrad
import pandas as pd

with tempfile.TemporaryDirectory() as folder:
    log = pd.read_csv(
        fitgrad.collect(Path(__file__).with_name("machine.csv"), episodes=200, discount=0.9, out=f"{folder}/log.csv")
    )

run = fitgrad.train(data=log[log.episode < 100], discount=0.9)
found = fitgrad.estimate(log[log.episode >= 100], run.policy, discount=0.9)
print(f"the logged behaviour earns {run.result['behaviour_utility']:.1f}")
print(f"the new policy earns between {found.utility.lower:.1f} and {found.utility.upper:.1f}")
print("on a worn machine:", run.policy.predict("worn", deterministic=True)[0])
