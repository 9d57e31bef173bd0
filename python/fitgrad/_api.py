"""The commands as functions. Each takes its command's options as keywords: `--round-steps` is `round_steps`."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from ._command import run
from ._policy import Policy
from ._utility import Array

Env = str | PathLike[str] | Callable[..., Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """A finished training run."""

    out: Path
    """The run folder."""
    result: dict[str, Any]
    """What `fitgrad train --json` prints."""
    policy: Policy = field(repr=False)
    """The policy that was written."""
    history: list[dict[str, Any]] = field(repr=False)
    """A record for each update, ready for `pandas.DataFrame`."""


@dataclass(frozen=True)
class Interval(Generic[T]):
    """An estimate, its standard error, and the ends of its interval."""

    estimate: T
    std_error: T
    lower: T
    upper: T


@dataclass(frozen=True)
class Estimate:
    """What a log says of a policy. The fields are those of `fitgrad estimate --json`."""

    utility: Interval[float]
    gradient: Interval[Array]
    chi_square: float
    effective_sample_size: float
    uncovered: float
    uncovered_pairs: list[str]
    episodes: int
    steps: int


def train(env: Env | None = None, **options: Any) -> Run:
    """Trains in `env`, from `data`, or both.

    `env` is a name as on the command line, or a function that makes a Gymnasium environment. `utility` is a name, a
    `Utility`, a `(utility, weight)` pair or a list of these. Ctrl-C writes the policy so far and raises KeyboardInterrupt.
    """
    result = run("train", {"env": env, **options})
    out = Path(result["out"])
    history = [json.loads(line) for line in (out / "progress.jsonl").read_text().splitlines()]
    return Run(out, result, Policy.load(out), history)


def estimate(data: Any, policy: Any, *, regressor: Any = None, **options: Any) -> Estimate:
    """Estimates a policy's utility and gradient from a log, with error bars.

    `data` is a path, a DataFrame, a dict of arrays or a Minari dataset. `policy` is a path, a DataFrame or a `Policy`.
    `regressor` is any multi-output regressor with `fit` and `predict`; its error bars need `bootstrap`, or are NaN.
    """
    result = run("estimate", {"data": data, "policy": policy, "regressor": regressor, **options})
    # JSON has no NaN, so what is unknown arrives as None.
    utility = Interval(**{key: np.nan if value is None else value for key, value in result.pop("utility").items()})
    gradient = Interval(**{key: np.array(values, dtype=np.float64) for key, values in result.pop("gradient").items()})
    return Estimate(utility, gradient, **result)


def evaluate(env: Env, policy: Any = None, **options: Any) -> dict[str, Any]:
    """Rolls out `policy`, and returns what `fitgrad evaluate --json` prints."""
    return run("evaluate", {"env": env, "policy": policy, **options})


def collect(env: Env, policy: Any = None, *, out: str | PathLike[str], **options: Any) -> Path:
    """Writes a log of the episodes of `policy`, or of uniform actions, and returns its path."""
    return Path(run("collect", {"env": env, "policy": policy, "out": out, **options})["log"])


def solve(env: str | PathLike[str], **options: Any) -> dict[str, Any]:
    """Finds the optimum of a known tabular model, and returns what `fitgrad solve --json` prints."""
    return run("solve", {"env": env, **options})
