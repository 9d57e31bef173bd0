"""Your own utility on vectors: a pendulum that shares its time evenly among eight angles."""

import fitgrad
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class EveryAngle:
    def features(self, observations: Array, actions: Array) -> Array:
        angles = np.arctan2(observations[:, 1:2], observations[:, :1])
        nearness: Array = np.exp(8 * (np.cos(angles - np.arange(8) * np.pi / 4) - 1))
        return nearness

    def value(self, expected: Array) -> float:
        return float(np.log1p(expected).mean())

    def gradient(self, expected: Array) -> Array:
        return 1 / (8 * (1 + expected))


trained = fitgrad.train("Pendulum-v1", utility=EveryAngle(), steps=10_000, quiet=True).policy
for name, policy in [("uniform", None), ("trained", trained)]:
    found = fitgrad.evaluate("Pendulum-v1", policy, utility=EveryAngle())["utility"]
    print(f"{name}: between {found['lower']:.3f} and {found['upper']:.3f}")
