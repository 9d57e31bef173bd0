//! What a colleague would notice about a run, and tell its user.

use super::results::Results;
use crate::options::SUCCESS;
use crate::terminal::number;
use fitgrad_common::error::listed;
use fitgrad_learner::assessment::{Report, Seen, Totals};
use fitgrad_learner::problem::Problem;
use fitgrad_learner::training::Training;
use fitgrad_learner::uncertainty::NORMAL_95;
use fitgrad_numerics::vector::mean_and_error;
use serde::Serialize;
use serde_json::{Value, json};

/// The return is still rising if the last fifth of training beats the one before by this share of the whole gain.
const RISE: f64 = 0.05;
/// Episodes end early if they take under this share of their time limit, where each step pays, or under the second where none does.
const EARLY: [f64; 2] = [0.5, 0.1];

/// Something that the user should know.
#[derive(Serialize)]
pub(crate) struct Finding {
    pub kind: &'static str,
    pub message: String,
}

/// Adds `findings` to `result`, and returns their rows.
pub(crate) fn add(findings: &[Finding], result: &mut Value) -> Vec<[String; 2]> {
    result["findings"] = json!(findings);
    findings.iter().map(|finding| ["finding".into(), finding.message.clone()]).collect()
}

/// The findings about any policy's episodes, which have these `totals`.
pub(crate) fn of_episodes(problem: &Problem, seen: &Seen, totals: &Totals) -> Vec<Finding> {
    let reported: Vec<&str> = seen.reported(problem).map(|(_, name)| name).collect();
    let absent = problem.settings.tracked.iter().filter(|key| *key != SUCCESS && !reported.contains(&key.as_str()));
    let absent =
        absent.map(|key| Finding { kind: "never-tracked", message: format!("no step's info had the tracked key `{key}`") });
    [unfinished(totals), at_bounds(totals)].into_iter().flatten().chain(absent).collect()
}

/// The findings about a run whose journal has these `records`.
pub(crate) fn of_run(problem: &Problem, training: &Training, records: &[Value]) -> Vec<Finding> {
    let Some(report) = training.report().filter(|report| report.totals.length.count > 0.0) else { return Vec::new() };
    let of_gain = no_reward(problem, training).or_else(|| no_gain(problem, training, report));
    let of_learning = [of_gain, still_rising(problem, training, records), early_ends(problem, training, &report.totals)];
    of_learning.into_iter().flatten().chain(of_episodes(problem, training.seen(), &report.totals)).collect()
}

fn no_reward(problem: &Problem, training: &Training) -> Option<Finding> {
    let (low, high) = training.seen().rewards().overall();
    let message = format!(
        "no reward was ever seen: every step paid {}, and every episode earned the same. There was nothing to learn from. \
         Try more steps, a reward for progress, or demonstrations as --data",
        number(low)
    );
    (problem.goal.is_cumulative() && low == high && !training.has_varied()).then_some(Finding { kind: "no-reward", message })
}

fn no_gain(problem: &Problem, training: &Training, report: &Report) -> Option<Finding> {
    // A policy that keeps a limit may well earn less than one that does not.
    let start = training.start_report().filter(|start| start.breach.is_none())?;
    let name = if problem.settings.start.is_some() { "the given policy" } else { "uniform actions" };
    if training.keeps_start(problem) {
        let message =
            format!("training did not do better than {name}, so the policy that was written is the one that the run began with");
        return Some(Finding { kind: "no-gain", message });
    }
    let is_comparable = start.totals.unfinished == 0.0 || start.totals.length.mean() == report.totals.length.mean();
    let (what, [own, other], error) = match problem.aims_at_return() {
        true if is_comparable => {
            let [own, other] = [report, start].map(|report| report.totals.of(0));
            ("return", [own.mean(), other.mean()], own.std_error().max(0.0).hypot(other.std_error().max(0.0)))
        }
        true => return None,
        false => ("utility", [report.utility.estimate, start.utility.estimate], 0.0),
    };
    let message = format!("the run shows no gain over {name}: a {what} of {} against {}", number(own), number(other));
    (own - other <= NORMAL_95 * error).then_some(Finding { kind: "no-gain", message })
}

/// The means of `key` over the last two fifths of `records`, their standard error, and its first value.
fn trend(records: &[Value], key: &str) -> Option<([f64; 2], f64, f64)> {
    let points: Vec<(f64, f64)> =
        records.iter().filter_map(|record| record["steps"].as_f64().zip(record[key].as_f64())).collect();
    let (first, end) = (points.first()?.1, points.last()?.0);
    let [before, last] = [4.0, 5.0].map(|fifth| {
        let mut values: Vec<f64> =
            points.iter().filter(|point| (5.0 * point.0 / end).ceil() == fifth).map(|point| point.1).collect();
        // A record repeats the last figure until another episode ends.
        values.dedup();
        (!values.is_empty()).then(|| mean_and_error(&values))
    });
    let ((before, before_error), (last, last_error)) = before.zip(last)?;
    Some(([before, last], before_error.hypot(last_error), first))
}

fn still_rising(problem: &Problem, training: &Training, records: &[Value]) -> Option<Finding> {
    // A table's episodes explore, and are cut short, so its own estimate is the better guide.
    let key = if problem.aims_at_return() && !problem.is_tabular() { "return" } else { "utility" };
    let since = training.assessed_since()?;
    let records = &records[..records.partition_point(|record| record["updates"].as_u64() <= Some(since))];
    let ([before, last], error, first) = trend(records, key)?;
    let least = RISE * (last - first).abs();
    // Exploring episodes also earn more as their noise fades, so any trials must have risen too.
    let have_trials_risen = trend(records, "trial_return").is_none_or(|([before, last], ..)| last - before > least);
    let message = format!(
        "the {key} was still rising at the end, from {} to {} over the last two fifths of training; --resume with more --steps",
        number(before),
        number(last)
    );
    (last - before > least && last - before > NORMAL_95 * error && have_trials_risen)
        .then_some(Finding { kind: "still-rising", message })
}

fn early_ends(problem: &Problem, training: &Training, totals: &Totals) -> Option<Finding> {
    let (rewards, length) = (training.seen().rewards(), totals.length.mean());
    let of_start = training.start_report().map(|start| start.totals.length.mean());
    let usual = problem.objective.end(problem.spec.time_limit).map(f64::from).or(of_start)?;
    let has_prize = rewards.last.1 > rewards.ongoing.1.max(0.0);
    let succeeds = Results { problem, seen: training.seen() }.success_rate(totals).is_some_and(|rate| rate > 0.5);
    let is_early = length < usual * if rewards.ongoing.1 > 0.0 { EARLY[0] } else { EARLY[1] };
    let message = format!(
        "every episode of the policy ended early, after {} steps on average where {} are possible. Unless ending is the aim, \
         the policy fails, or ending pays better than going on",
        number(length),
        usual.round()
    );
    (totals.terminated == totals.length.count && is_early && !has_prize && !succeeds)
        .then_some(Finding { kind: "early-ends", message })
}

fn unfinished(totals: &Totals) -> Option<Finding> {
    let message = format!(
        "{} of {} episodes were cut before any end, so the return is that of their first {} steps; --horizon sets another length",
        totals.unfinished,
        totals.length.count,
        totals.length.greatest()
    );
    (totals.unfinished > 0.0).then_some(Finding { kind: "unfinished", message })
}

fn at_bounds(totals: &Totals) -> Option<Finding> {
    let shares = totals.at_bounds.iter().map(|count| count / (totals.length.count * totals.length.mean())).enumerate();
    let named: Vec<String> =
        shares.filter(|(_, share)| *share > 2.0 / 3.0).map(|(j, share)| format!("{j} ({:.0}%)", 100.0 * share)).collect();
    let message = format!(
        "the action is at or near its bounds on most steps, in component {}. Wider bounds might earn more",
        listed(&named)
    );
    (!named.is_empty()).then_some(Finding { kind: "at-bounds", message })
}
