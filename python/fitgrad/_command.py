"""Turns keywords and Python objects into one of the commands."""

import copy
import functools
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._columns import columns
from ._policy import Policy
from ._utility import Array, OverPairs

# How actor processes are started.
PROGRAM = [sys.executable, "-m", "fitgrad"]


def _plain(value: Any) -> Any:
    """`value` as JSON can hold it. NumPy's scalars become Python's, and paths text."""
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, Mapping):
        # A pair to each object, since a JSON object has no order.
        return [{str(key): _plain(item)} for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, bool) else str(value)


def _terms(utility: Any) -> list[tuple[Any, float]]:
    if isinstance(utility, Mapping):
        return list(utility.items())
    if isinstance(utility, tuple) and len(utility) == 2 and isinstance(utility[1], int | float):
        return [utility]
    return [term for item in utility for term in _terms(item)] if isinstance(utility, list | tuple) else [(utility, 1)]


def _fit_predict(regressor: Any, inputs: Array, targets: Array, queries: Array) -> Array:
    fresh = copy.deepcopy(regressor)
    fresh.fit(inputs, targets)
    return np.asarray(fresh.predict(queries), dtype=np.float64).reshape(len(queries), -1)


def _is_path(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike)


def run(command: str, options: dict[str, Any]) -> dict[str, Any]:
    """The result of `command`. Objects that no command line can hold are passed beside it, under stand-in names."""
    factory, utilities, data, policy = b"", [], None, None
    env = options.get("env")
    if callable(env) or isinstance(env, str) and env.startswith("gym:"):
        # Gymnasium is slow to import, and actors of built-in environments do without it.
        from ._gym import pickled

        factory = pickled(env if callable(env) else env.removeprefix("gym:"))
        options["env"] = f"gym:{getattr(env, '__name__', 'function')}" if callable(env) else env
    elif not _is_path(env):
        raise TypeError("env must be a name, or a function that makes an environment: each actor needs one of its own")
    if isinstance(arguments := options.get("env_arg"), Mapping):
        options["env_arg"] = [
            f"{key}={(item.item() if isinstance(item, np.generic) else item)!r}" for key, item in arguments.items()
        ]
    names = []
    for term, weight in _terms(options.pop("utility", None) or []):
        if not isinstance(term, str):
            if not (hasattr(term, "value") and hasattr(term, "gradient")):
                raise TypeError(f"a utility is a name, or an object with `value` and `gradient`; got {term!r}")
            utilities.append(functools.partial(OverPairs, term))
            term = f"custom-{len(utilities) - 1}"
        names.append(term if weight == 1 else f"{term}:{weight}")
    if not _is_path(options.get("data")):
        data, options["data"] = columns(options["data"]), "data"
    if isinstance(options.get("policy"), Policy):
        policy, options["policy"] = options["policy"]._native, "policy"
    regressor = options.pop("regressor", None)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("policy", "features", "coverage_features", "demonstrations"):
            if hasattr(options.get(name), "to_csv"):
                options[name].to_csv(path := os.path.join(folder, f"{name}.csv"), index=False)
                options[name] = path
        text = json.dumps({name: _plain(value) for name, value in (options | {"utility": names} if names else options).items()})
        fit_predict = None if regressor is None else functools.partial(_fit_predict, regressor)
        answer = _native.execute(command, text, PROGRAM, factory, utilities, data, policy, fit_predict)
    result: dict[str, Any] = json.loads(answer)
    return result
