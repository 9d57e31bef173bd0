//! Turns options into environments, logs and settings.

use crate::context::Context;
use crate::options::numbers::Whole;
use crate::options::{Ending, EnvOptions, LogOptions, RegressionOptions, SUCCESS, TimeOptions, Tracking, USUAL_DISCOUNT};
use crate::terminal::Progress;
use fitgrad_actor::{environments, rollout::Rollouts};
use fitgrad_common::error::unknown;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Result, refuse};
use fitgrad_files::Stored;
use fitgrad_files::log::{Log, Reading};
use fitgrad_files::tables::extension;
use fitgrad_files::tables::features;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::problem::{Class, Problem, Settings};
use std::path::Path;

impl EnvOptions {
    /// How to make the environment. `wanted` has what is asked of a hosted one.
    pub(crate) fn recipe(&self, wanted: Hosted, context: &Context) -> Result<Recipe> {
        let Some(name) = &self.env else {
            refuse!("--env is needed: a built-in such as FrozenLake8x8-v1, a model file, or gym:ID")
        };
        let hosted = || Recipe::Hosted(Hosted { id: name.clone(), ..Hosted::default() });
        let is_hosted = || !Path::new(name).exists() && (context.is_hosted)(name);
        let mut recipe = recipe(name).or_else(|error| is_hosted().then(hosted).ok_or(error))?;
        if let Recipe::Hosted(hosted) = &mut recipe {
            *hosted =
                Hosted { id: hosted.id.clone(), arguments: self.env_arg.clone(), factory: context.factory.clone(), ..wanted };
        } else if !wanted.video.is_empty() {
            refuse!("--video needs a Gymnasium environment that renders; try --env gym:{name}");
        } else if !self.env_arg.is_empty() {
            refuse!("--env-arg is for gym: environments; try --env gym:{name}");
        }
        if let Some(argument) = self.env_arg.iter().find(|argument| !argument.contains('=')) {
            refuse!("--env-arg {argument}: write NAME=VALUE");
        }
        Ok(recipe)
    }

    /// The environment, following `policy` or acting at random. Also returns the policy, matched to the environment.
    pub(crate) fn rollouts(
        &self,
        policy: Option<Policy>,
        wanted: Hosted,
        seed: u64,
        context: &Context,
    ) -> Result<(Recipe, Rollouts, Policy)> {
        let as_vectors = policy.as_ref().map_or(wanted.as_vectors, |policy| matches!(policy, Policy::Network(_)));
        let recipe = self.recipe(Hosted { as_vectors, ..wanted }, context)?;
        let rollouts = Rollouts::new(&recipe, seed, &*context.host)?;
        let spaces = &rollouts.spec().spaces;
        let policy = policy.map_or_else(|| Ok(Policy::uniform(spaces)), |policy| policy.adapt(spaces))?;
        Ok((recipe, rollouts, policy))
    }
}

impl Tracking {
    /// Tracks `is_success` too.
    pub(crate) fn add_success(&mut self) {
        if !self.track.iter().any(|key| key == SUCCESS) {
            self.track.push(SUCCESS.into());
        }
    }

    /// Adds its keys to the signals that are `wanted`. Returns those that nothing else needs.
    pub(crate) fn ask(&self, wanted: &mut Hosted) -> Vec<String> {
        let needed = wanted.signals.len();
        for key in self.track.iter().map(|key| key.trim()) {
            if !wanted.signals.iter().map(String::as_str).chain(["reward"]).any(|name| name.eq_ignore_ascii_case(key)) {
                wanted.signals.push(key.into());
            }
        }
        wanted.signals[needed..].to_vec()
    }

    /// Refuses a key that an environment with this `spec` cannot give.
    pub(crate) fn check(&self, spec: &Spec) -> Result<()> {
        self.track.iter().filter(|key| *key != SUCCESS).try_for_each(|key| spec.signal(key.trim()).map(drop))
    }
}

impl LogOptions {
    pub(crate) fn reading(&self) -> Reading<'_> {
        Reading {
            columns: &self.column,
            terminated: self.episodes_end.map(|end| end == Ending::Terminated),
            ..Reading::default()
        }
    }

    /// Reads `--data`, for the signals and probabilities that `wanted` names.
    pub(crate) fn open(&self, wanted: Reading, context: &mut Context) -> Result<Log> {
        let Some(path) = &self.data else { refuse!("--data is needed: a log of decisions") };
        let (frame, progress, own) = (context.data.take(), Progress::new(false, 1.0), self.reading());
        let hear = |rows| {
            progress.show(0.0, || format!("read {rows} rows of {}", path.display()));
            context.check()
        };
        let reading = Reading {
            columns: own.columns,
            terminated: own.terminated,
            episodes: context.data_episodes.as_deref(),
            progress: Some(&hear),
            ..wanted
        };
        frame.map_or_else(|| Log::open(path, reading), |frame| Log::of_frame(&path.display().to_string(), frame, reading))
    }
}

impl TimeOptions {
    pub(crate) fn objective(&self) -> Result<Objective> {
        Objective::new(self.discount.map_or(USUAL_DISCOUNT, |discount| discount.0), self.horizon.map(|horizon| horizon.0 as u32))
    }

    /// Takes the horizon of a timed policy, unless one was given.
    pub(crate) fn follow(&mut self, policy: &Tabular) {
        self.horizon = self.horizon.or((policy.layers() > 1).then_some(Whole(policy.layers() as u64)));
    }
}

impl RegressionOptions {
    /// The default settings, with these regressions.
    pub(crate) fn settings(&self, spaces: &Spaces, seed: u64) -> Result<Settings> {
        const KINDS: [&str; 6] = ["tabular", "learned", "fourier", "tiles", "polynomial", "raw"];
        let text = self.features.as_deref().unwrap_or_default();
        let (kind, size) = text.split_once(':').map_or((text, None), |(kind, size)| (kind, Some(size)));
        let size = |usual: usize| size.map_or(Some(usual), |size| size.parse().ok().filter(|&size| size > 0));
        let class = match (kind, spaces) {
            ("", _) | ("tabular", Spaces::Table(_)) => Some(Class::Usual),
            ("learned", _) if text == kind => Some(Class::Learned),
            (_, Spaces::Table(table)) if !KINDS.contains(&kind) && (Path::new(text).exists() || text.contains('.')) => {
                Some(Class::Given(features::read(text.as_ref(), &table.states)?))
            }
            ("fourier", Spaces::Vector(_)) if text == kind => Some(Class::Usual),
            ("fourier", Spaces::Vector(_)) => size(0).map(Class::Fourier),
            ("tiles", Spaces::Vector(_)) => size(10).map(Class::Tiles),
            ("polynomial", Spaces::Vector(_)) => size(3).map(Class::Polynomial),
            ("raw", Spaces::Vector(_)) => Some(Class::Polynomial(1)),
            (_, Spaces::Table(_)) if KINDS.contains(&kind) => {
                refuse!("--features {text} is for vectors; labelled states take `tabular` or a feature file")
            }
            (_, Spaces::Vector(_)) if kind == "tabular" || Path::new(text).exists() => {
                refuse!("--features {text} is for labelled states; vectors take learned, fourier, tiles, polynomial or raw")
            }
            _ => return Err(unknown("function class", kind, &KINDS)),
        };
        let Some(class) = class else { refuse!("--features {text}: after the colon comes a whole number from 1") };
        Ok(Settings { seed, class, ridge: self.ridge.map(|ridge| ridge.0), per_step: self.per_step, ..Settings::default() })
    }
}

/// The policy that `path` names, or the one that the context holds.
pub(crate) fn open_policy(path: &Path, context: &mut Context) -> Result<Stored> {
    context.policy.take().map_or_else(|| Stored::open(path), Ok)
}

/// `policy`, as the answer to `problem`. Only a cumulative reward always has an answer without randomness.
pub(crate) fn stored(problem: &Problem, policy: Policy) -> Stored {
    let mut stored = Stored::new(policy, !problem.goal.is_cumulative());
    stored.discount = problem.settings.has_own_discount.then_some(problem.objective.discount);
    stored
}

/// Which of `matched`'s parameters each row of the `original` policy's file became, if any.
pub(crate) fn places_of_rows(original: &Stored, matched: &Policy) -> Vec<Option<usize>> {
    let rows = original.rows();
    let (Policy::Tabular(original), Policy::Tabular(matched)) = (&original.policy, matched) else {
        return rows.into_iter().map(Some).collect();
    };
    let (pairs, count) = (original.pairs_in(&matched.table), original.table.pairs.len());
    rows.iter().map(|row| pairs[row % count].map(|pair| row / count * matched.table.pairs.len() + pair as usize)).collect()
}

/// The recipe for a built-in, a model file, or `gym:ID`.
pub fn recipe(name: &str) -> Result<Recipe> {
    let is_file = Path::new(name).is_file() || ["csv", "tsv", "parquet"].contains(&extension(name.as_ref()).as_str());
    match environments::recipe(name) {
        Err(_) if is_file => fitgrad_files::model::read(name.as_ref()).map(|model| Recipe::Model(model.into())),
        found => found,
    }
}
