"""Makes Gymnasium environments, and describes them to the Rust actor that steps them."""

import ast
import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces

# Whether a number is whole, and its least and greatest value.
Axis = tuple[bool, float, float]
# An array of an observation: its name, its shape, and the bytes that one of its numbers needs.
Part = tuple[str, tuple[int, ...], int]


class Unsupported(Exception):
    """The user's choice of environment cannot work."""


@dataclass
class Made:
    """An environment, ready to be stepped."""

    reset: Callable[..., Any]
    step: Callable[[Any], Any]
    axes: list[Axis]
    actions: list[Axis]
    parts: list[Part]
    signals: list[tuple[str, bool]]
    time_limit: int | None
    has_masks: bool


def pickled(env: str | Callable[..., Any]) -> bytes:
    """A function that makes `env` in another process, which has not run this one's code or registrations."""
    if isinstance(env, str):
        env = functools.partial(gymnasium.make, gymnasium.registry.get(env, env))
    return pickle.dumps((sys.path, cloudpickle.dumps(env)))


def _axes(space: Any) -> list[Axis]:
    match space:
        case spaces.Discrete():
            return [(True, float(space.start), float(space.start + space.n - 1))]
        case spaces.MultiDiscrete():
            return [(True, float(a), float(a + n - 1)) for a, n in zip(space.start.flat, space.nvec.flat, strict=True)]
        case spaces.MultiBinary():
            return [(True, 0.0, 1.0)] * int(np.prod(space.shape))
        case spaces.Box():
            return [(False, float(a), float(b)) for a, b in zip(space.low.flat, space.high.flat, strict=True)]
        case spaces.Tuple():
            return [axis for part in space.spaces for axis in _axes(part)]
        case spaces.Dict():
            return [axis for key in sorted(space.spaces) for axis in _axes(space[key])]
    raise Unsupported(f"{type(space).__name__} observations are not supported; wrap them as Box, Discrete, Tuple or Dict")


def _parts(space: Any, path: tuple[str, ...] = ()) -> list[Part]:
    match space:
        case spaces.Tuple():
            return [part for i, inner in enumerate(space.spaces) for part in _parts(inner, (*path, str(i)))]
        case spaces.Dict():
            return [part for key in sorted(space.spaces) for part in _parts(space[key], (*path, str(key)))]
    is_byte = isinstance(space, spaces.MultiBinary) or np.can_cast(space.dtype, np.uint8)
    return [(".".join(path), space.shape, 1 if is_byte else 4 if np.can_cast(space.dtype, np.float32) else 8)]


def _stepper(env: Any) -> Callable[[Any], Any]:
    space = env.action_space
    step: Callable[[Any], Any] = env.step
    if isinstance(space, spaces.Discrete):
        return step
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise Unsupported(f"the actions are {type(space).__name__}, {space}; only Discrete and a Box of floats are supported")
    if len(space.shape) == 1 and space.dtype == np.float32:
        return step
    return lambda action: step(np.clip(action.reshape(space.shape).astype(space.dtype), space.low, space.high))


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _open(name: str, arguments: list[str], factory: bytes) -> Any:
    keywords = {key: _literal(value) for key, _, value in (argument.partition("=") for argument in arguments)}
    try:
        if not factory:
            return gymnasium.make(name, **keywords)
        path, function = pickle.loads(factory)
        sys.path.extend(folder for folder in path if folder not in sys.path)
        return pickle.loads(function)(**keywords)
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise Unsupported(f"cannot make gym:{name}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise Unsupported(f"cannot make gym:{name}: {error}") from error


def make(name: str, arguments: list[str], signals: list[str], factory: bytes) -> Made | str:
    """The environment, or what is wrong with the choice of it."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            env = _open(name, arguments, factory)
            if not isinstance(env, gymnasium.Env):
                raise Unsupported(f"the function made a {type(env).__name__}; it must make one gymnasium.Env")
            step, axes = _stepper(env), _axes(env.observation_space)
            first, later = env.reset(seed=0)[1], {}
            env.action_space.seed(0)
            # A step that fails will fail for an actor too, which reports it with its name.
            with contextlib.suppress(Exception):
                mask = first.get("action_mask")
                later = env.step(env.action_space.sample(None if mask is None else np.asarray(mask, np.int8)))[4]
    except Unsupported as error:
        return str(error)
    wanted = [(signal, True) for signal in signals]
    if "cost" in later and "cost" not in signals and np.isscalar(later["cost"]) and not isinstance(later["cost"], str):
        wanted.append(("cost", False))
    limit = env.spec.max_episode_steps if env.spec else None
    masked = isinstance(env.action_space, spaces.Discrete) and "action_mask" in first | later
    return Made(env.reset, step, axes, _axes(env.action_space), _parts(env.observation_space), wanted, limit, masked)
