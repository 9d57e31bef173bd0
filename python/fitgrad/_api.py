"""The commands as functions. Each takes its command's options as keywords, and `None` leaves one at its default."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from ._command import run
from ._policy import Policy
from ._utility import Array, FeatureUtility, Utility

if TYPE_CHECKING:
    import gymnasium


class Frame(Protocol):
    """A DataFrame."""

    def to_csv(self, *arguments: Any, **keywords: Any) -> Any: ...


File: TypeAlias = str | PathLike[str]
Table: TypeAlias = File | Frame
Env: TypeAlias = "File | gymnasium.Env[Any, Any] | Callable[..., Any]"
Whole: TypeAlias = int | np.integer[Any]
Real: TypeAlias = float | np.integer[Any] | np.floating[Any]
Words: TypeAlias = str | Sequence[str]
Amounts: TypeAlias = Mapping[str, Real] | Words
Term: TypeAlias = str | Utility | FeatureUtility | tuple[str | Utility | FeatureUtility, Real]
Terms: TypeAlias = Term | Sequence[Term] | Mapping[Any, Real]
Rule: TypeAlias = Callable[[Any], Any]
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
    """A record for each update, or ever fewer past 8,192, ready for `pandas.DataFrame`."""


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
    difference: Interval[float] | None = None
    """By how much the utility exceeds the baseline's."""
    advice: list[dict[str, Any]] = field(default_factory=list)
    """For a table, the decisions that would gain most."""
    reason: str | None = None
    """What the log lacks, where `utility.estimate` is NaN."""


def train(
    env: "Env | None" = None,
    *,
    steps: Real | None = None,
    episodes: Real | None = None,
    tolerance: Real | None = None,
    target_return: Real | None = None,
    seed: Whole | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    out: File | None = None,
    resume: bool | None = None,
    env_arg: Mapping[str, Any] | Sequence[str] | str | None = None,
    track: Words | None = None,
    data: Any = None,
    column: Mapping[str, Words] | Words | None = None,
    episodes_end: Literal["terminated", "truncated"] | None = None,
    utility: Terms | None = None,
    limit: Amounts | None = None,
    episode_limit: Amounts | None = None,
    signals: Words | None = None,
    barrier: Amounts | None = None,
    coverage_features: Table | None = None,
    demonstrations: Table | None = None,
    over: Sequence[Whole | str] | Whole | str | None = None,
    bins: Whole | None = None,
    range: Mapping[str, tuple[Real, Real]] | Words | None = None,
    discount: Real | None = None,
    horizon: Whole | None = None,
    policy: Policy | Table | None = None,
    estimator: Literal["fitted", "variational", "variance-reduced"] | None = None,
    optimizer: Literal["natural", "gradient", "adam", "soap", "projected"] | None = None,
    features: Table | None = None,
    ridge: Real | None = None,
    per_step: bool | None = None,
    time_in_state: bool | None = None,
    delta: Real | None = None,
    shadow_box: Real | None = None,
    caution: Real | None = None,
    replay_size: Whole | None = None,
    prefer: Literal["samples", "time"] | None = None,
    round_steps: Whole | None = None,
    learning: Amounts | None = None,
    actors: Whole | None = None,
    parallel: Whole | None = None,
    step_timeout: Real | None = None,
    checkpoint_every: Real | None = None,
    listen: str | None = None,
    advertise: str | None = None,
    metrics: str | None = None,
    join: File | None = None,
    credentials: File | None = None,
    linger: bool | None = None,
    quiet: bool | None = None,
    config: File | None = None,
) -> Run:
    """Trains in `env`, from `data`, or both. Ctrl-C writes the policy so far, and raises KeyboardInterrupt.

    Args:
        env: A name as on the command line, a Gymnasium environment, or a class or function that makes one.
        steps: Stop after this many steps.
        episodes: Stop after this many episodes.
        tolerance: Stop when the suboptimality bound is under this.
        target_return: Stop once fresh episodes show that the mean return is at least this.
        seed: The seed of every random choice; 0 by default.
        callback: Called with the record of each update. If it returns `False`, the run stops.
        out: The run folder; by default a new one under `runs/`.
        resume: Go on from that folder's checkpoint.
        env_arg: Keyword arguments for making a Gymnasium environment, of any type that can be pickled.
        track: Keys of its `info` whose totals in an episode are reported. `is_success` always is, as `success_rate`.
        data: A log: a path, a DataFrame, a dict of arrays or a Minari dataset.
        column: The log's own names for each role, as in `{"state": ["region", "age"]}`.
        episodes_end: How episodes end, in a log with no end flags.
        utility: "reward" (the default), "entropy", "coverage", "imitation", "worst-case", "barrier" or your own;
            or a `(utility, weight)` pair, or a list or dict of these.
        limit: The most that each signal's expected discounted total may be.
        episode_limit: The most that each signal's expected undiscounted total in an episode may be.
        signals: The signals of "worst-case"; by default, the parts of a vector reward.
        barrier: The signal and the ceiling of "barrier".
        coverage_features: The features of "coverage": a path or a DataFrame.
        demonstrations: The log of "imitation": a path or a DataFrame.
        over: What "entropy", "coverage" and "imitation" are measured on: positions in the observation, or signals.
        bins: Measures those on a grid, with this many bins along each axis.
        range: The least and the greatest value of each signal, where no environment declares them.
        discount: The discount of each later step. By default it is 0.99, and the plain reward is judged by the return.
        horizon: The number of steps that count.
        policy: "tabular", "linear", "mlp", "mlp:64,64", or a policy to fine-tune.
        estimator: "fitted" needs the fewest samples, and "variational" the least time for each.
        optimizer: By default, the one that suits the estimator.
        features: "tabular", "learned", "fourier", "tiles", "polynomial", "raw", or a table of features.
        ridge: The penalty on the regressions' squared weights.
        per_step: One regression for each step of the horizon.
        time_in_state: Give a table its own probabilities for each step of the horizon.
        delta: The variational estimator's δ.
        shadow_box: The variational estimator's bound on the shadow reward.
        caution: From a log alone, the standard errors by which values are marked down.
        replay_size: The most MiB of vector episodes to keep; by default 1,024, or less in a small container.
        prefer: What to save when actors outrun the learner.
        round_steps: The fewest steps between updates.
        learning: Numbers that shape how a network learns, by their names in docs/settings.md.
        actors: The actors to start.
        parallel: The episodes in flight, on which the result depends. It follows `actors` by default.
        step_timeout: The seconds after which a simulator's step is taken to hang.
        checkpoint_every: The seconds between checkpoints.
        listen: The HOST:PORT on which to listen for actors.
        advertise: Where actors should look for the learner.
        metrics: The HOST:PORT on which to serve Prometheus metrics.
        join: Where to write the join file.
        credentials: Credentials made beforehand by `fitgrad credentials`.
        linger: After the run, keep serving metrics until interrupted.
        quiet: Show no progress, only warnings.
        config: A TOML file of options. Keywords win over it.
    """
    result = run("train", locals())
    folder = Path(result["out"])
    history = [json.loads(line) for line in (folder / "progress.jsonl").read_text().splitlines()]
    return Run(folder, result, Policy.load(folder), history)


def estimate(
    data: Any,
    policy: Policy | Table | Rule | None = None,
    *,
    baseline: Policy | Table | Rule | None = None,
    estimator: Literal["fitted", "importance"] | None = None,
    confidence: Real | None = None,
    bootstrap: Whole | None = None,
    covariance: File | None = None,
    regressor: Any = None,
    column: Mapping[str, Words] | Words | None = None,
    episodes_end: Literal["terminated", "truncated"] | None = None,
    utility: Terms | None = None,
    limit: Amounts | None = None,
    episode_limit: Amounts | None = None,
    signals: Words | None = None,
    barrier: Amounts | None = None,
    coverage_features: Table | None = None,
    demonstrations: Table | None = None,
    over: Sequence[Whole | str] | Whole | str | None = None,
    bins: Whole | None = None,
    range: Mapping[str, tuple[Real, Real]] | Words | None = None,
    discount: Real | None = None,
    horizon: Whole | None = None,
    features: Table | None = None,
    ridge: Real | None = None,
    per_step: bool | None = None,
    seed: Whole | None = None,
    quiet: bool | None = None,
    config: File | None = None,
) -> Estimate:
    """Estimates a policy's utility and gradient from a log, with error bars. Other keywords are as for `train`.

    Args:
        data: A log: a path, a pandas, polars or Arrow table, a dict of arrays or a Minari dataset.
        policy: A `Policy`, a path, a DataFrame or a function; by default, the logged behaviour. A function gets a DataFrame of
            the state columns, and gives an action for each row, or a DataFrame of probabilities with a column for each action.
        baseline: Another, or "logged". The result then has the `difference` from it.
        estimator: "importance" needs the logging policy's probabilities.
        confidence: The share of logs in which an interval should cover the truth; 0.95 by default.
        bootstrap: Take the intervals from this many resamples of the episodes.
        covariance: Write the covariance of the gradient's estimate here, as CSV.
        regressor: Any multi-output regressor with `fit` and `predict`. Its error bars need `bootstrap`, or are NaN.
    """
    result = run("estimate", locals())
    gradient = Interval(**{key: np.array(values, dtype=np.float64) for key, values in result.pop("gradient").items()})
    difference = _interval(result.pop("difference")) if "difference" in result else None
    return Estimate(_interval(result.pop("utility")), gradient, difference=difference, **result)


def _interval(numbers: dict[str, float | None]) -> Interval[float]:
    # JSON has no NaN, so what is unknown arrives as None.
    return Interval(**{key: np.nan if number is None else number for key, number in numbers.items()})


def evaluate(
    env: Env,
    policy: Policy | Table | None = None,
    *,
    episodes: Real | None = None,
    greedy: bool | None = None,
    video: File | None = None,
    track: Words | None = None,
    env_arg: Mapping[str, Any] | Sequence[str] | str | None = None,
    utility: Terms | None = None,
    limit: Amounts | None = None,
    episode_limit: Amounts | None = None,
    signals: Words | None = None,
    barrier: Amounts | None = None,
    coverage_features: Table | None = None,
    demonstrations: Table | None = None,
    over: Sequence[Whole | str] | Whole | str | None = None,
    bins: Whole | None = None,
    range: Mapping[str, tuple[Real, Real]] | Words | None = None,
    discount: Real | None = None,
    horizon: Whole | None = None,
    seed: Whole | None = None,
    quiet: bool | None = None,
    config: File | None = None,
) -> dict[str, Any]:
    """Rolls out `policy`, or uniform actions, and returns what `fitgrad evaluate --json` prints. Other keywords are as for `train`.

    Args:
        episodes: The number of episodes; 100 by default.
        greedy: Take the likeliest action.
        video: Record the first episode here, as .mp4 or .gif.
    """
    return run("evaluate", locals())


def collect(
    env: Env,
    policy: Policy | Table | None = None,
    *,
    out: File,
    episodes: Real | None = None,
    signals: Words | None = None,
    env_arg: Mapping[str, Any] | Sequence[str] | str | None = None,
    discount: Real | None = None,
    horizon: Whole | None = None,
    seed: Whole | None = None,
    quiet: bool | None = None,
    config: File | None = None,
) -> Path:
    """Writes a log of the episodes of `policy`, or of uniform actions, and returns its path. Other keywords are as for `train`.

    Args:
        out: The log to write, as .csv, .tsv or .parquet.
        episodes: The number of episodes; 1,000 by default.
        signals: Signals to take from the environment's `info`.
    """
    return Path(run("collect", locals())["log"])


def solve(
    env: File,
    *,
    out: File | None = None,
    env_arg: Mapping[str, Any] | Sequence[str] | str | None = None,
    utility: Terms | None = None,
    limit: Amounts | None = None,
    episode_limit: Amounts | None = None,
    signals: Words | None = None,
    barrier: Amounts | None = None,
    coverage_features: Table | None = None,
    demonstrations: Table | None = None,
    over: Sequence[Whole | str] | Whole | str | None = None,
    bins: Whole | None = None,
    range: Mapping[str, tuple[Real, Real]] | Words | None = None,
    discount: Real | None = None,
    horizon: Whole | None = None,
    quiet: bool | None = None,
    config: File | None = None,
) -> dict[str, Any]:
    """Finds the optimum of a known tabular model, and returns what `fitgrad solve --json` prints. Other keywords are as for `train`.

    Args:
        out: Write an optimal policy here, as .csv or .safetensors.
    """
    return run("solve", locals())
