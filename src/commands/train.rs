//! The options of `fitgrad train` and `fitgrad learner`.

use super::{offline, online};
use crate::context::{Context, Outcome};
use crate::options::{EnvOptions, GoalOptions, LogOptions, RegressionOptions, Seed, amount, count};
use crate::setup::open_policy;
use clap::{Args, ValueEnum};
use fitgrad_common::error::{Context as _, unknown};
use fitgrad_common::{Result, policy::Policy, refuse, spaces::Spaces};
use fitgrad_learner::optimizer;
use fitgrad_learner::problem::{self, Budget, Settings};
use serde::Serialize;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Estimator {
    Fitted,
    Variational,
    VarianceReduced,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Optimizer {
    Natural,
    Gradient,
    Adam,
    Projected,
}

#[derive(Args, Clone, Serialize)]
pub(crate) struct Train {
    /// The run folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub out: Option<PathBuf>,
    /// Go on from the folder's checkpoint
    #[arg(long)]
    #[serde(skip)]
    pub resume: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub env: EnvOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub log: LogOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub goal: GoalOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub method: Method,
    #[command(flatten)]
    #[serde(flatten)]
    pub running: Running,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Method")]
pub(crate) struct Method {
    /// tabular, linear, mlp, mlp:64,64, or a file to start from
    #[arg(long)]
    policy: Option<String>,
    /// fitted needs the fewest samples, and variational the least time for each
    #[arg(long, default_value = "fitted")]
    pub estimator: Estimator,
    /// [default: natural for tables and variance-reduced, otherwise adam]
    #[arg(long)]
    optimizer: Option<Optimizer>,
    /// Give a table its own probabilities for each step of the horizon
    #[arg(long)]
    time_in_state: bool,
    /// The variational estimator's δ
    #[arg(long, default_value_t = Settings::default().delta, value_parser = amount)]
    delta: f64,
    /// The variational estimator's bound on the shadow reward
    #[arg(long, default_value_t = Settings::default().shadow_box, value_parser = amount)]
    shadow_box: f64,
    /// From a log alone, the standard errors by which values are marked down
    #[arg(long, default_value_t = 1.0, value_parser = amount)]
    pub caution: f64,
    /// The most vector episodes to keep
    #[arg(long, value_name = "MIB", default_value_t = Settings::default().replay_bytes as u64 >> 20, value_parser = count)]
    replay_size: u64,
    /// The fewest steps between updates; raise it to keep many actors busy from the start
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=20_000_000))]
    round_steps: u64,
    #[command(flatten)]
    #[serde(flatten)]
    regression: RegressionOptions,
    #[command(flatten)]
    #[serde(flatten)]
    seed: Seed,
}

/// The settings that a resume may change.
#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Running")]
pub(crate) struct Running {
    /// Stop after this many steps
    #[arg(long, value_name = "N", value_parser = count)]
    steps: Option<u64>,
    /// Stop after this many episodes
    #[arg(long, value_name = "K", value_parser = count)]
    episodes: Option<u64>,
    /// Stop when the suboptimality bound is under this
    #[arg(long, value_name = "E", value_parser = amount)]
    tolerance: Option<f64>,
    /// The actor processes that train starts [default: one for each core but one, at most 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub actors: Option<u32>,
    /// The time between checkpoints
    #[arg(long, value_name = "SECONDS", default_value_t = 30.0, value_parser = amount)]
    pub checkpoint_every: f64,
    /// Where to listen for actors; port 0 is any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    pub listen: String,
    /// Where actors should look for the learner
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise: Option<String>,
    /// Where to serve Prometheus metrics
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    pub metrics: String,
    /// Where to write the join file [default: DIR/join.toml]
    #[arg(long, value_name = "FILE")]
    pub join: Option<PathBuf>,
    /// Credentials made beforehand by `fitgrad credentials`
    #[arg(long, value_name = "FILE")]
    pub credentials: Option<PathBuf>,
    /// After the run, keep serving metrics until told to stop
    #[arg(long)]
    pub linger: bool,
}

/// What `--policy` asks for.
pub(super) enum Shape {
    Usual,
    Table,
    Network(Vec<usize>),
    Start(Policy),
}

impl Shape {
    pub(super) fn is_network(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Start(Policy::Network(_)))
    }
}

impl Train {
    pub(crate) fn run(mut self, local: bool, mut context: Context) -> Result<Outcome> {
        if self.resume && self.out.is_none() {
            refuse!("--resume needs --out, the folder of the run");
        }
        let shape = self.shape(&mut context)?;
        match (&self.env.env, &self.log.data) {
            (None, None) => refuse!("give --env to train in an environment, or --data to train from a log"),
            (None, Some(_)) => offline::run(self, shape, context),
            (Some(_), _) => {
                let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
                self.running.actors = local.then(|| self.running.actors.unwrap_or((cores - 1).clamp(1, 8)));
                online::run(self, shape, context)
            }
        }
    }

    fn shape(&self, context: &mut Context) -> Result<Shape> {
        Ok(match self.method.policy.as_deref() {
            None => Shape::Usual,
            Some("tabular") => Shape::Table,
            Some("linear") => Shape::Network(Vec::new()),
            Some("mlp") => Shape::Network(Settings::HIDDEN.to_vec()),
            Some(text) if text.starts_with("mlp:") => Shape::Network(
                text[4..]
                    .split(',')
                    .map(|width| width.trim().parse())
                    .collect::<Result<_, _>>()
                    .or_refuse(format_args!("--policy {text} needs widths, as in mlp:64,64"))?,
            ),
            Some(text) if context.policy.is_some() || Path::new(text).exists() || text.contains(['.', '/']) => {
                Shape::Start(open_policy(text.as_ref(), context)?.0)
            }
            Some(text) => return Err(unknown("policy", text, &["tabular", "linear", "mlp"])),
        })
    }

    /// The learner's settings for `spaces`. The choices that were left open are filled in, for `run.toml`.
    pub(super) fn settings(&mut self, shape: Shape, spaces: &Spaces) -> Result<Settings> {
        let (method, running, labelled) = (&mut self.method, &self.running, matches!(spaces, Spaces::Table(_)));
        let (hidden, start) = match shape {
            Shape::Table if !labelled => refuse!("--policy tabular needs finitely many states; for vectors use linear or mlp"),
            Shape::Usual | Shape::Table => (None, None),
            Shape::Network(hidden) => (Some(hidden), None),
            Shape::Start(policy) => (None, Some(policy.adapt(spaces)?)),
        };
        let tabular = labelled && hidden.is_none();
        let estimator = match method.estimator {
            Estimator::Fitted => problem::Estimator::Fitted,
            Estimator::Variational => problem::Estimator::Variational,
            Estimator::VarianceReduced => problem::Estimator::VarianceReduced,
        };
        let usual = if estimator.default_optimizer(tabular) == optimizer::Optimizer::Natural {
            Optimizer::Natural
        } else {
            Optimizer::Adam
        };
        let optimizer = match method.optimizer.get_or_insert(usual) {
            Optimizer::Natural => optimizer::Optimizer::Natural,
            Optimizer::Gradient => optimizer::Optimizer::Gradient,
            Optimizer::Adam => optimizer::Optimizer::Adam,
            Optimizer::Projected if tabular => optimizer::Optimizer::Projected,
            Optimizer::Projected => refuse!("--optimizer projected moves a table's probabilities, so it needs a tabular policy"),
        };
        if method.time_in_state && !(tabular && self.goal.time.horizon.is_some()) {
            refuse!("--time-in-state needs a tabular policy and a --horizon");
        }
        if method.regression.per_step {
            refuse!(
                "training pools its regressions over the steps; --per-step is for `estimate`, and --time-in-state gives a policy for each step"
            );
        }
        method.policy.get_or_insert_with(|| if tabular { "tabular" } else { "mlp" }.into());
        method.regression.features.get_or_insert_with(|| if labelled { "tabular" } else { "fourier" }.into());
        let regressions = method.regression.settings(spaces, method.seed.seed)?;
        if labelled && regressions.class != problem::Class::Usual && !(tabular && estimator == problem::Estimator::Fitted) {
            refuse!("a feature file serves the fitted estimator with a tabular policy; leave out --features here");
        }
        Ok(Settings {
            estimator,
            optimizer: Some(optimizer),
            hidden,
            start,
            timed: method.time_in_state,
            delta: method.delta,
            shadow_box: method.shadow_box,
            replay_bytes: (method.replay_size as usize).saturating_mul(1 << 20),
            round_steps: method.round_steps,
            budget: Budget { steps: running.steps, episodes: running.episodes, tolerance: running.tolerance },
            ..regressions
        })
    }
}
