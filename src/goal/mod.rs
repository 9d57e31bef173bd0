//! Turns the options of a goal into a problem.

mod distribution;

use crate::context::{Context, OwnUtility};
use crate::options::{GoalOptions, LogOptions};
use distribution::Measured;
use fitgrad_common::error::unknown;
use fitgrad_common::spaces::{Spaces, Spec};
use fitgrad_common::work::Hosted;
use fitgrad_common::{Error, Result, refuse};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::problem::{Problem, Settings};
use fitgrad_learner::utility::sampled::Coordinate;
use fitgrad_learner::utility::{Barrier, Goal, Limit, Linear, Utility, WorstCase};
use std::sync::Arc;

const UTILITIES: [&str; 6] = ["reward", "entropy", "coverage", "imitation", "worst-case", "barrier"];
const OF_DISTRIBUTION: [&str; 3] = ["entropy", "coverage", "imitation"];

/// Where a problem's episodes come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Environment,
    /// A log alone has no sample of a new policy's steps, so vectors are measured on a grid.
    Log,
}

fn finite(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Reads `SIGNAL=NUMBER`.
fn signal_and_number<'a>(flag: &str, text: &'a str) -> Result<(&'a str, f64)> {
    let parsed = text.rsplit_once('=').and_then(|(name, number)| Some((name.trim(), finite(number)?)));
    let parsed = parsed.filter(|(name, _)| !name.ends_with(['<', '>']));
    parsed.ok_or_else(|| Error::Input(format!("--{flag} {text}: write SIGNAL=NUMBER, as in cost=0.05")))
}

impl GoalOptions {
    /// The signals that the goal names, other than the reward.
    pub(crate) fn signal_names(&self) -> Vec<String> {
        let bounded =
            self.limit.iter().chain(&self.episode_limit).chain(&self.barrier).filter_map(|text| Some(text.rsplit_once('=')?.0));
        let named = bounded.chain(self.signals.iter().map(String::as_str)).chain(self.over_signals());
        let mut names: Vec<String> = named.map(|name| name.trim().to_owned()).collect();
        names.sort();
        names.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        names.retain(|name| !name.eq_ignore_ascii_case("reward"));
        names
    }

    /// The words of `--over` that are not positions.
    fn over_signals(&self) -> impl Iterator<Item = &str> {
        self.over.iter().map(|word| word.trim()).filter(|word| word.parse::<i64>().is_err())
    }

    /// What it asks of a hosted environment. A signal is no function of a table's pair, so a distribution over one needs vectors.
    pub(crate) fn wanted(&self) -> Hosted {
        Hosted { signals: self.signal_names(), as_vectors: self.over_signals().next().is_some(), ..Hosted::default() }
    }

    fn coordinates(&self, spec: &Spec) -> Result<Vec<Coordinate>> {
        let axes = match &spec.spaces {
            Spaces::Table(table) => table.states.iter().map(|label| label.split('|').count()).min().unwrap_or(1),
            Spaces::Vector(spaces) => spaces.axes.len(),
        };
        let mut over = Vec::new();
        for word in self.over.iter().map(|word| word.trim()) {
            let coordinate = match word.parse::<i64>() {
                Ok(position) if (0..axes as i64).contains(&position) => Coordinate::Axis(position as usize),
                Ok(_) => refuse!("--over {word}: an observation has the positions 0 to {}", axes - 1),
                Err(_) => Coordinate::Signal(spec.signal(word)?),
            };
            if over.contains(&coordinate) {
                refuse!("--over names `{word}` twice");
            }
            over.push(coordinate);
        }
        Ok(over)
    }

    /// The signals of `worst-case`: those that are named, or else the parts of a vector reward.
    fn worst_of(&self, spec: &Spec) -> Result<Vec<usize>> {
        let parts: Vec<usize> = (0..).map_while(|part| spec.signal(&format!("reward_{part}")).ok()).collect();
        match (&self.signals[..], &parts[..]) {
            ([], []) => refuse!("--utility worst-case needs --signals, or an environment whose reward is a vector"),
            ([], _) => Ok(parts),
            (names, _) => names.iter().map(|name| spec.signal(name.trim())).collect(),
        }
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
                (true, false) if ["barrier", "imitation"].contains(&name) => refuse!("--utility {name} needs --{flag}"),
                (false, true) if name != "worst-case" || context.utilities.is_empty() => {
                    refuse!("--{flag} has no effect without --utility {name}")
                }
                _ => {}
            }
        }
        if !self.over.is_empty() && !self.utility.iter().any(|text| OF_DISTRIBUTION.iter().any(|name| text.starts_with(name))) {
            refuse!("--over has no effect without --utility entropy, coverage or imitation");
        }
        Ok(terms)
    }

    /// The problem of this goal in an environment that declares `spec`. Demonstrations are read as `logs` says.
    pub(crate) fn problem(
        &self,
        mut spec: Spec,
        settings: Settings,
        (origin, logs): (Origin, &LogOptions),
        context: &Context,
    ) -> Result<Problem> {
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
        let of_distribution = terms.iter().map(|term| term.0).find(|name| OF_DISTRIBUTION.contains(name));
        if let Some(name) = of_distribution.filter(|_| objective.total().is_infinite()) {
            refuse!("--utility {name} is of a distribution over time, so it needs a --discount under 1 or a --horizon");
        }
        let mut cells = Cells::new(&spec, objective);
        cells.over = self.coordinates(&spec)?;
        let is_of_pairs = context.utilities.iter().any(|own| matches!(own, OwnUtility::OfPairs(_)));
        let asks_for_grid = origin == Origin::Log || self.bins.is_some() || self.coverage_features.is_some();
        let mut measured =
            Measured { options: self, spec: &spec, logs, has_grid: is_of_pairs || of_distribution.is_some() && asks_for_grid };
        if let Spaces::Vector(spaces) = &spec.spaces {
            if measured.has_grid {
                cells = cells.with_grid(spaces, self.bins.map(|bins| bins.0 as usize))?;
            }
        } else {
            measured.has_grid = true;
        }
        if let Some(name) = self.over_signals().next().filter(|_| measured.has_grid) {
            refuse!(
                "--over {name}: a table, a log alone and --bins are measured on positions in the observation, and not on signals"
            );
        }
        // Every pair is known by now, so the places of the signals are too.
        let first = cells.layout.signal(0);
        let place = |name: &str| spec.signal(name).map(|signal| first + signal);
        let mut goal = Goal::default();
        for (name, weight) in terms {
            let utility: Arc<dyn Utility> = match (name, &self.barrier, custom(name, context)) {
                (_, _, Some(OwnUtility::OfFeatures(function))) => measured.of_features(function.clone(), &mut cells, origin)?,
                (_, _, Some(OwnUtility::OfPairs(make))) => {
                    make(&cells.layout, &spec.signals.iter().map(|signal| signal.name.clone()).collect::<Vec<_>>())?
                }
                ("entropy", ..) => measured.entropy(&mut cells),
                ("coverage", ..) => measured.coverage(&mut cells)?,
                ("imitation", ..) => measured.imitation(&mut cells)?,
                ("worst-case", ..) => Arc::new(WorstCase(self.worst_of(&spec)?.iter().map(|signal| first + signal).collect())),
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
        let settings = Settings { has_own_discount: self.time.discount.is_some(), ..settings };
        Ok(Problem { spec, objective, cells, goal, settings })
    }
}

fn custom<'a>(name: &str, context: &'a Context) -> Option<&'a OwnUtility> {
    context.utilities.get(name.strip_prefix("custom-")?.parse::<usize>().ok()?)
}
