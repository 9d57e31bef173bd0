//! Turns options into environments, logs and problems.

use crate::config::numbers::Whole;
use crate::config::options::{Ending, EnvOptions, GoalOptions, LogOptions, RegressionOptions, TimeOptions};
use crate::context::Context;
use crate::terminal::Progress;
use fitgrad_actor::{environments, rollout::Rollouts};
use fitgrad_common::error::unknown;
use fitgrad_common::files::features;
use fitgrad_common::log::{Log, Reading};
use fitgrad_common::policy::{Policy, Stored, Tabular};
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Error, Result, refuse};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::problem::{Class, Problem, Settings};
use fitgrad_learner::utility::{Barrier, Coverage, Divergence, Goal, Limit, Linear, Utility, WorstCase};
use std::{path::Path, sync::Arc};

const UTILITIES: [&str; 6] = ["reward", "entropy", "coverage", "imitation", "worst-case", "barrier"];

fn finite(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Reads `SIGNAL=NUMBER`.
fn signal_and_number<'a>(flag: &str, text: &'a str) -> Result<(&'a str, f64)> {
    let parsed = text.rsplit_once('=').and_then(|(name, number)| Some((name.trim(), finite(number)?)));
    parsed.ok_or_else(|| Error::Input(format!("--{flag} {text}: write SIGNAL=NUMBER, as in cost=0.05")))
}

impl EnvOptions {
    /// How to make the environment. `wanted` has what is asked of a hosted one.
    pub(crate) fn recipe(&self, wanted: Hosted, context: &Context) -> Result<Recipe> {
        let Some(name) = &self.env else {
            refuse!("--env is needed: a built-in such as FrozenLake8x8-v1, a model file, or gym:ID")
        };
        let hosted = || Recipe::Hosted(Hosted { id: name.clone(), ..Hosted::default() });
        let is_hosted = || !Path::new(name).exists() && (context.is_hosted)(name);
        let mut recipe = environments::recipe(name).or_else(|error| is_hosted().then(hosted).ok_or(error))?;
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
        let recipe = self.recipe(Hosted { as_vectors: matches!(policy, Some(Policy::Network(_))), ..wanted }, context)?;
        let rollouts = Rollouts::new(&recipe, seed, &*context.host)?;
        let spaces = &rollouts.spec().spaces;
        let policy = policy.map_or_else(|| Ok(Policy::uniform(spaces)), |policy| policy.adapt(spaces))?;
        Ok((recipe, rollouts, policy))
    }
}

impl LogOptions {
    fn reading(&self) -> Reading<'_> {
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
        let reading = Reading { columns: own.columns, terminated: own.terminated, progress: Some(&hear), ..wanted };
        frame.map_or_else(|| Log::open(path, reading), |frame| Log::of_frame(&path.display().to_string(), frame, reading))
    }
}

impl TimeOptions {
    pub(crate) fn objective(&self) -> Result<Objective> {
        Objective::new(self.discount, self.horizon.map(|horizon| horizon.0 as u32))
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

impl GoalOptions {
    /// The signals that the goal names, other than the reward.
    pub(crate) fn signal_names(&self) -> Vec<String> {
        let bounded =
            self.limit.iter().chain(&self.episode_limit).chain(&self.barrier).filter_map(|text| Some(text.rsplit_once('=')?.0));
        let mut names: Vec<String> =
            bounded.chain(self.signals.iter().map(String::as_str)).map(|name| name.trim().to_owned()).collect();
        names.sort();
        names.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        names.retain(|name| !name.eq_ignore_ascii_case("reward"));
        names
    }

    fn terms(&self, context: &Context) -> Result<Vec<(&str, f64)>> {
        let mut terms = Vec::new();
        for text in &self.utility {
            let (name, weight) = text.split_once(':').unwrap_or((text, "1"));
            if !UTILITIES.contains(&name) && custom(name, context).is_none() {
                return Err(unknown("utility", name, &UTILITIES));
            }
            match finite(weight) {
                Some(weight) if weight > 0.0 => terms.push((name, weight)),
                Some(0.0) if self.utility.len() > 1 => {}
                _ => refuse!("--utility {text}: the weight must be a positive number, or the sum would not be concave"),
            }
        }
        let companions = [
            ("worst-case", "signals", !self.signals.is_empty()),
            ("barrier", "barrier", self.barrier.is_some()),
            ("coverage", "coverage-features", self.coverage_features.is_some()),
            ("imitation", "demonstrations", self.demonstrations.is_some()),
        ];
        for (name, flag, given) in companions {
            // Custom utilities may read the named signals, and vectors have features of their own.
            match (self.utility.iter().any(|text| text.split(':').next() == Some(name)), given) {
                (true, false) if name != "coverage" => refuse!("--utility {name} needs --{flag}"),
                (false, true) if name != "worst-case" || context.utilities.is_empty() => {
                    refuse!("--{flag} has no effect without --utility {name}")
                }
                _ => {}
            }
        }
        Ok(terms)
    }

    /// The problem of this goal in an environment that declares `spec`. Demonstrations are read as `logs` says.
    pub(crate) fn problem(&self, mut spec: Spec, settings: Settings, logs: &LogOptions, context: &Context) -> Result<Problem> {
        let (objective, terms) = (self.time.objective()?, self.terms(context)?);
        for text in &self.range {
            let parsed = text.rsplit_once('=').and_then(|(name, ends)| Some((name, ends.split_once(':')?)));
            let parsed = parsed
                .and_then(|(name, (low, high))| Some((name, finite(low)?, finite(high)?)))
                .filter(|(_, low, high)| low <= high);
            let Some((name, low, high)) = parsed else { refuse!("--range {text}: write SIGNAL=LOW:HIGH, as in reward=0:1") };
            let signal = spec.signal(name)?;
            let signal = &mut spec.signals[signal];
            let range = signal.range.map_or((low, high), |known| (known.0.min(low), known.1.max(high)));
            if signal.range != Some(range) {
                (signal.range, signal.by_kind) = (Some(range), None);
            }
        }
        let of_distribution = terms.iter().map(|term| term.0).find(|name| ["entropy", "coverage", "imitation"].contains(name));
        if let Some(name) = of_distribution.filter(|_| objective.total().is_infinite()) {
            refuse!("--utility {name} is of a distribution over time, so it needs a --discount under 1 or a --horizon");
        }
        let mut cells = Cells::new(&spec, objective);
        if let (Spaces::Vector(spaces), true) = (&spec.spaces, of_distribution.is_some() || !context.utilities.is_empty()) {
            cells = cells.with_grid(spaces, self.bins.map(|bins| bins.0 as usize))?;
        }
        let place = |name: &str| spec.signal(name).map(|signal| cells.layout.signal(signal));
        let mut goal = Goal::default();
        for (name, weight) in terms {
            let utility: Arc<dyn Utility> = match (name, &self.barrier, custom(name, context)) {
                (_, _, Some(make)) => {
                    make(&cells.layout, &spec.signals.iter().map(|signal| signal.name.clone()).collect::<Vec<_>>())?
                }
                ("entropy", ..) => Arc::new(Divergence::entropy(&cells.layout)),
                ("coverage", ..) => Arc::new(Coverage::new(&cells.layout, &self.coverage_features(&cells)?)?),
                ("imitation", ..) => Arc::new(Divergence::imitation(&cells.layout, self.demonstrated(&spec, &cells, logs)?)),
                ("worst-case", ..) => {
                    Arc::new(WorstCase(self.signals.iter().map(|name| place(name.trim())).collect::<Result<_>>()?))
                }
                ("barrier", Some(text), _) => {
                    let (signal, ceiling) = signal_and_number("barrier", text)?;
                    goal.limits.push(Limit {
                        name: signal.to_owned(),
                        place: place(signal)?,
                        value: ceiling,
                        per_episode: false,
                    });
                    Arc::new(Barrier { place: place(signal)?, ceiling })
                }
                _ => Arc::new(Linear { place: place("reward")?, weight: 1.0 }),
            };
            goal.terms.push((weight, utility));
        }
        for (flag, texts, per_episode) in [("limit", &self.limit, false), ("episode-limit", &self.episode_limit, true)] {
            for text in texts {
                let (name, value) = signal_and_number(flag, text)?;
                goal.limits.push(Limit { name: name.to_owned(), place: place(name)?, value, per_episode });
            }
        }
        Ok(Problem { spec, objective, cells, goal, settings })
    }

    fn coverage_features(&self, cells: &Cells) -> Result<Vec<Vec<f64>>> {
        match &self.coverage_features {
            Some(path) => features::read(path, &cells.layout.table.states),
            None => cells.grid_features().ok_or_else(|| Error::Input("--utility coverage needs --coverage-features".into())),
        }
    }

    fn demonstrated(&self, spec: &Spec, cells: &Cells, logs: &LogOptions) -> Result<Vec<f64>> {
        let (path, reading) =
            (self.demonstrations.as_deref().unwrap_or(Path::new("")), Reading { demonstrations: true, ..logs.reading() });
        // `--column` describes `--data` first, so demonstrations may also have the standard names.
        let log =
            Log::open(path, reading).or_else(|error| Log::open(path, Reading { columns: &[], ..reading }).or(Err(error)))?;
        Ok(cells.demonstrated(&log.episodes(&spec.spaces)?, self.time.objective()?))
    }
}

fn custom<'a>(name: &str, context: &'a Context) -> Option<&'a crate::UtilityMaker> {
    context.utilities.get(name.strip_prefix("custom-")?.parse::<usize>().ok()?)
}

/// The policy that `path` names, or the one that the context holds.
pub(crate) fn open_policy(path: &Path, context: &mut Context) -> Result<Stored> {
    context.policy.take().map_or_else(|| Stored::open(path), Ok)
}

/// `policy`, as the answer to `problem`. Only a cumulative reward always has an answer without randomness.
pub(crate) fn stored(problem: &Problem, policy: Policy) -> Stored {
    Stored::new(policy, !problem.goal.is_cumulative())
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
