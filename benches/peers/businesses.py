"""Small simulators of decisions, whose logs have a known truth. Each steps a whole DataFrame of states at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

Rule = Callable[[Any], Any]


class Business:
    """`rule(caution, noise)` gives a DataFrame of probabilities. `step` gives the next states, the rewards, and which have ended."""

    actions: list[Any]
    episodes = 100
    length = 50

    def start(self, count: int, draw: Any) -> Any:
        raise NotImplementedError

    def step(self, states: Any, actions: Any, draw: Any) -> tuple[Any, Any, Any]:
        raise NotImplementedError

    def choice(self, states: Any, caution: float) -> Any:
        raise NotImplementedError

    def rule(self, caution: float, noise: float) -> Rule:
        def probabilities(states: Any) -> Any:
            chosen = np.eye(len(self.actions))[np.asarray(self.choice(states, caution), int)]
            return pd.DataFrame((1 - noise) * chosen + noise / len(self.actions), columns=self.actions)

        return probabilities

    def act(self, policy: Any, states: Any, draw: Any) -> Any:
        if hasattr(policy, "predict"):
            return np.asarray(policy.predict(states)[0])
        return np.array(self.actions)[(draw.random((len(states), 1)) > policy(states).to_numpy().cumsum(1)[:, :-1]).sum(1)]

    def log(self, policy: Any, seed: int) -> Any:
        draw, parts = np.random.default_rng(seed), []
        states, ids = self.start(self.episodes, draw), np.arange(self.episodes)
        for step in range(self.length):
            actions = self.act(policy, states, draw)
            after, rewards, ended = self.step(states, actions, draw)
            own = {"episode": ids, "step": step, "action": actions, "reward": rewards, "terminated": ended}
            parts.append(pd.concat([states, after.add_prefix("next_"), pd.DataFrame(own)], axis=1))
            states, ids = after[~ended].reset_index(drop=True), ids[~ended]
        return pd.concat(parts, ignore_index=True)

    def returns(self, policy: Any, discount: float, count: int = 10_000) -> Any:
        draw = np.random.default_rng(10**6)
        states, ids, totals = self.start(count, draw), np.arange(count), np.zeros(count)
        for step in range(int(np.log(1e-3) / np.log(discount))):
            after, rewards, ended = self.step(states, self.act(policy, states, draw), draw)
            totals[ids] += discount**step * rewards
            states, ids = after[~ended].reset_index(drop=True), ids[~ended]
            if not len(ids):
                break
        return totals

    def columns(self) -> dict[str, list[str]]:
        return {"state": list(self.start(1, np.random.default_rng(0)))}


class Maintenance(Business):
    """A machine that is run under too much strain is likely to break. Three of its sensors say nothing."""

    actions = ["run", "service"]  # noqa: RUF012

    def start(self, count: int, draw: Any) -> Any:
        sensors = {f"sensor{j}": draw.normal(size=count) for j in range(3)}
        return pd.DataFrame({"wear": draw.uniform(0, 0.3, count), "load": draw.uniform(0.5, 1.5, count)} | sensors)

    def step(self, states: Any, actions: Any, draw: Any) -> tuple[Any, Any, Any]:
        count, wear, load, runs = len(states), states.wear, states.load, actions == "run"
        breaks = runs & (wear * load > 0.8) & (draw.random(count) < 0.6)
        after = 0.7 * states + 0.7 * draw.normal(size=states.shape)
        after["wear"] = np.where(runs & ~breaks, wear + load * draw.gamma(4, 0.02, count), draw.uniform(0, 0.1, count))
        after["load"] = (0.2 + 0.8 * load + draw.normal(0, 0.15, count)).clip(0.3, 2)
        return after, np.select([breaks, runs], [-30, load * (2 - 0.6 * wear)], -3), np.zeros(count, bool)

    def choice(self, states: Any, caution: float) -> Any:
        return states.wear * states.load > 0.72 - 0.3 * caution


class Subscribers(Business):
    """Offers keep customers, who leave for good when their mood is low. Some do not give their age."""

    actions = ["call", "discount", "nothing"]  # noqa: RUF012
    episodes = 300

    def start(self, count: int, draw: Any) -> Any:
        age = np.where(draw.random(count) < 0.2, np.nan, draw.integers(18, 80, count))
        plan = draw.choice(["basic", "family", "premium"], count)
        return pd.DataFrame({"plan": plan, "age": age, "mood": draw.normal(60, 15, count)})

    def step(self, states: Any, actions: Any, draw: Any) -> tuple[Any, Any, Any]:
        fee = states.plan.map({"basic": 10, "family": 18, "premium": 30}).to_numpy(float)
        lift = np.select([actions == "call", actions == "discount"], [np.where(states.age > 50, 14, 4), 10], 0)
        mood = 0.85 * states.mood + 6 + lift + draw.normal(0, 6, len(states))
        rewards = fee * np.where(actions == "discount", 0.7, 1) - 4 * (actions == "call")
        return states.assign(mood=mood), rewards, draw.random(len(states)) < 0.01 + 0.3 / (1 + np.exp((mood.to_numpy() - 35) / 6))

    def choice(self, states: Any, caution: float) -> Any:
        return np.where(states.mood > 40 + 20 * caution, 2, np.where(states.age > 50, 0, 1))


class Reservoir(Business):
    """Water is released for power at a drifting price, and is lost when the reservoir spills."""

    actions = [0, 1, 2]  # noqa: RUF012

    def start(self, count: int, draw: Any) -> Any:
        return pd.DataFrame({"litres": draw.uniform(2e9, 6e9, count), "price": draw.lognormal(0, 0.3, count)})

    def step(self, states: Any, actions: Any, draw: Any) -> tuple[Any, Any, Any]:
        count, released = len(states), np.minimum(actions * 1e9, states.litres)
        litres = states.litres - released + draw.gamma(2, 4e8, count)
        price = np.exp(0.8 * np.log(states.price) + draw.normal(0, 0.25, count))
        rewards = states.price * released / 1e9 * (0.5 + states.litres / 2e10) - 2 * (litres > 1e10)
        return pd.DataFrame({"litres": litres.clip(upper=1e10), "price": price}), rewards.to_numpy(), np.zeros(count, bool)

    def choice(self, states: Any, caution: float) -> Any:
        return np.digitize(states.price * states.litres / 4e9, [0.5 + 0.7 * caution, 1.2 + 0.7 * caution])
