//! The options that several commands share.

pub(crate) mod numbers;
pub(crate) mod train;

use clap::{Args, ValueEnum};
use numbers::{Amount, Count, Real, Whole};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Environment")]
pub(crate) struct EnvOptions {
    /// A built-in (FrozenLake8x8-v1, CartPole-v1, ...), a model file, or gym:ID
    #[arg(long)]
    pub env: Option<String>,
    /// A keyword argument of a gym: environment
    #[arg(long, value_name = "NAME=VALUE")]
    pub env_arg: Vec<String>,
}

/// The key of `info` by which an environment says whether an episode has succeeded.
pub const SUCCESS: &str = "is_success";
/// The discount where none is given.
pub(crate) const USUAL_DISCOUNT: f64 = 0.99;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Environment")]
pub(crate) struct Tracking {
    /// A key of a gym: environment's info, whose total in an episode is reported; is_success always is
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pub track: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ending {
    Terminated,
    Truncated,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogOptions {
    /// A log: CSV, .xlsx, Parquet, Feather, JSON, HDF5, a folder of parts or a Minari dataset
    #[arg(long, value_name = "LOG")]
    pub data: Option<PathBuf>,
    /// The log's own names for a role, as in state=region,age; labels= and numbers= say what such columns hold
    #[arg(long, value_name = "ROLE=NAME")]
    pub column: Vec<String>,
    /// How episodes end, in a log with no end flags; with no episode column, terminated makes each row one
    #[arg(long)]
    pub episodes_end: Option<Ending>,
}

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Goal")]
pub(crate) struct TimeOptions {
    /// The discount of each later step [default: 0.99, though the plain reward is then judged by an episode's return]
    #[arg(long, allow_negative_numbers = true)]
    pub discount: Option<Real>,
    /// The number of steps that count
    #[arg(long)]
    pub horizon: Option<Whole<0, { u32::MAX as u64 }>>,
}

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Goal")]
pub(crate) struct GoalOptions {
    /// reward, entropy, coverage, imitation, worst-case or barrier; repeat it for a weighted sum
    #[arg(long, value_name = "NAME[:WEIGHT]", default_value = "reward")]
    pub utility: Vec<String>,
    /// The most that a signal's expected discounted total may be
    #[arg(long, value_name = "SIGNAL=VALUE")]
    pub limit: Vec<String>,
    /// The most that a signal's expected undiscounted total in an episode may be
    #[arg(long, value_name = "SIGNAL=VALUE")]
    pub episode_limit: Vec<String>,
    /// The signals of worst-case [default: the parts of a vector reward]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub signals: Vec<String>,
    /// The signal and ceiling of barrier
    #[arg(long, value_name = "SIGNAL=C")]
    pub barrier: Option<String>,
    /// The features of coverage
    #[arg(long, value_name = "FILE")]
    pub coverage_features: Option<PathBuf>,
    /// The log of imitation
    #[arg(long, value_name = "LOG")]
    pub demonstrations: Option<PathBuf>,
    /// What entropy, coverage and imitation are measured on: positions in the observation, or signals
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_negative_numbers = true)]
    pub over: Vec<String>,
    /// Measure those on a grid, with this many bins along each axis
    #[arg(long)]
    pub bins: Option<Count>,
    /// The values that a signal can take, where no environment declares them
    #[arg(long, value_name = "SIGNAL=LOW:HIGH")]
    pub range: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub time: TimeOptions,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Method")]
pub(crate) struct RegressionOptions {
    /// tabular, a feature file, learned, fourier[:COUNT], tiles[:TILINGS], polynomial[:DEGREE] or raw
    #[arg(long)]
    pub features: Option<String>,
    /// The penalty on the regressions' squared weights
    #[arg(long, allow_negative_numbers = true)]
    pub ridge: Option<Amount>,
    /// One regression for each step of the horizon
    #[arg(long)]
    pub per_step: bool,
}

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Seed {
    /// The seed of every random choice
    #[arg(long, default_value = "0", help_heading = "Method")]
    seed: Whole<0, { i64::MAX as u64 }>,
}

impl Seed {
    pub(crate) fn get(self) -> u64 {
        self.seed.0
    }
}
