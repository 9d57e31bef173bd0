"""Turns keywords and Python objects into one of the commands."""

import copy
import dataclasses
import functools
import json
import math
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _native
from ._columns import Column, columns, minari_folder
from ._notebook import Bar
from ._policy import Policy
from ._rule import ask
from ._utility import Array, OverPairs, call_flat

# How actor processes are started.
PROGRAM = [sys.executable, "-m", "fitgrad"]
# What stands for a value of `env_arg` that travels as an object.
OBJECT = "<a Python object>"


@dataclasses.dataclass
class Objects:
    """What no option can hold. The options name these by stand-ins."""

    program: list[str]
    factory: bytes = b""
    instance: object = None
    utilities: list[tuple[Callable[..., object], bool]] = dataclasses.field(default_factory=list)
    data: list[Column] | None = None
    data_episodes: list[int] | None = None
    policy: _native.Policy | None = None
    baseline: _native.Policy | None = None
    rule: Callable[[list[Column]], tuple[bool, list[Column]]] | None = None
    baseline_rule: Callable[[list[Column]], tuple[bool, list[Column]]] | None = None
    regressor: Callable[[Array, Array, Array], Array] | None = None
    callback: Callable[[str], bool] | None = None
    bar: Bar | None = None


def _is_path(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike)


def _is_literal(value: Any) -> bool:
    """Whether `value` comes back from its text as it is, type and all."""
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))
    if type(value) is dict:
        return _is_literal(list(value.items()))
    return value is None or type(value) in (bool, int, str) or type(value) is float and math.isfinite(value)


def _take_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Turns `env_arg` into text, which `run.toml` records. Returns the values that text cannot carry, which travel as objects."""
    if not isinstance(arguments := options.get("env_arg"), Mapping):
        return {}
    plain = {key: item.tolist() if isinstance(item, np.generic) else item for key, item in arguments.items()}
    options["env_arg"] = [f"{key}={item!r}" if _is_literal(item) else f"{key}={OBJECT}" for key, item in plain.items()]
    return {key: item for key, item in plain.items() if not _is_literal(item)}


def _take_env(options: dict[str, Any], objects: Objects) -> None:
    env = options.get("env")
    keywords = _take_arguments(options)
    if _is_path(env) and (not isinstance(env, str) or _native.is_built_in(env) or os.path.exists(env)):
        return
    # Gymnasium is slow to import, and built-in environments do without it.
    from ._gym import pickled

    if isinstance(env, str):
        objects.factory = pickled(env.removeprefix("gym:"), keywords)
    elif callable(env):
        objects.factory, options["env"] = pickled(env, keywords), f"gym:{getattr(env, '__name__', 'function')}"
    elif not hasattr(env, "step"):
        raise TypeError(f"env must be a name, an environment, or a class or function that makes one; got {env!r}")
    elif options.get("env_arg"):
        raise ValueError("`env_arg` is for making an environment, and this one is already made")
    else:
        options["env"] = f"gym:{type(getattr(env, 'unwrapped', env)).__name__}"
        if options.get("actors") in (None, 1):
            objects.instance = env
            options.update({"actors": 1} if "actors" in options else {})
            return
        try:
            objects.factory = pickled(env, {})
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise TypeError(
                f"each actor needs a copy of env, which cannot be pickled ({error}); pass a function that makes it"
            ) from error


def _terms(utility: Any) -> list[tuple[Any, float]]:
    if isinstance(utility, Mapping):
        return list(utility.items())
    if isinstance(utility, tuple) and len(utility) == 2 and isinstance(utility[1], int | float | np.number):
        return [utility]
    return [term for item in utility for term in _terms(item)] if isinstance(utility, list | tuple) else [(utility, 1)]


def _take_utility(options: dict[str, Any], objects: Objects) -> None:
    names = []
    for term, weight in _terms(options["utility"]):
        if not isinstance(term, str):
            if not (hasattr(term, "value") and hasattr(term, "gradient")):
                raise TypeError(f"a utility is a name, or an object with `value` and `gradient`; got {term!r}")
            is_of_features = callable(getattr(term, "features", None))
            objects.utilities.append((functools.partial(call_flat if is_of_features else OverPairs, term), is_of_features))
            term = f"custom-{len(objects.utilities) - 1}"
        names.append(term if weight == 1 else f"{term}:{weight}")
    options["utility"] = names


def _fit_predict(regressor: Any, inputs: Array, targets: Array, queries: Array) -> Array:
    fresh = copy.deepcopy(regressor)
    fresh.fit(inputs, targets)
    return np.asarray(fresh.predict(queries), dtype=np.float64).reshape(len(queries), -1)


def _goes_on(callback: Callable[[dict[str, Any]], object], record: str) -> bool:
    answer = callback(json.loads(record))
    return answer is not False and answer is not np.False_


def _take_policy(options: dict[str, Any], name: str) -> tuple[_native.Policy | None, Callable[..., Any] | None]:
    """The `Policy` or the function that an option holds."""
    given = options.get(name)
    if not isinstance(given, Policy) and not callable(given):
        return None, None
    options[name] = name
    return (given._native, None) if isinstance(given, Policy) else (None, functools.partial(ask, given))


def _objects(options: dict[str, Any]) -> Objects:
    """Moves the objects out of `options`."""
    objects = Objects(PROGRAM)
    _take_env(options, objects)
    if options.get("utility") is not None:
        _take_utility(options, objects)
    if folder := minari_folder(options.get("data")):
        options["data"], objects.data_episodes = folder
    elif not _is_path(options.get("data")):
        objects.data, options["data"] = columns(options["data"]), "data"
    if isinstance(roles := options.get("column"), Mapping):
        listed = {role: names if isinstance(names, list | tuple) else [names] for role, names in roles.items()}
        options["column"] = [f"{role}={name}" for role, names in listed.items() for name in names]
    objects.policy, objects.rule = _take_policy(options, "policy")
    objects.baseline, objects.baseline_rule = _take_policy(options, "baseline")
    if objects.rule and "baseline" not in options:
        raise TypeError("only `estimate` takes a function as `policy`")
    if (regressor := options.pop("regressor", None)) is not None:
        objects.regressor = functools.partial(_fit_predict, regressor)
    if (callback := options.pop("callback", None)) is not None:
        if not callable(callback):
            raise TypeError(f"`callback` must be a function of one record; got {callback!r}")
        objects.callback = functools.partial(_goes_on, callback)
    return objects


def _as_keywords(message: str, command: str) -> str:
    """`message` with each flag as its keyword."""
    flags = "|".join(name.replace("_", "-") for name in _native.option_names(command))
    return re.sub(rf"(?<![\w`-])--({flags})(?![\w-])", lambda flag: f"`{flag[1].replace('-', '_')}`", message)


def run(command: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The result of `command`. A keyword that is `None` is left to the config file or the default."""
    options = dict(keywords)
    objects, ending = _objects(options), "stopped"
    if command == "train" and not options["quiet"]:
        objects.bar = Bar.if_in_notebook()
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name in ("policy", "baseline", "features", "coverage_features", "demonstrations"):
                if hasattr(options.get(name), "to_csv"):
                    options[name].to_csv(path := os.path.join(folder, f"{name}.csv"), index=False)
                    options[name] = path
            result: dict[str, Any] = json.loads(_native.execute(command, options, objects))
        ending = f"stopped: {result.get('stopped')}, after {result.get('steps')} steps"
        return result
    except (ValueError, RuntimeError) as error:
        # Only fitgrad's own errors have no frames but this one.
        if error.__traceback__ and error.__traceback__.tb_next is None:
            error.args = (_as_keywords(str(error), command),)
        raise
    finally:
        if objects.bar:
            objects.bar.close(ending)
