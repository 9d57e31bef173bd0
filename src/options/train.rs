//! The options of `fitgrad train` and `fitgrad learner`.

use crate::options::numbers::{Amount, Count, Real, Whole};
use crate::options::{EnvOptions, GoalOptions, LogOptions, RegressionOptions, Seed, Tracking};
use crate::run::memory;
use clap::{Args, ValueEnum};
use fitgrad_common::columns::Schema;
use fitgrad_common::error::Context as _;
use fitgrad_common::policy::Policy;
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::{Result, refuse};
use fitgrad_files::Stored;
use fitgrad_learner::problem::{self, Budget, Class, Settings};
use fitgrad_learner::{learning::Learning, optimizer};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Estimator {
    Fitted,
    Variational,
    VarianceReduced,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Optimizer {
    Natural,
    Gradient,
    Adam,
    Soap,
    Projected,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Preference {
    Samples,
    Time,
}

#[derive(Args, Clone, Serialize, Deserialize)]
pub(crate) struct Train {
    /// The run folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    #[serde(skip_serializing)]
    pub out: Option<PathBuf>,
    /// Go on from the folder's checkpoint
    #[arg(long)]
    #[serde(skip_serializing)]
    pub resume: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub env: EnvOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub tracking: Tracking,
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

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Method")]
pub(crate) struct Method {
    /// tabular, linear, mlp, mlp:64,64, or a file to start from
    #[arg(long)]
    pub policy: Option<String>,
    /// fitted needs the fewest samples, and variational the least time for each
    #[arg(long, default_value = "fitted")]
    pub estimator: Estimator,
    /// [default: natural for tables and variance-reduced; for networks, soap with fitted and adam with variational]
    #[arg(long)]
    optimizer: Option<Optimizer>,
    /// Give a table its own probabilities for each step of the horizon
    #[arg(long)]
    time_in_state: bool,
    /// The variational estimator's δ
    #[arg(long, default_value_t = Amount(Settings::default().delta))]
    delta: Amount,
    /// The variational estimator's bound on the shadow reward
    #[arg(long, default_value_t = Amount(Settings::default().shadow_box))]
    shadow_box: Amount,
    /// From a log alone, the standard errors by which values are marked down
    #[arg(long, default_value = "1")]
    pub caution: Amount,
    /// The most vector episodes to keep [default: 1024, or 40% of a container's memory if that is less]
    #[arg(long, value_name = "MIB")]
    replay_size: Option<Count>,
    /// What to save when actors outrun the learner: with time, it does less with each step
    #[arg(long, default_value = "samples")]
    prefer: Preference,
    /// The fewest steps between updates
    #[arg(long, value_name = "N", default_value = "1")]
    pub round_steps: Whole<1, 20_000_000>,
    /// A number that shapes how a network learns; docs/settings.md lists them, and none should need changing
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(skip_serializing)]
    learning: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    regression: RegressionOptions,
    #[command(flatten)]
    #[serde(flatten)]
    seed: Seed,
}

/// How a run is carried out. A resume may change any of these.
#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Running")]
pub(crate) struct Running {
    /// Stop after this many steps
    #[arg(long, value_name = "N")]
    steps: Option<Count>,
    /// Stop after this many episodes
    #[arg(long, value_name = "K")]
    episodes: Option<Count>,
    /// Stop when the suboptimality bound is under this
    #[arg(long, value_name = "E")]
    tolerance: Option<Amount>,
    /// Stop once fresh episodes show that the policy's mean return is at least this
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    target_return: Option<Real>,
    /// The actor processes that train starts [default: one for each core but one, at most 8]
    #[arg(long, value_name = "N")]
    pub actors: Option<Whole<1, 1024>>,
    /// The episodes in flight. The result depends on this, and not on how many actors join [default: --actors]
    #[arg(long, value_name = "N")]
    pub parallel: Option<Whole<1, 4096>>,
    /// Restart a simulator whose step or reset takes longer [default: 10, or ten times the slowest so far]
    #[arg(long, value_name = "SECONDS")]
    pub step_timeout: Option<Amount>,
    /// The time between checkpoints
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    pub checkpoint_every: Amount,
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
#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub(crate) enum Shape {
    Usual,
    Table,
    /// A network with these hidden layers, or the usual ones.
    Network(Option<Vec<usize>>),
    Start(Stored),
}

impl Shape {
    pub(crate) fn is_network(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Start(Stored { policy: Policy::Network(_), .. }))
    }

    /// The columns that the policy to start from was trained on.
    pub(crate) fn schema(&self) -> Option<&Schema> {
        if let Self::Start(start) = self { start.schema.as_ref() } else { None }
    }
}

impl Train {
    /// The default numbers for learning a network, with those that were given.
    pub(crate) fn learning(&self) -> Result<Learning> {
        let mut learning = Learning::default();
        for text in &self.method.learning {
            let parsed = text.split_once('=').and_then(|(name, value)| Some((name, value.trim().replace('_', "").parse().ok()?)));
            let Some((name, value)) = parsed else { refuse!("--learning {text}: write NAME=NUMBER, as in batch=128") };
            learning.set(&name.trim().replace('-', "_"), value).or_refuse(format_args!("--learning {text}"))?;
        }
        Ok(learning)
    }

    /// Whether `spec` is a table that the budget could not fill, of states whose several numbers a network can generalise over.
    pub(crate) fn is_table_too_large(&self, spec: &Spec) -> bool {
        /// The steps for each pair of a state and an action that fill a table.
        const VISITS: f64 = 10.0;
        let (Spaces::Table(table), method, running) = (&spec.spaces, &self.method, &self.running) else { return false };
        let needs_table = method.time_in_state
            || method.optimizer == Some(Optimizer::Projected)
            || method.regression.features.is_some()
            || running.tolerance.is_some();
        let of_episodes = running.episodes.zip(spec.time_limit).map(|(episodes, limit)| episodes.0 as f64 * f64::from(limit));
        let steps = running.steps.map(|steps| steps.0 as f64).into_iter().chain(of_episodes).fold(f64::INFINITY, f64::min);
        !needs_table && table.states[0].contains('|') && steps < VISITS * table.pairs.len() as f64
    }

    /// The learner's settings for `spaces`. The choices that were left open are filled in, for `run.toml`.
    pub(crate) fn settings(&mut self, shape: Shape, spaces: &Spaces) -> Result<Settings> {
        let labelled = matches!(spaces, Spaces::Table(_));
        if matches!(shape, Shape::Table) && !labelled {
            refuse!("--policy tabular needs finitely many states; for vectors use linear or mlp");
        }
        let tabular = labelled && !matches!(shape, Shape::Network(_));
        let (learning, method, running) = (self.learning()?, &mut self.method, &self.running);
        if tabular && learning != Learning::default() {
            refuse!("--learning shapes how a network learns, and a table has nothing to set; leave it out, or pass --policy mlp");
        }
        if method.time_in_state && !(tabular && self.goal.time.horizon.is_some()) {
            refuse!("--time-in-state needs a tabular policy and a --horizon");
        }
        method.policy.get_or_insert_with(|| if tabular { "tabular" } else { "mlp" }.into());
        let mut settings = Settings {
            estimator: method.estimator.into(),
            optimizer: Some(method.optimizer(tabular)?),
            timed: method.time_in_state,
            delta: method.delta.0,
            shadow_box: method.shadow_box.0,
            replay_bytes: (method.replay_size.get_or_insert_with(|| Whole(memory::usual_replay())).0 as usize)
                .saturating_mul(1 << 20),
            round_steps: method.round_steps.0,
            parallel: running.parallel.map_or(1, |parallel| parallel.0 as u32),
            prefers_time: method.prefer == Preference::Time,
            budget: Budget {
                steps: running.steps.map(|steps| steps.0),
                episodes: running.episodes.map(|episodes| episodes.0),
                tolerance: running.tolerance.map(|tolerance| tolerance.0),
                target_return: running.target_return.map(|target| target.0),
            },
            learning,
            ..method.regressions(spaces, tabular)?
        };
        match (shape, spaces) {
            (Shape::Network(None), Spaces::Table(table)) => settings.hidden = Some(settings.usual_hidden(table.states.len())),
            (Shape::Network(hidden), _) => settings.hidden = hidden,
            (Shape::Start(start), _) => {
                settings.start_is_random = start.must_be_sampled;
                settings.start = Some(start.policy.adapt(spaces)?);
            }
            (Shape::Usual | Shape::Table, _) => {}
        }
        Ok(settings)
    }
}

impl From<Estimator> for problem::Estimator {
    fn from(estimator: Estimator) -> Self {
        match estimator {
            Estimator::Fitted => Self::Fitted,
            Estimator::Variational => Self::Variational,
            Estimator::VarianceReduced => Self::VarianceReduced,
        }
    }
}

impl Method {
    fn optimizer(&mut self, tabular: bool) -> Result<optimizer::Optimizer> {
        let usual = match problem::Estimator::from(self.estimator).default_optimizer(tabular) {
            optimizer::Optimizer::Natural => Optimizer::Natural,
            optimizer::Optimizer::Soap => Optimizer::Soap,
            _ => Optimizer::Adam,
        };
        Ok(match self.optimizer.get_or_insert(usual) {
            Optimizer::Natural => optimizer::Optimizer::Natural,
            Optimizer::Gradient => optimizer::Optimizer::Gradient,
            Optimizer::Adam => optimizer::Optimizer::Adam,
            Optimizer::Soap if usual == Optimizer::Soap => optimizer::Optimizer::Soap,
            Optimizer::Soap => refuse!("--optimizer soap turns the layers of a network, with the fitted estimator"),
            Optimizer::Projected if tabular => optimizer::Optimizer::Projected,
            Optimizer::Projected => refuse!("--optimizer projected moves a table's probabilities, so it needs a tabular policy"),
        })
    }

    /// The default settings, with the function class for `spaces`.
    fn regressions(&mut self, spaces: &Spaces, tabular: bool) -> Result<Settings> {
        if self.regression.per_step {
            refuse!(
                "training pools its regressions over the steps; --per-step is for `estimate`, and --time-in-state gives a policy for each step"
            );
        }
        let is_fitted = self.estimator == Estimator::Fitted;
        let usual = match spaces {
            Spaces::Table(_) => "tabular",
            Spaces::Vector(_) if is_fitted => "learned",
            Spaces::Vector(_) => "fourier",
        };
        self.regression.features.get_or_insert_with(|| usual.into());
        let settings = self.regression.settings(spaces, self.seed.get())?;
        match settings.class {
            Class::Given(_) if !(tabular && is_fitted) => {
                refuse!("a feature file serves the fitted estimator with a tabular policy; leave out --features here")
            }
            Class::Learned if tabular || !is_fitted => {
                refuse!("--features learned serves the fitted estimator with a network; leave it out, or pass --policy mlp")
            }
            _ => Ok(settings),
        }
    }
}
