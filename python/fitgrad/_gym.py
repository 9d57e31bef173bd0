"""Makes Gymnasium environments, and describes them to the Rust actor that steps them."""

import ast
import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from ._adapters import Reset, Step, first_reset, first_step
from ._command import OBJECT
from ._nesting import builder, leaves
from ._spaces import Part, Run, Unsupported, of_actions, of_observations
from ._video import Recorder


@dataclasses.dataclass
class Made:
    """An environment, ready to be stepped. `Made` in simulator.rs describes the fields."""

    reset: Reset
    step: Step
    close: Callable[[], Any]
    masks: Callable[[], Any] | None
    axes: list[Run]
    parts: list[Part]
    slots: list[Run]
    nesting: str
    signals: list[tuple[str, str]]
    time_limit: int | None
    notes: list[str]


def is_registered(name: str) -> bool:
    """Whether `name` is an id, perhaps after the module that registers it."""
    module, _, name = name.rpartition(":")
    if module:
        importlib.import_module(module)
    return name in gymnasium.registry


def _make(spec: Any, **keywords: Any) -> Any:
    # The actor checks every step itself, and its messages know of the forms that the checker refuses.
    return gymnasium.make(spec, **{"disable_env_checker": True, **keywords})


def _copy(instance: Any) -> Any:
    return instance


def _portable(spec: Any) -> Any:
    """`spec`, with the class itself in place of a name in the main script, which another process does not run."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=load_env_creator(spec.entry_point))
    return spec


def _as_sent(spec: Any) -> bytes | None:
    """A registration for another process, if it can be sent."""
    try:
        return bytes(cloudpickle.dumps(_portable(spec)))
    except (AttributeError, TypeError, ValueError, pickle.PicklingError):
        return None


def pickled(env: Any, keywords: Mapping[str, Any]) -> bytes:
    """A function that makes `env` with these `keywords` in another process, which has not run this one's code or registrations."""
    specs = gymnasium.registry.items() if callable(env) else ()
    registrations = {name: sent for name, spec in specs if (sent := _as_sent(spec))}
    if isinstance(env, str):
        env = functools.partial(_make, _portable(gymnasium.registry[env]) if env in gymnasium.registry else env)
    function = functools.partial(env, **keywords) if callable(env) else functools.partial(_copy, env)
    return pickle.dumps(([os.path.abspath(folder) for folder in sys.path], cloudpickle.dumps(function), registrations))


def _call(function: Any, keywords: dict[str, Any], registrations: dict[str, bytes]) -> Any:
    """Calls `function` under the caller's `registrations`. Each may import a module, so new ids are loaded only if one is needed."""
    for name in registrations.keys() & gymnasium.registry.keys():
        if registrations[name] != _as_sent(gymnasium.registry[name]):
            gymnasium.registry[name] = pickle.loads(registrations[name])
    try:
        return function(**keywords)
    except gymnasium.error.UnregisteredEnv:
        for name in registrations.keys() - gymnasium.registry.keys():
            gymnasium.registry[name] = pickle.loads(registrations[name])
    return function(**keywords)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _open(name: str, arguments: list[str], factory: bytes, renders: bool) -> Any:
    pairs = [argument.partition("=")[::2] for argument in arguments]
    keywords = {key: _literal(value) for key, value in pairs if value != OBJECT}
    try:
        function: Any = functools.partial(_make, name)
        registrations = {}
        if factory:
            path, code, registrations = pickle.loads(factory)
            if path != [os.path.abspath(folder) for folder in sys.path]:
                sys.path[:] = path + [folder for folder in sys.path if folder not in path]
            function = pickle.loads(code)
        for key, value in pairs:
            if value == OBJECT and key not in function.keywords:
                raise Unsupported(f"`{key}` was a Python object, which a run folder cannot keep; pass `env` and `env_arg` again")
        if renders and any(
            p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values()
        ):
            keywords.setdefault("render_mode", function.keywords.get("render_mode", "rgb_array"))
        return _call(function, keywords, registrations)
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise Unsupported(f"cannot make gym:{name}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise Unsupported(f"cannot make gym:{name}: {error}") from error


def _check(env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        remedy = (
            "; wrap one of the old gym in shimmy.GymV21CompatibilityV0"
            if hasattr(env, "step") and not hasattr(env, "num_envs")
            else ""
        )
        raise Unsupported(f"the environment is a {type(env).__name__}, and must be one gymnasium.Env{remedy}")
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.NormalizeObservation) and env.update_running_mean:
            raise Unsupported(
                "the saved policy would lack the running statistics of the wrapper NormalizeObservation. "
                "Remove it: fitgrad standardises observations itself, and keeps that in the policy"
            )
        env = env.env


def _mask_in(observation: Any) -> Any:
    if not isinstance(observation, Mapping):
        return None
    found = (value if key == "action_mask" else _mask_in(value) for key, value in observation.items())
    return next((mask for mask in found if mask is not None), None)


def _mild_action(slots: list[Run], mask: Any) -> list[float]:
    """The numbers of an action that `mask` allows: each choice's first option, and each quantity's nearest to zero."""
    allowed = np.concatenate([leaf.ravel() for leaf in leaves(mask)]) if mask is not None else np.zeros(0)
    numbers, first = [], 0
    for kind, low, high, count in slots:
        for _ in range(count):
            options = int(high - low) + 1 if kind == "choice" or kind == "whole" and len(allowed) and high - low < 16 else 0
            own, first = allowed[first : first + options], first + options
            numbers.append(low + int(np.argmax(own != 0)) if len(own) else min(max(0.0, low), high))
    return numbers


def _signals(wanted: list[str], info: Mapping[Any, Any], rewards: int) -> list[tuple[str, str]]:
    """The name and the key of each signal: the wanted ones, the parts of the reward, and a cost."""
    found = [f"reward_{i}" for i in range(rewards) if rewards > 1]
    if np.size(info.get("cost", ())) == 1 and np.asarray(info["cost"]).dtype.kind in "biuf":
        found.append("cost")
    keys = {key.lower(): key for key in info if isinstance(key, str)}
    names = wanted + [name for name in found if name not in map(str.lower, wanted)]
    return [(name, name if name in info else keys.get(name.lower(), name)) for name in names]


def _time_limit(env: Any) -> int | None:
    """The least that its registration or any wrapper declares."""
    limits = [env.spec.max_episode_steps] if env.spec else []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(filter(None, limits), default=None)


def _describe(env: Any, signals: list[str], close: Callable[[], Any]) -> Made:
    _check(env)
    (axes, parts, texts), (slots, nesting) = of_observations(env.observation_space), of_actions(env.action_space)
    masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    reset, observation, info = first_reset(env)
    mask = info.get("action_mask", masks() if masks else _mask_in(observation))
    numbers = np.array(_mild_action(slots, mask))
    if nesting:
        build, bare = builder(nesting), env.step
        step, later, rewards = first_step(lambda numbers: bare(build(numbers)), numbers)
    else:
        step, later, rewards = first_step(env.step, int(numbers[0]) if slots[0][0] == "choice" else numbers.astype(np.float32))
    notes = [f"the observation's `{name}` is text, and is left out" for name in texts]
    if rewards > 1:
        notes.append(f"the reward has {rewards} parts: the signals reward_0 to reward_{rewards - 1}, whose sum is `reward`")
    return Made(
        reset, step, close, masks, axes, parts, slots, nesting, _signals(signals, later, rewards), _time_limit(env), notes
    )


# The ids of the environments that are in use in this process.
_in_use: set[int] = set()


def _unshared(env: Any) -> Any:
    """`env`, or a copy if another episode in flight is using it."""
    if id(getattr(env, "unwrapped", env)) not in _in_use:
        return env
    try:
        return copy.deepcopy(env)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise Unsupported(
            f"each episode in flight needs an environment of its own, and this one cannot be copied ({error}); "
            "pass a function that makes a new one, or parallel=1"
        ) from error


def make(name: str, arguments: list[str], signals: list[str], factory: bytes, video: str, instance: Any) -> Made | str:
    """The environment, or what is wrong with the choice of it. An `instance` is its owner's to close."""
    try:
        with contextlib.ExitStack() as unless_made:
            env = _unshared(_open(name, arguments, factory, bool(video)) if instance is None else instance)
            closing = unless_made.enter_context(contextlib.ExitStack())
            _in_use.add(identity := id(getattr(env, "unwrapped", env)))
            closing.callback(_in_use.discard, identity)
            if env is not instance:
                closing.callback(getattr(env, "close", lambda: None))
            made = _describe(env, signals, closing.close)
            if video:
                recorder = Recorder(video, env, made.reset, made.step, made.close)
                made.reset, made.step, made.close = recorder.reset, recorder.step, recorder.close
            unless_made.pop_all()
            return made
    except Unsupported as error:
        return str(error)
