//! `fitgrad estimate`.

mod subjects;
mod words;

pub(super) use subjects::joint_table;

use crate::context::{Context, Outcome};
use crate::goal::Origin;
use crate::options::numbers::{Whole, parsed};
use crate::options::{GoalOptions, LogOptions, RegressionOptions, Seed};
use crate::setup::places_of_rows;
use clap::{Args, ValueEnum};
use fitgrad_common::columns::Schema;
use fitgrad_common::disk::atomic;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::error::Context as _;
use fitgrad_common::policy::Policy;
use fitgrad_common::spaces::Spaces;
use fitgrad_common::{Result, refuse};
use fitgrad_files::Stored;
use fitgrad_files::log::Reading;
use fitgrad_files::tables::text_cell;
use fitgrad_learner::offline::estimate::learned::{CrossFit, Target};
use fitgrad_learner::offline::estimate::literal::Regressor;
use fitgrad_learner::offline::estimate::{self, Advice, Asked, Interval, Study, importance};
use fitgrad_learner::problem::{Class, Problem};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use subjects::{Given, Subject};
use words::{Findings, MOST_ADVICE};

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
    /// The policy: a run folder, a safetensors file or a table [default: the logged behaviour]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Also give the difference from this policy, or from `logged`
    #[arg(long, value_name = "FILE|logged")]
    baseline: Option<PathBuf>,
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

/// A log, and how to estimate from it.
struct Inquiry<'a> {
    problem: &'a Problem,
    episodes: &'a Episodes,
    /// Which of them are later blocks of a long one.
    continues: &'a [bool],
    schema: Option<&'a Schema>,
    method: Method<'a>,
}

enum Method<'a> {
    Learned(Box<CrossFit<'a>>),
    Linear,
    Regressor(Box<dyn Regressor>),
    /// With the logging policy's probabilities.
    Importance(&'a [f64]),
}

impl Inquiry<'_> {
    /// The estimate of `subject`, and at most this much `advice`.
    fn answer(&mut self, subject: &Subject, advice: usize, asked: Asked) -> Result<(estimate::Estimate, Option<Vec<Advice>>)> {
        let Self { problem, episodes, continues, schema, .. } = *self;
        let learned = |fit: &CrossFit, target: Target| fit.estimate(target, schema, advice, asked);
        let behaviour;
        let policy = match (subject, &self.method, &problem.spec.spaces) {
            (Subject::Logged, Method::Learned(fit), _) => return learned(fit, Target::Logged),
            (Subject::Chosen(chosen), Method::Learned(fit), _) => return learned(fit, Target::Chosen(chosen)),
            (Subject::Policy(policy), ..) => &**policy,
            (Subject::Logged, Method::Linear, Spaces::Table(table)) => {
                behaviour = Policy::Tabular(estimate::behaviour(table, episodes));
                &behaviour
            }
            _ => refuse!(
                "the logged behaviour, and a function on vectors, are estimated only by the default method; leave out \
                 --estimator, --features, --ridge and --per-step, and on vectors use the totals of signals"
            ),
        };
        let study = || Ok::<_, fitgrad_common::Error>(Study::new(problem, policy, episodes)?.in_blocks(continues));
        let found = match (&mut self.method, policy) {
            (Method::Learned(fit), Policy::Network(network)) => return learned(fit, Target::Network(network)),
            (Method::Importance(probabilities), _) => importance::estimate(problem, policy, episodes, probabilities, asked)?,
            (Method::Regressor(regressor), _) => study()?.estimate_with(&mut **regressor, asked)?,
            _ => {
                let mut study = if let Subject::Logged = subject { study()?.of_behaviour() } else { study()? };
                let found = study.estimate(asked)?;
                let is_wanted = advice > 0 && matches!(policy, Policy::Tabular(_));
                let advice = is_wanted.then(|| study.advice(&found, advice, asked)).transpose()?;
                return Ok((found, advice));
            }
        };
        Ok((found, None))
    }
}

impl Estimate {
    /// The policy, and any baseline.
    fn given(&mut self, context: &mut Context) -> Result<Vec<Given>> {
        let columns = &self.log.column;
        let mut all = vec![Given::new(self.policy.as_deref(), (context.policy.take(), context.rule.take()), columns)?];
        if let Some(path) = &self.baseline {
            all.push(Given::new(Some(path), (context.baseline.take(), context.baseline_rule.take()), columns)?);
        }
        for stored in all.iter().filter_map(Given::stored) {
            if let Policy::Tabular(policy) = &stored.policy {
                self.goal.time.follow(policy);
            }
        }
        Ok(all)
    }

    /// Whether the options leave vectors to learned features.
    fn is_learned(&self, problem: &Problem, has_regressor: bool) -> Result<bool> {
        let RegressionOptions { features, ridge, per_step } = &self.regression;
        let is_free = self.estimator == Estimator::Fitted && ridge.is_none() && !per_step && !has_regressor;
        if problem.settings.class == Class::Learned && !is_free {
            refuse!("--features learned takes no --ridge, --per-step, regressor or other --estimator");
        }
        Ok(problem.settings.class == Class::Learned || features.is_none() && is_free && CrossFit::suits(problem))
    }

    pub(crate) fn run(mut self, mut context: Context) -> Result<Outcome> {
        if !(self.confidence > 0.0 && self.confidence < 1.0) {
            refuse!("--confidence {} must lie between 0 and 1, as in 0.95", self.confidence);
        }
        if !self.goal.limit.is_empty() || !self.goal.episode_limit.is_empty() {
            tracing::warn!("`estimate` tests no limit; for a signal's total, name it as the reward: --column reward=SIGNAL");
        }
        self.covariance.as_deref().map_or(Ok(()), super::require_new)?;
        let (given, regressor) = (self.given(&mut context)?, context.regressor.take());
        if given.len() > 1 && regressor.is_some() {
            refuse!("--baseline pairs the errors of each episode, which a regressor does not give");
        }
        let is_importance = self.estimator == Estimator::Importance;
        let (signals, schema) = (&self.goal.signal_names(), subjects::schema_of(&given)?);
        let mut log =
            self.log.open(Reading { signals, probabilities: is_importance, schema, ..Reading::default() }, &mut context)?;
        let spaces = subjects::first_spaces(&given, &mut log)?;
        for own in given.iter().filter_map(|given| given.stored()?.trained_on.as_ref()) {
            let spaces = if let Spaces::Table(_) = spaces { Spaces::Table(log.table(&[])) } else { spaces.clone() };
            if own.overlaps(&spaces, &log.episodes(&spaces)?) {
                refuse!(
                    "the policy was trained on episodes of {}, where it would look better than it is; estimate it on other \
                     episodes, or take the held-out `utility` and `improvement` from its run's result.json",
                    log.source
                );
            }
        }
        let count = log.episode_count();
        let is_pooled = !is_importance && regressor.is_none() && !self.regression.per_step;
        let continues = if is_pooled { log.cut_into_blocks(&spaces) } else { Vec::new() };
        let (subjects, spaces) = subjects::meet(&given, &log, spaces)?;
        let (spec, episodes, probabilities) =
            (log.spec(spaces.clone()), log.episodes(&spaces)?, std::mem::take(&mut log.probabilities));
        let columns = if let Spaces::Table(_) = spaces { log.state_names().join("|") } else { "states with".into() };
        let schema = log.schema.take();
        drop(log);

        let settings = self.regression.settings(&spaces, self.seed.get())?;
        let problem = &self.goal.problem(spec, settings, (Origin::Log, &self.log), &context)?;
        let method = match (self.is_learned(problem, regressor.is_some())?, regressor) {
            (true, _) => Method::Learned(Box::new(CrossFit::new(problem, &episodes, &continues)?)),
            _ if is_importance => Method::Importance(&probabilities),
            (_, Some(regressor)) => Method::Regressor(regressor),
            _ => Method::Linear,
        };
        if let (Method::Linear, Spaces::Vector(_)) = (&method, &spaces) {
            tracing::warn!("fixed features give intervals for the sampling error alone, which can be far too narrow");
        }
        let mut inquiry = Inquiry { problem, episodes: &episodes, continues: &continues, schema: schema.as_ref(), method };
        let asked = Asked {
            confidence: self.confidence,
            bootstrap: self.bootstrap.map(|resamples| resamples.0),
            covariance: self.covariance.is_some(),
            check: &|| context.check(),
        };
        let (mut found, advice) = inquiry.answer(&subjects[0], MOST_ADVICE, asked)?;
        let baseline =
            subjects.get(1).map(|subject| inquiry.answer(subject, 0, Asked { covariance: false, ..asked })).transpose()?;
        let difference = baseline.map(|(baseline, _)| found.minus(&baseline, asked));
        found.episodes = count;
        if found.uncovered > 0.01 && self.goal.range.is_empty() {
            tracing::warn!(
                "what the log has not seen is taken to pay within the log's own range; --range reward=LOW:HIGH gives another"
            );
        }
        match (given[0].stored(), &subjects[0]) {
            (Some(original), Subject::Policy(matched)) => self.follow_rows(&mut found, original, matched)?,
            _ if self.covariance.is_some() => refuse!("--covariance is of the gradient, which only a policy in a file has"),
            _ => found.gradient = Interval::default(),
        }

        let mut json = serde_json::to_value(&found).or_fail("the result")?;
        if let Some(difference) = &difference {
            json["difference"] = serde_json::to_value(difference).or_fail("the result")?;
        }
        if let Some(advice) = &advice {
            json["advice"] = serde_json::to_value(advice).or_fail("the result")?;
        }
        let advice = advice.as_deref().map(|advice| (advice, columns));
        Ok(Outcome {
            json,
            text: Findings { estimate: &found, difference: difference.as_ref(), advice, confidence: self.confidence }.describe(),
        })
    }

    /// Puts the gradient by `matched`'s parameters in the order of the `original` file, and writes any covariance likewise.
    fn follow_rows(&self, found: &mut estimate::Estimate, original: &Stored, matched: &Policy) -> Result<()> {
        let places = places_of_rows(original, matched);
        let Interval { estimate, std_error, lower, upper } = &mut found.gradient;
        for values in [estimate, std_error, lower, upper] {
            *values = places.iter().map(|place| place.and_then(|i| values.get(i)).copied().unwrap_or(0.0)).collect();
        }
        let (Some(path), Some(matrix)) = (&self.covariance, &found.covariance) else { return Ok(()) };
        let name = |row: usize| match &original.policy {
            Policy::Tabular(policy) => policy.words_for(row).join(" "),
            Policy::Network(_) => format!("parameter {row}"),
        };
        let names: Vec<String> = original.rows().into_iter().map(name).collect();
        write_covariance(path, &names, |i, j| places[i].zip(places[j]).map_or(0.0, |at| matrix[at]))
    }
}

fn write_covariance(path: &Path, names: &[String], entry: impl Fn(usize, usize) -> f64) -> Result<()> {
    atomic(path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        writer.write_record(names.iter().map(|name| text_cell(name).into_owned()))?;
        (0..names.len()).try_for_each(|i| writer.write_record((0..names.len()).map(|j| format!("{:?}", entry(i, j)))))?;
        writer.flush()
    })
    .or_fail(path.display())
}
