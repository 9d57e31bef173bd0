"""Brings the older and wider forms of `reset` and `step` to Gymnasium's, as one trial of each shows them to be."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._spaces import Unsupported

Reset = Callable[..., Any]
Step = Callable[[Any], Any]

OLD_API = (
    "it has the old gym API or Safety-Gymnasium's, which Gymnasium's own wrappers cannot pass on. Give `train` the class itself, "
    "or wrap it in shimmy.GymV21CompatibilityV0 or safety_gymnasium.wrappers.SafetyGymnasium2Gymnasium"
)


def first_reset(env: Any) -> tuple[Reset, Any, Mapping[str, Any]]:
    """A `reset` that takes a seed and returns an observation and its info, and those of its first call."""

    def seeded(seed: int) -> Any:
        getattr(env, "seed", lambda _: None)(seed)
        return env.reset()

    parameters = inspect.signature(env.reset).parameters.values()
    reset: Reset = env.reset if any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters) else seeded
    try:
        answer = reset(seed=0)
    except (TypeError, ValueError) as error:
        if "unexpected keyword argument" in str(error) or "values to unpack" in str(error):
            raise Unsupported(f"the environment's reset failed ({error}): {OLD_API}") from error
        raise
    if isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping):
        return reset, answer[0], answer[1]
    return lambda seed: (reset(seed=seed), {}), answer, {}


def _of_four(observation: Any, reward: Any, done: Any, info: Mapping[str, Any]) -> tuple[Any, ...]:
    truncated = bool(done and info.get("TimeLimit.truncated"))
    return observation, reward, done and not truncated, truncated, info


def _of_six(
    observation: Any, reward: Any, cost: Any, terminated: Any, truncated: Any, info: Mapping[str, Any]
) -> tuple[Any, ...]:
    return observation, reward, terminated, truncated, {**info, "cost": cost}


def _of_rewards(observation: Any, reward: Any, terminated: Any, truncated: Any, info: Mapping[str, Any]) -> tuple[Any, ...]:
    parts = np.asarray(reward, np.float64).ravel().tolist()
    return observation, sum(parts), terminated, truncated, {**info, **{f"reward_{i}": part for i, part in enumerate(parts)}}


def _then(step: Step, convert: Callable[..., Any]) -> Step:
    return lambda action: convert(*step(action))


def first_step(step: Step, action: Any) -> tuple[Step, Mapping[str, Any], int]:
    """A `step` that returns five values with one reward, the info of its first call, and how many rewards that had."""
    try:
        answer = step(action)
    except Exception as error:
        if isinstance(error, ValueError) and "values to unpack (expected 5" in str(error):
            raise Unsupported(f"the environment's step does not return five values: {OLD_API}") from error
        # It will fail for an actor too, which reports it with its name.
        return step, {}, 1
    if not isinstance(answer, tuple | list) or len(answer) not in (4, 5, 6) or not isinstance(answer[-1], Mapping):
        raise Unsupported("the environment's step must return (observation, reward, terminated, truncated, info)")
    if convert := dict[int, Callable[..., Any]]({4: _of_four, 6: _of_six}).get(len(answer)):
        step, answer = _then(step, convert), convert(*answer)
    if (rewards := np.asarray(answer[1]).size) > 1:
        step, answer = _then(step, _of_rewards), _of_rewards(*answer)
    return step, answer[4], rewards
