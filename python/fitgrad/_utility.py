"""A user's own utility, and its check against finite differences."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


class Utility(Protocol):
    """A concave function of the occupancy λ, which has a row for each state and a column for each action.

    If the object also has a method `bind(states, actions)`, that is first called with the labels of the rows and columns.
    """

    def value(self, occupancy: Array, /) -> float:
        """F(λ)."""

    def gradient(self, occupancy: Array, /) -> ArrayLike:
        """The derivative of F by each entry of λ."""


class FeatureUtility(Protocol):
    """A concave function of the expected features Σ γᵗ ψ(sₜ, aₜ). It needs no grid, so observations may have any width."""

    def features(self, observations: Array, actions: Array, /) -> ArrayLike:
        """ψ, with a row for each row of flattened observations and actions."""

    def value(self, expected: Array, /) -> float:
        """F."""

    def gradient(self, expected: Array, /) -> ArrayLike:
        """The derivative of F by each expected feature."""


def call_flat(utility: FeatureUtility, method: str, arrays: list[Array], rows: int | None) -> Array:
    """Calls one of its methods on flat arrays, which hold this many `rows` if they are steps."""
    found = np.asarray(getattr(utility, method)(*(a if rows is None else a.reshape(rows, -1) for a in arrays)), dtype=np.float64)
    if (rows and found.shape[:1] != (rows,)) or (method == "value" and found.size != 1):
        wanted = f"a row for each of {rows} steps" if rows else "one number"
        raise ValueError(f"{type(utility).__name__}.{method} returned the shape {found.shape}, and must return {wanted}")
    return found.ravel()


class OverPairs:
    """`utility` over the pairs that states offer, as the learner lays them out."""

    def __init__(self, utility: Utility, states: list[str], actions: list[str], pairs: list[tuple[int, int]], total: float):
        self._utility, self._name = utility, type(utility).__name__
        self._shape, self._places = (len(states), len(actions)), tuple(np.array(pairs).T)
        if hasattr(utility, "bind"):
            utility.bind(states, actions)
        self._check(len(pairs), total if np.isfinite(total) else 10.0)

    def _matrix(self, masses: Array) -> Array:
        matrix = np.zeros(self._shape)
        matrix[self._places] = masses
        return matrix

    def value(self, masses: Array) -> float:
        value = float(self._utility.value(self._matrix(masses)))
        if not np.isfinite(value):
            raise ValueError(f"{self._name}.value returned {value}")
        return value

    def gradient(self, masses: Array) -> Array:
        gradient = np.asarray(self._utility.gradient(self._matrix(masses)), dtype=np.float64)
        if gradient.shape != self._shape:
            raise ValueError(f"{self._name}.gradient has shape {gradient.shape}, and the occupancy has {self._shape}")
        slopes: Array = gradient[self._places]
        if not np.isfinite(slopes).all():
            raise ValueError(f"{self._name}.gradient returned a number that is not finite")
        return slopes

    def _check(self, pairs: int, total: float) -> None:
        random = np.random.default_rng(0)
        for _ in range(4):
            here, there = 0.8 * total * random.dirichlet(np.full(pairs, 3.0), size=2)
            value, gradient, step = self.value(here), self.gradient(here), 1e-5 * here * random.normal(size=pairs)
            measured = (self.value(here + step) - self.value(here - step)) / 2
            if abs(measured - gradient @ step) > 1e-2 * np.linalg.norm(gradient * step) + 1e-13 * abs(value):
                raise ValueError(
                    f"{self._name}.gradient disagrees with finite differences of its value: "
                    f"it predicts a change of {gradient @ step:.4e} where the value changes by {measured:.4e}"
                )
            if self.value(there) > value + gradient @ (there - here) + 1e-9 * (abs(value) + np.abs(gradient) @ here):
                raise ValueError(f"{self._name} is not concave: its value rises above one of its tangents")
