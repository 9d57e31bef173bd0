"""Your own utility: the reward, plus diminishing returns on the time in each state."""

import fitgrad
import numpy as np
from numpy.typing import NDArray


class Spread:
    def value(self, occupancy: NDArray[np.float64]) -> float:
        return float(np.log1p(occupancy.sum(axis=1)).sum())

    def gradient(self, occupancy: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.broadcast_to(1 / (1 + occupancy.sum(axis=1, keepdims=True)), occupancy.shape)


run = fitgrad.train("FrozenLake-v1", utility=["reward", (Spread(), 0.02)], discount=0.95, steps=100_000, quiet=True)
print(f"utility {run.result['exact']['utility']:.4f} of an optimum of {run.result['exact']['optimum']:.4f}")
