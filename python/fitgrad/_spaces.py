"""Gymnasium's spaces, as the flat numbers that the Rust actor knows."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

# Some numbers that are alike: their kind (`choice`, `whole` or `real`), the least and the greatest, and how many there are.
Run = tuple[str, float, float, int]
# An array of an observation: its name, its shape, and the bytes that one of its numbers needs.
Part = tuple[str, tuple[int, ...], int]


class Unsupported(Exception):
    """The user's choice of environment cannot work."""


def _leaves(space: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    match space:
        case spaces.Tuple():
            for position, inner in enumerate(space.spaces):
                yield from _leaves(inner, (*path, str(position)))
        case spaces.Dict():
            for key in sorted(space.spaces):
                yield from _leaves(space[key], (*path, str(key)))
        case _:
            yield ".".join(path), space


def _runs(space: Any, role: str) -> list[Run]:
    match space:
        case spaces.Discrete():
            kind, low, high = "choice", np.ravel(space.start), np.ravel(int(space.start) + int(space.n) - 1)
        case spaces.MultiDiscrete():
            kind, low, high = "choice", space.start.ravel(), space.start.ravel() + (space.nvec.ravel().astype(np.int64) - 1)
        case spaces.MultiBinary():
            kind, low, high = "choice", np.zeros(space.shape).ravel(), np.ones(space.shape).ravel()
        case spaces.Box():
            kind, low, high = "real" if space.low.dtype.kind == "f" else "whole", space.low.ravel(), space.high.ravel()
        case _:
            raise Unsupported(
                f"{type(space).__name__} {role} are not supported; "
                "wrap them as Box, Discrete, MultiDiscrete, MultiBinary, or a Tuple or Dict of those"
            )
    starts = np.flatnonzero(np.r_[True, (low[1:] != low[:-1]) | (high[1:] != high[:-1])][: len(low)])
    counts = np.diff(starts, append=len(low))
    return [(kind, float(low[i]), float(high[i]), int(count)) for i, count in zip(starts, counts, strict=True)]


def _bytes(space: Any) -> int:
    if isinstance(space, spaces.MultiBinary) or np.can_cast(space.dtype, np.uint8):
        return 1
    return 4 if np.can_cast(space.dtype, np.float32) else 8


def of_observations(space: Any) -> tuple[list[Run], list[Part], list[str]]:
    """The numbers of an observation, the arrays that they come in, and the names of the parts that are text."""
    every = list(_leaves(space))
    texts = [name for name, leaf in every if name and np.dtype(getattr(leaf, "dtype", None)).kind in "US"]
    kept = [(name, leaf) for name, leaf in every if name not in texts]
    axes = [run for _, leaf in kept for run in _runs(leaf, "observations")]
    return axes, [(name, leaf.shape, _bytes(leaf)) for name, leaf in kept], texts


def _nesting(space: Any) -> list[Any]:
    match space:
        case spaces.Discrete():
            return ["number"]
        case spaces.Tuple():
            return ["tuple", [_nesting(inner) for inner in space.spaces]]
        case spaces.Dict():
            return ["dict", [_nesting(space[key]) for key in sorted(space.spaces)], sorted(space.spaces)]
    return ["array", [int(side) for side in space.shape], space.dtype.name]


def of_actions(space: Any) -> tuple[list[Run], str]:
    """The numbers of an action, and their nesting, which is empty for an integer or a vector of float32."""
    slots = [run for _, leaf in _leaves(space) for run in _runs(leaf, "actions")]
    if not slots:
        raise Unsupported(f"the action space {space} has no numbers")
    is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype == np.float32
    return slots, "" if is_vector or isinstance(space, spaces.Discrete) else json.dumps(_nesting(space))
