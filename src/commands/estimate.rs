//! `fitgrad estimate`.

use crate::config::numbers::{Whole, parsed};
use crate::config::options::{GoalOptions, LogOptions, RegressionOptions, Seed};
use crate::context::{Context, Outcome};
use crate::goal::Origin;
use crate::setup::{open_policy, places_of_rows};
use crate::terminal::{number, table};
use clap::{Args, ValueEnum};
use fitgrad_common::error::{Context as _, listed};
use fitgrad_common::files::{atomic, text_cell};
use fitgrad_common::log::{Log, Reading};
use fitgrad_common::policy::Policy;
use fitgrad_common::spaces::{Spaces, positions};
use fitgrad_common::{Result, refuse};
use fitgrad_learner::estimate::{self, Asked, Interval, Study, importance};
use fitgrad_learner::problem::Class;
use serde::Deserialize;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Estimator {
    Fitted,
    Importance,
}

/// A number of resamples. `true` stands for the usual one.
#[derive(Clone, Copy)]
struct Resamples(usize);

impl std::str::FromStr for Resamples {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "true" { Ok(Self(500)) } else { text.parse().map(|count: Whole<2, 100_000>| Self(count.0 as usize)) }
    }
}

impl<'de> Deserialize<'de> for Resamples {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        parsed(source)
    }
}

#[derive(Args, Deserialize)]
pub(crate) struct Estimate {
    /// The policy: a run folder, a safetensors file or a CSV file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// importance needs the logging policy's probabilities
    #[arg(long, default_value = "fitted")]
    estimator: Estimator,
    /// The share of logs in which an interval should cover the truth
    #[arg(long, default_value_t = 0.95)]
    #[serde(deserialize_with = "parsed")]
    confidence: f64,
    /// Take the intervals from this many resamples of the episodes
    #[arg(long, value_name = "RESAMPLES", num_args = 0..=1, default_missing_value = "true")]
    bootstrap: Option<Resamples>,
    /// Write the covariance of the gradient's estimate here, as CSV
    #[arg(long, value_name = "FILE")]
    covariance: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    log: LogOptions,
    #[command(flatten)]
    #[serde(flatten)]
    goal: GoalOptions,
    #[command(flatten)]
    #[serde(flatten)]
    regression: RegressionOptions,
    #[command(flatten)]
    #[serde(flatten)]
    seed: Seed,
}

/// `policy` for the spaces that it and the log have between them.
pub(super) fn match_to_log(policy: &Policy, log: &Log) -> Result<Policy> {
    let Policy::Tabular(tabular) = policy else { return Ok(policy.clone()) };
    let (table, known) = (log.table(Some(&tabular.table)), positions(&tabular.table.states));
    let missing =
        listed(log.acting_states().iter().filter(|state| !known.contains_key(state.as_str())).map(|state| format!("`{state}`")));
    if !missing.is_empty() {
        refuse!("the policy has no rows for these states of {}: {missing}", log.source);
    }
    policy.clone().adapt(&Spaces::Table(table))
}

/// Words for one of a policy's parameters.
fn parameter_name(policy: &Policy, place: usize) -> [String; 2] {
    let Policy::Tabular(policy) = policy else { return [format!("parameter {place}"), String::new()] };
    let (pairs, (state, action)) = (policy.table.pairs.len(), policy.table.labels(place % policy.table.pairs.len()));
    [if policy.layers() > 1 { format!("{state} at step {}", place / pairs) } else { state.to_owned() }, action.to_owned()]
}

impl Estimate {
    pub(crate) fn run(mut self, mut context: Context) -> Result<Outcome> {
        if !(self.confidence > 0.0 && self.confidence < 1.0) {
            refuse!("--confidence {} must lie between 0 and 1, as in 0.95", self.confidence);
        }
        self.covariance.as_deref().map_or(Ok(()), super::require_new)?;
        let original = open_policy(&self.policy, &mut context)?;
        if let Policy::Tabular(policy) = &original.policy {
            self.goal.time.follow(policy);
        }
        let wanted = Reading {
            signals: &self.goal.signal_names(),
            probabilities: self.estimator == Estimator::Importance,
            ..Reading::default()
        };
        let mut log = self.log.open(wanted, &mut context)?;
        let policy = match_to_log(&original.policy, &log)?;
        let (spec, episodes, probabilities) =
            (log.spec(policy.spaces()), log.episodes(&policy.spaces())?, std::mem::take(&mut log.probabilities));
        drop(log);
        let settings = self.regression.settings(&spec.spaces, self.seed.get())?;
        if settings.class == Class::Learned {
            refuse!("--features learned is for `train`; `estimate` takes fixed features, such as fourier");
        }
        let (problem, regressor) =
            (self.goal.problem(spec, settings, (Origin::Log, &self.log), &context)?, context.regressor.take());
        let asked = Asked {
            confidence: self.confidence,
            bootstrap: self.bootstrap.map(|resamples| resamples.0),
            covariance: self.covariance.is_some(),
            check: &|| context.check(),
        };
        let mut found = match (self.estimator, regressor) {
            (Estimator::Importance, _) => importance::estimate(&problem, &policy, &episodes, &probabilities, asked)?,
            (_, Some(mut regressor)) => Study::new(&problem, &policy, &episodes)?.estimate_with(&mut *regressor, asked)?,
            (_, None) => Study::new(&problem, &policy, &episodes)?.estimate(asked)?,
        };
        if found.uncovered > 0.01 && self.goal.range.is_empty() {
            tracing::warn!(
                "what the log has not seen is taken to pay within the log's own range; --range reward=LOW:HIGH gives another"
            );
        }
        let places = places_of_rows(&original, &policy);
        let Interval { estimate, std_error, lower, upper } = &mut found.gradient;
        for values in [estimate, std_error, lower, upper] {
            *values = places.iter().map(|place| place.map_or(0.0, |i| values[i])).collect();
        }
        let names: Vec<[String; 2]> = original.rows().into_iter().map(|row| parameter_name(&original.policy, row)).collect();
        if let (Some(path), Some(matrix)) = (&self.covariance, &found.covariance) {
            write_covariance(path, &names, |i, j| places[i].zip(places[j]).map_or(0.0, |at| matrix[at]))?;
        }
        let text = describe(&found, matches!(policy, Policy::Tabular(_)).then_some(&names), self.confidence);
        Ok(Outcome { json: serde_json::to_value(&found).or_fail("the result")?, text })
    }
}

fn write_covariance(path: &Path, names: &[[String; 2]], entry: impl Fn(usize, usize) -> f64) -> Result<()> {
    atomic(path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        writer.write_record(names.iter().map(|name| text_cell(name.join(" ").trim_end()).into_owned()))?;
        (0..names.len()).try_for_each(|i| writer.write_record((0..names.len()).map(|j| format!("{:?}", entry(i, j)))))?;
        writer.flush()
    })
    .or_fail(path.display())
}

/// The readable result. A table's `decisions` are named.
fn describe(found: &estimate::Estimate, decisions: Option<&Vec<[String; 2]>>, confidence: f64) -> String {
    let (utility, gradient, level) =
        (&found.utility, &found.gradient, format!("{}% interval", (1000.0 * confidence).round() / 10.0));
    let between = |low: f64, high: f64| format!("{} to {}", number(low), number(high));
    let mut rows = vec![
        [
            "utility".into(),
            format!(
                "{} ± {}, {level} {}",
                number(utility.estimate),
                number(utility.std_error),
                between(utility.lower, utility.upper)
            ),
        ],
        ["log".into(), format!("{} episodes, {} steps", found.episodes, found.steps)],
        [
            "shift".into(),
            format!(
                "χ² {}, so the log is worth {:.0} steps of this policy",
                number(found.chi_square),
                found.effective_sample_size
            ),
        ],
        ["uncovered".into(), number(found.uncovered)],
    ];
    if !found.uncovered_pairs.is_empty() {
        rows.push(["no evidence for".into(), listed(&found.uncovered_pairs)]);
    }
    let Some(names) = decisions else {
        let clear = gradient.lower.iter().zip(&gradient.upper).filter(|(low, high)| **low > 0.0 || **high < 0.0).count();
        let length = number(fitgrad_numerics::vector::norm(&gradient.estimate));
        rows.push([
            "gradient".into(),
            format!("length {length}; the log gives the sign of {clear} of {} components", gradient.estimate.len()),
        ]);
        return table(&rows);
    };
    let mut best: Vec<usize> = (0..names.len()).filter(|&i| gradient.estimate[i] > 0.0).collect();
    best.sort_by(|&a, &b| gradient.estimate[b].total_cmp(&gradient.estimate[a]));
    let mut decisions = vec![["in state", "take more often", "gradient", &level, "can the log tell?"].map(String::from)];
    decisions.extend(best.iter().take(8).map(|&i| {
        let ([state, action], verdict) = (names[i].clone(), if gradient.lower[i] > 0.0 { "yes" } else { "no" });
        [state, action, number(gradient.estimate[i]), between(gradient.lower[i], gradient.upper[i]), verdict.into()]
    }));
    table(&rows)
        + "\n"
        + &if best.is_empty() { "No small change of the probabilities would help.\n".into() } else { table(&decisions) }
}
