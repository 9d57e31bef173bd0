"""Saved policies."""

import secrets
import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native


class Policy:
    """A table or a network. Open one with `Policy.load`."""

    def __init__(self, native: _native.Policy) -> None:
        self._native = native
        self._width = native.width()
        labels = native.actions()
        whole = all(label.removeprefix("-").isdecimal() for label in labels)
        self.actions: list[int] | list[str] = [int(label) for label in labels] if whole else labels
        """The discrete actions, in the order of `probabilities`. Empty if actions are continuous."""

    @classmethod
    def load(cls, path: str | PathLike[str], seed: int | None = None) -> "Policy":
        """Opens a run folder, a safetensors file or a CSV table. `seed` fixes the actions that `predict` samples."""
        return cls(_native.Policy(path, secrets.randbits(63) if seed is None else seed))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a `.safetensors` file, or for a table a `.csv` file."""
        self._native.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "policy.safetensors"))
            return _from_bytes, (path.read_bytes(),)

    def predict(
        self,
        observation: Any,
        state: None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_mask: ArrayLike | None = None,
        step: int = 0,
    ) -> tuple[Any, None]:
        """Returns `(action, None)`, as Stable-Baselines3 does. An array of observations gives an array of actions.

        `deterministic` takes the likeliest action. `step` matters only to a policy trained with `time_in_state`.
        """
        mask = np.asarray([] if action_mask is None else action_mask, dtype=bool)
        if self._is_batch(observation):
            masks = np.broadcast_to(mask, (len(observation), mask.shape[-1]))
            rows = zip(observation, masks, strict=True)
            return np.array([self._act(row, deterministic, allowed.tolist(), step) for row, allowed in rows]), None
        return self._act(observation, deterministic, mask.tolist(), step), None

    def probabilities(self, observation: Any, *, step: int = 0) -> NDArray[np.float64]:
        """The probability of each of `actions` at one observation."""
        if not self.actions:
            raise ValueError("the policy's actions are continuous, so they have no probabilities")
        return np.array(self._native.act(observation, True, [], step)[1])

    def _is_batch(self, observation: Any) -> bool:
        if not isinstance(observation, np.ndarray) or observation.ndim == 0 or observation.size != len(observation) * self._width:
            return False
        # One float in an array is how a Box of one number shows itself.
        return bool(observation.shape != (1,) or observation.dtype.kind != "f")

    def _act(self, observation: Any, deterministic: bool, mask: list[bool], step: int) -> Any:
        action = self._native.act(observation, deterministic, mask, step)[0]
        return self.actions[int(action[0])] if self.actions else np.array(action, dtype=np.float32)


def _from_bytes(data: bytes) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "policy.safetensors")).write_bytes(data)
        return Policy.load(path)
