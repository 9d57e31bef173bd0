"""Turns data frames, arrays and Minari datasets into the columns of a log."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = tuple[str, Any]


def columns(data: Any) -> list[Column]:
    """Named arrays of floats or booleans, or lists of text. A vector becomes `name_0`, `name_1`, ..."""
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):
        data = data.collect()
    if hasattr(data, "iterate_episodes"):
        episodes = [_minari_episode(episode) for episode in data.iterate_episodes()]
        data = {name: np.concatenate([episode[name] for episode in episodes]) for name in next(iter(episodes), {})}
    elif hasattr(data, "reset_index") and any(name is not None and name not in data.columns for name in data.index.names):
        data = data.reset_index()
    # The `columns` of an Arrow table are its arrays.
    names = data.dtype.names if isinstance(data, np.ndarray) else getattr(data, "column_names", getattr(data, "columns", data))
    if not isinstance(data, Mapping) and (names is data or names is None):
        raise TypeError(f"data must be a path, a table, a dict of arrays or a Minari dataset, not {type(data).__name__}")
    return [column for name in names for column in _expand(str(name), data[name])]


def _expand(name: str, column: Any) -> Iterator[Column]:
    values = np.asarray(column)
    if values.dtype == object and len(values) and isinstance(values[0], list | tuple | np.ndarray):
        blank = np.full(np.shape(values[0]), np.nan)
        try:
            values = np.stack([blank if np.ndim(cell) == 0 else cell for cell in values])
        except ValueError:
            # An error only if the column turns out to be needed.
            values = np.full(len(values), np.nan)
    if values.ndim > 1:
        for j, part in enumerate(values.reshape(len(values), -1).T):
            yield from _expand(f"{name}_{j}", part)
    elif values.dtype.kind == "b":
        yield name, values
    elif values.dtype.kind == "f" or values.dtype.kind in "iu" and np.abs(values).max(initial=0) <= 2**53:
        yield name, values.astype(np.float64)
    elif values.dtype.kind == "m":
        yield name, values / np.timedelta64(1, "s")
    elif values.dtype.kind == "M":
        yield name, np.where(np.isnat(values), "", np.datetime_as_string(values)).tolist()
    else:
        missing = np.asarray(column.isna()) if hasattr(column, "isna") else [cell is None for cell in values]
        yield name, ["" if empty else str(cell) for cell, empty in zip(values, missing, strict=True)]


def minari_folder(data: Any) -> tuple[Path, list[int]] | None:
    """Where a Minari dataset is, and which episodes it has."""
    if not hasattr(data, "iterate_episodes") or not hasattr(data, "storage") or not len(data):
        return None
    return Path(data.storage.data_path), [int(index) for index in data.episode_indices]


def _rows(values: Any) -> NDArray[Any]:
    if isinstance(values, Mapping):
        values = tuple(values[key] for key in sorted(values))
    return np.column_stack([_rows(part) for part in values]) if isinstance(values, tuple) else np.asarray(values)


def _minari_episode(episode: Any) -> dict[str, NDArray[Any]]:
    states, steps = _rows(episode.observations), len(episode.rewards)
    infos = {key: values[-steps:] for key, values in (episode.infos or {}).items() if np.ndim(values) == 1}
    return infos | {
        "episode": np.full(steps, episode.id),
        "state": states[:-1],
        "next_state": states[1:],
        "action": _rows(episode.actions),
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
