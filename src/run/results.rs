//! What fresh episodes showed of a policy, as JSON and as rows to read. `train` and `evaluate` share it.

use crate::options::SUCCESS;
use crate::terminal::number;
use fitgrad_common::spaces::Spaces;
use fitgrad_learner::assessment::{Mean, Report, Seen, Totals};
use fitgrad_learner::offline::estimate::Interval;
use fitgrad_learner::problem::Problem;
use serde_json::{Value, json};

/// An estimate with its interval, in words.
pub(crate) fn with_interval(found: &Interval<f64>) -> String {
    format!("{} (95% interval {} to {})", number(found.estimate), number(found.lower), number(found.upper))
}

/// `value` with its standard `error`, or alone where that is unknown.
pub(crate) fn with_error(value: f64, error: f64) -> String {
    if error.is_nan() { number(value) } else { format!("{} ± {} (standard error)", number(value), number(error)) }
}

/// How many episodes `totals` are of, and how long those were.
fn over(totals: &Totals) -> String {
    let episodes = if totals.length.count == 1.0 { "1 episode".into() } else { format!("{} episodes", totals.length.count) };
    let cut = if totals.unfinished > 0.0 { format!(", {} of them cut before any end", totals.unfinished) } else { String::new() };
    format!("over {episodes} of {} steps{cut}", number(totals.length.mean()))
}

fn of_mean(mean: Mean) -> Value {
    json!({ "mean": mean.mean(), "std_error": mean.std_error() })
}

/// The mean return of `totals`, and the episodes behind it.
fn of_returns(totals: &Totals) -> Value {
    let mut found = of_mean(totals.of(0));
    (found["episodes"], found["unfinished"]) = ((totals.length.count as u64).into(), (totals.unfinished as u64).into());
    found
}

/// How the terms that are not exact functions of the episodes' means were estimated.
fn estimators(problem: &Problem) -> Vec<String> {
    let cells = problem.cells.layout.table.states.len();
    let has_grid = cells > 0 && matches!(problem.spec.spaces, Spaces::Vector(_));
    let of_grid = has_grid.then(|| format!("the shares of a grid's {cells} cells"));
    problem.goal.sampled().map(|(_, utility)| utility.estimator()).chain(of_grid).collect()
}

/// Names the results of a problem.
#[derive(Clone, Copy)]
pub(crate) struct Results<'a> {
    pub problem: &'a Problem,
    pub seen: &'a Seen,
}

impl<'a> Results<'a> {
    /// The position and the name of each signal, but for tracked keys that no step has had.
    pub(crate) fn signals(self) -> impl Iterator<Item = (usize, &'a str)> {
        self.seen.reported(self.problem)
    }

    /// An object with a value for each of those, by its name.
    pub(crate) fn by_signal(self, value: impl Fn(usize) -> Value) -> Value {
        self.signals().map(|(position, name)| (name, value(position))).collect()
    }

    /// The share of the episodes of `totals` that succeeded, if the environment tells.
    pub(crate) fn success_rate(self, totals: &Totals) -> Option<f64> {
        self.signals().find(|(_, name)| *name == SUCCESS).map(|(position, _)| totals.of(position).mean())
    }

    /// Adds the keys of `totals` to `result`.
    pub(crate) fn add_totals(self, totals: &Totals, result: &mut Value) {
        result["return"] = of_returns(totals);
        (result["return"]["lower"], result["return"]["upper"]) = (Value::Null, Value::Null);
        result["episode_length"] = totals.length.mean().into();
        result["episode_totals"] = self.by_signal(|signal| of_mean(totals.of(signal)));
        if let Some(rate) = self.success_rate(totals) {
            result["success_rate"] = rate.into();
        }
    }

    /// Adds what the episodes of the `start` showed to `result`, and returns its row.
    pub(crate) fn add_start(self, start: Option<&Report>, result: &mut Value) -> Option<[String; 2]> {
        let totals = start.map_or_else(Totals::default, |start| start.totals.clone());
        result["start_return"] = of_returns(&totals);
        result["start_return"]["episode_length"] = totals.length.mean().into();
        let mut words = format!("{}, {}", with_error(totals.of(0).mean(), totals.of(0).std_error()), over(&totals));
        if let Some(rate) = self.success_rate(&totals) {
            result["start_return"]["success_rate"] = rate.into();
            words += &format!(", of which {:.0}% succeeded", 100.0 * rate);
        }
        let name = if self.problem.settings.start.is_some() { "return of the given policy" } else { "return of uniform actions" };
        start.map(|_| [name.into(), words])
    }

    /// Adds the keys of `report` to `result`, and returns its rows, the return first.
    pub(crate) fn add_report(self, report: &Report, result: &mut Value) -> Vec<[String; 2]> {
        let (problem, Report { utility, totals, .. }) = (self.problem, report);
        self.add_totals(totals, result);
        let mut headline = with_error(totals.of(0).mean(), totals.of(0).std_error());
        if let Some(returns) = &report.returns {
            let own = &mut result["return"];
            (own["std_error"], own["lower"], own["upper"]) =
                (returns.std_error.into(), returns.lower.into(), returns.upper.into());
            headline = with_interval(returns);
        }
        let mut rows = vec![["mean return".into(), format!("{headline}, {}", over(totals))]];
        rows.extend(self.success_rate(totals).map(|rate| ["success rate".into(), format!("{:.1}%", 100.0 * rate)]));
        (result["utility"], result["aims_at_return"]) = (json!(utility), problem.aims_at_return().into());
        if !problem.aims_at_return() {
            rows.push(["estimated utility".into(), with_interval(utility)]);
        }
        let estimators = estimators(problem);
        rows.extend(estimators.iter().map(|estimator| ["estimated as".into(), estimator.clone()]));
        result["utility_estimators"] = estimators.into();
        for (position, name) in self.signals().skip(1).filter(|(_, name)| *name != SUCCESS) {
            rows.push([format!("{name} in an episode"), with_error(totals.of(position).mean(), totals.of(position).std_error())]);
        }
        let mut limits = Vec::new();
        for (limit, total) in problem.goal.limits.iter().zip(&report.limits) {
            let verdict = match total.keeps(limit) {
                true => "kept",
                false if total.lower > limit.value => "broken",
                false => "not shown",
            };
            rows.push([limit.to_string(), format!("{verdict}: {}, and at most {}", number(total.estimate), number(total.upper))]);
            limits.push(json!({
                "signal": limit.name, "limit": limit.value, "per_episode": limit.per_episode,
                "estimate": total.estimate, "lower": total.lower, "upper": total.upper, "kept": total.keeps(limit),
            }));
        }
        result["limits"] = limits.into();
        rows
    }
}
