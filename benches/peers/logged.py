"""How often intervals from a log hold the truth, and what training from one gains: `logged.py intervals|gains LOGS [WORD ...]`."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fitgrad
import numpy as np
from businesses import Business, Maintenance, Reservoir, Subscribers

DISCOUNTS = (0.9, 0.99)
# Whether the policy made the log, and the caution and the noise of the rule that is estimated.
BEHAVIOUR, RULES = (0, 0.1), {"on-policy": (0, 0.1), "off-policy": (0.5, 0)}


@dataclass
class Setting:
    name: str
    discount: float
    estimate: Callable[[int], Any]
    truth: float
    # The width of the Monte Carlo interval from as many of the policy's own episodes.
    width: float


def of_business(business: Business, discount: float) -> Iterator[Setting]:
    for kind, rule in RULES.items():

        def estimate(seed: int, rule: Any = rule) -> Any:
            log = business.log(business.rule(*BEHAVIOUR), seed)
            return fitgrad.estimate(log, business.rule(*rule), column=business.columns(), discount=discount, quiet=True)

        returns = business.returns(business.rule(*rule), discount)
        width = 3.92 * returns.std() / business.episodes**0.5
        yield Setting(f"{type(business).__name__}, {kind}", discount, estimate, returns.mean(), width)


def of_control(env: str, policies: list[Any], discount: float, folder: str) -> Iterator[Setting]:
    """The second policy is estimated on 50 of its own episodes, and on 50 of the first's."""
    found = fitgrad.evaluate(env, policies[1], episodes=2000, discount=discount, seed=10**6, quiet=True)["utility"]
    for kind, behaviour in zip(RULES, policies[::-1], strict=True):

        def estimate(seed: int, behaviour: Any = behaviour) -> Any:
            Path(folder, "log.parquet").unlink(missing_ok=True)
            log = fitgrad.collect(env, policy=behaviour, episodes=50, seed=seed, out=f"{folder}/log.parquet", quiet=True)
            return fitgrad.estimate(log, policies[1], discount=discount, quiet=True)

        yield Setting(f"{env}, {kind}", discount, estimate, found["estimate"], np.nan)


def settings(words: list[str], folder: str) -> Iterator[Setting]:
    for business in (Maintenance(), Subscribers(), Reservoir()):
        if not words or type(business).__name__ in words:
            yield from (setting for discount in DISCOUNTS for setting in of_business(business, discount))
    for env, steps in (("CartPole-v1", 30_000), ("Pendulum-v1", 200_000)):
        if not words or env in words:
            train = {"estimator": "variational", "quiet": True}
            policies = [fitgrad.train(env, steps=n, out=f"{folder}/{env}-{n}", **train).policy for n in (steps // 3, steps)]  # type: ignore[arg-type]
            yield from (setting for discount in DISCOUNTS for setting in of_control(env, policies, discount, folder))


def intervals(logs: int, words: list[str], folder: str) -> Iterator[list[object]]:
    for setting in settings(words, folder):
        found = [setting.estimate(seed).utility for seed in range(logs)]
        held = sum(own.lower <= setting.truth <= own.upper for own in found)
        width = float(np.median([own.upper - own.lower for own in found]))
        nulls = sum(bool(np.isnan(own.estimate)) for own in found)
        yield [setting.name, setting.discount, setting.truth, held, nulls, width, setting.width]


def gains(logs: int, words: list[str], folder: str) -> Iterator[list[object]]:
    for business in (one for one in (Maintenance(), Subscribers(), Reservoir()) if not words or type(one).__name__ in words):
        behaviour, uniform = (business.returns(business.rule(0, noise), 0.99, 2000).mean() for noise in (BEHAVIOUR[1], 1))
        true, lowest = [], []
        for seed in range(logs):
            log, out = business.log(business.rule(*BEHAVIOUR), seed), f"{folder}/{type(business).__name__}-{seed}"
            run = fitgrad.train(data=log, column=business.columns(), out=out, quiet=True)
            true.append(business.returns(run.policy, 0.99, 2000).mean() - behaviour)
            lowest.append(run.result["improvement"]["lower"])
        honest = sum(low <= gain for low, gain in zip(lowest, true, strict=True))
        safe = sum(gain > -0.03 * abs(behaviour - uniform) for gain in true)
        yield [type(business).__name__, behaviour, uniform, float(np.median(true)), min(true), int(honest), int(safe)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        section = intervals if sys.argv[1] == "intervals" else gains
        print(json.dumps(list(section(int(sys.argv[2]), sys.argv[3:], scratch)), default=float))
