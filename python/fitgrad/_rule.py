"""A function of a log's states, as a policy that `estimate` can ask."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._columns import Column, columns


def _plain(values: Any) -> Any:
    """A column as the user's own frame would have it: whole numbers as integers, and missing text as `None`."""
    if isinstance(values, list):
        return [text or None for text in values]
    return values.astype(np.int64) if values.dtype.kind == "f" and (values % 1 == 0).all() else values


def _label(name: Any) -> str:
    if isinstance(name, bool | np.bool_):
        return str(name).lower()
    return "|".join(map(_label, name)) if isinstance(name, tuple) else str(name)


def ask(function: Callable[[Any], Any], states: list[Column]) -> tuple[bool, list[Column]]:
    """Whether `function` gives probabilities at `states`, and its answer."""
    import pandas as pd

    frame = pd.DataFrame({name: _plain(values) for name, values in states})
    answer = function(frame)
    if isinstance(answer, pd.DataFrame | pd.Series) and len(answer) == len(frame) and answer.index.isin(frame.index).all():
        answer = answer.sort_index()
    if isinstance(answer, pd.DataFrame):
        return True, columns({_label(name): answer[name] for name in answer})
    if answer is None:
        raise TypeError("the policy returned nothing; it must give an action for each row, or a DataFrame of probabilities")
    return False, columns({"action": np.full(len(frame), answer) if np.ndim(answer) == 0 else answer})
