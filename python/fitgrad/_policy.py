"""Saved policies."""

import re
import secrets
import tempfile
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._columns import Column, columns
from ._nesting import Builder, builder, leaves


class Policy:
    """A table or a network. Open one with `Policy.load`."""

    def __init__(self, native: _native.Policy) -> None:
        self._native, self._parts = native, native.parts()
        self._width, self._action_width = native.widths()
        self._columns, self._action_columns = native.state_columns(), native.action_columns()
        self.actions: list[Any] = _typed(native.actions(), bool(self._columns))
        """The discrete actions, in the order of `probabilities`. Empty if actions are continuous, or have several parts."""
        self.must_be_sampled = native.must_be_sampled
        """Whether its randomness is part of the answer, as it is under a limit or any utility but a cumulative reward."""
        self._build = self._builder(native.nesting(), native.first_action())

    def _builder(self, nesting: str | None, first: int) -> Builder:
        if nesting:
            return builder(nesting)
        if not self.actions and len(self._action_columns) == 1 and self._action_columns[0][2]:
            return lambda numbers: numbers[..., 0].astype(np.int64)[()]
        if not self.actions:
            return lambda numbers: numbers.astype(np.float32)
        labels, array = self.actions, np.array(self.actions)
        return lambda numbers: labels[int(numbers[0]) - first] if numbers.ndim == 1 else array[numbers[:, 0].astype(int) - first]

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
        """Returns `(action, None)`, as Stable-Baselines3 does. The action is sampled, and is one that its space contains.

        A batch gives a batch of actions. It is an array or a list of observations, a dict or tuple of arrays, or a DataFrame.
        A policy that was trained from a log takes that log's state columns by name, and gives its actions as the log has them.
        `deterministic` takes the likeliest action. `action_mask` is one for all observations, or a row for each.
        `step` matters only to a policy trained with `time_in_state`.
        """
        if deterministic and self.must_be_sampled:
            warnings.warn(
                "this policy's randomness is part of its answer; its likeliest action may break its limits", stacklevel=2
            )
        numbers, is_batch = self._act(observation, bool(deterministic), action_mask, step)
        actions = self._build(numbers.reshape(-1, self._action_width) if is_batch else numbers)
        has_labels = len(self._action_columns) > 1 and (self.actions or any(labels for _, labels, _ in self._action_columns))
        return self._by_column(np.asarray(actions), observation, is_batch) if has_labels else actions, None

    def _by_column(self, actions: NDArray[Any], observation: Any, is_batch: bool) -> Any:
        """Actions of several columns with labels: a dict for one observation, and a DataFrame for a batch."""
        if self.actions:
            parts = np.array([label.split("|") for label in actions.ravel()]).T
            found = [np.array(_typed(part.tolist(), True)) for part in parts]
        else:
            parts = actions.reshape(-1, self._action_width).T
            found = [
                np.array(_typed(labels, True))[part.astype(int)] if labels else part.astype(int if is_whole else float)
                for part, (_, labels, is_whole) in zip(parts, self._action_columns, strict=True)
            ]
        named = {name: values for (name, _, _), values in zip(self._action_columns, found, strict=True)}
        if not is_batch:
            return {name: values[0].item() for name, values in named.items()}
        import pandas as pd

        return pd.DataFrame(named, index=observation.index if isinstance(observation, pd.DataFrame) else None)

    def probabilities(self, observation: Any, *, step: int = 0) -> NDArray[np.float64]:
        """The probability of each of `actions` at one observation."""
        if not self.actions:
            raise ValueError("the policy's actions are continuous or have several parts, so they have no list of probabilities")
        if len(self._act(observation, True, None, step)[0]) != 1:
            raise ValueError("`probabilities` takes one observation")
        return self._native.chances()

    def _act(self, observation: Any, is_greedy: bool, mask: Any, step: int) -> tuple[NDArray[np.float64], bool]:
        """The numbers of the actions, and whether they are those of a batch."""
        if self._columns and (named := self._named(observation)):
            return self._native.act_on_columns(named[0], is_greedy, mask, step), named[1]
        rows, is_batch = self._rows(observation)
        is_text = isinstance(rows, list) and rows and isinstance(rows[0], str)
        numbers = (self._native.act_on_labels if is_text else self._native.act)(rows, is_greedy, mask, step)
        if not is_batch and len(numbers) != self._action_width:
            raise ValueError(f"an observation must be {self._width} numbers, and a batch must have a row for each observation")
        return numbers, is_batch

    def _named(self, observation: Any) -> tuple[list[Column], bool] | None:
        """The state's columns, if `observation` has them by the names of the policy's log, and whether it is a batch."""
        has_keys = hasattr(observation, "keys")
        names = getattr(observation, "column_names", getattr(observation, "columns", observation.keys() if has_keys else ()))
        wanted = {_key(name) for own in self._columns for name in (own, re.sub(r"_\d+$", "", own))}
        found = {name: observation[name] for name in names if _key(str(name)) in wanted}
        if not found:
            return None
        is_batch = hasattr(observation, "columns") or all(
            np.ndim(values) > (_key(str(name)) not in map(_key, self._columns)) for name, values in found.items()
        )
        return columns(found if is_batch else {name: [value] for name, value in found.items()}), is_batch

    def _rows(self, observation: Any) -> tuple[Any, bool]:
        """`observation` with its numbers in the order of the observations, or its labels, and whether it is a batch."""
        if isinstance(observation, np.ndarray):
            shape, kind = observation.shape, observation.dtype.kind
            if kind in "UO" and observation.size and isinstance(observation.flat[0], str):
                return observation.ravel().tolist(), bool(shape)
            # One float in an array is how a Box of one number shows itself.
            is_one = not shape or shape == (1,) and (kind == "f" or self._parts[:1] == [("", [1])])
            return observation, not is_one and observation.size == shape[0] * self._width and [("", list(shape))] != self._parts
        if isinstance(observation, int | float | np.number | str):
            return [observation], False
        if isinstance(observation, Mapping | tuple):
            first = next(leaves(observation), np.zeros(()))
            if first.ndim <= (len(self._parts[0][1]) if self._parts else 0):
                return observation, False
            arrays = list(leaves(observation))
            if not self._parts and sum(array.size for array in arrays) == self._width:
                return observation, False
            return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1), True
        if hasattr(observation, "columns"):
            return self._of_frame(observation), True
        if hasattr(observation, "to_frame") and all(isinstance(name, str) for name in observation.index):
            return self._of_frame(observation.to_frame().T), False
        if isinstance(observation, list) and observation and isinstance(observation[0], Mapping | tuple):
            return observation, True
        return self._rows(np.asarray(observation))

    def _of_frame(self, frame: Any) -> Any:
        """The columns of a log's state, or those named as a Dict's parts are, or else all of them in order."""
        named = [f"state_{j}" for j in range(self._width)], ["state"], [name for name, _ in self._parts]
        frame = next((frame[names] for names in named if names and set(names) <= set(frame.columns)), frame)
        values = np.asarray(frame)
        if values.dtype.kind == "O" and values.size:
            if any(isinstance(cell, str) for cell in values[0]):
                return ["|".join(map(str, row)) for row in values.tolist()]
            values = np.column_stack([np.array(column.tolist()).reshape(len(values), -1) for column in values.T])
        if values.shape[1] != self._width:
            raise ValueError(f"an observation must be {self._width} numbers, and the frame has {values.shape[1]} in a row")
        return values


def _key(name: str) -> str:
    return re.sub("[ -]", "_", name.strip().lower())


def _typed(labels: list[str], is_of_log: bool) -> list[Any]:
    """Whole numbers as such, and also the booleans and fractions of a log."""
    if all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels):
        return [int(label) for label in labels]
    if is_of_log and set(labels) <= {"true", "false"}:
        return [label == "true" for label in labels]
    if is_of_log and all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", label) for label in labels):
        return [float(label) for label in labels]
    return labels


def _from_bytes(data: bytes) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "policy.safetensors")).write_bytes(data)
        return Policy.load(path)
