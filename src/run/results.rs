//! What fresh episodes showed of a policy, as JSON and as rows to read. `train` and `evaluate` share it.

use crate::terminal::number;
use fitgrad_common::spaces::Spaces;
use fitgrad_learner::assessment::{Mean, Report, Totals};
use fitgrad_learner::problem::Problem;
use serde_json::{Value, json};

/// An object with a value for each signal, by its name.
pub(crate) fn by_signal(problem: &Problem, value: impl Fn(usize) -> Value) -> Value {
    problem.spec.signals.iter().enumerate().map(|(position, signal)| (signal.name.clone(), value(position))).collect()
}

/// `value ± error`, or the value alone where its error is unknown.
pub(crate) fn give_or_take(value: f64, error: f64) -> String {
    if error.is_nan() { number(value) } else { format!("{} ± {}", number(value), number(error)) }
}

fn readable(mean: Mean) -> String {
    give_or_take(mean.mean(), mean.std_error())
}

/// Adds the keys of `totals` to `result`.
pub(crate) fn add_totals(problem: &Problem, totals: &Totals, result: &mut Value) {
    let of = |mean: Mean| json!({ "mean": mean.mean(), "std_error": mean.std_error() });
    result["return"] = of(totals.of(0));
    result["return"]["episodes"] = (totals.length.count as u64).into();
    result["return"]["unfinished"] = (totals.unfinished as u64).into();
    result["episode_length"] = totals.length.mean().into();
    result["episode_totals"] = by_signal(problem, |signal| of(totals.of(signal)));
}

/// How the terms that are not exact functions of the episodes' means were estimated.
fn estimators(problem: &Problem) -> Vec<String> {
    let cells = problem.cells.layout.table.states.len();
    let has_grid = cells > 0 && matches!(problem.spec.spaces, Spaces::Vector(_));
    let of_grid = has_grid.then(|| format!("the shares of a grid's {cells} cells"));
    problem.goal.sampled().map(|(_, utility)| utility.estimator()).chain(of_grid).collect()
}

/// Adds the keys of `report` to `result`, and returns its rows.
pub(crate) fn add_report(problem: &Problem, report: &Report, result: &mut Value) -> Vec<[String; 2]> {
    let Report { utility, totals, .. } = report;
    add_totals(problem, totals, result);
    result["utility"] = json!(utility);
    let episodes = if totals.length.count == 1.0 { "1 episode".into() } else { format!("{} episodes", totals.length.count) };
    let interval =
        format!("{}, likely between {} and {}", number(utility.estimate), number(utility.lower), number(utility.upper));
    let cut =
        if totals.unfinished > 0.0 { format!(", {} of them cut before their end", totals.unfinished) } else { String::new() };
    let length = number(totals.length.mean());
    let mut rows = vec![
        ["mean return".into(), format!("{} over {episodes} of {length} steps{cut}", readable(totals.of(0)))],
        ["estimated utility".into(), interval],
    ];
    let estimators = estimators(problem);
    rows.extend(estimators.iter().map(|estimator| ["estimated as".into(), estimator.clone()]));
    result["utility_estimators"] = estimators.into();
    let others = problem.spec.signals.iter().zip(&totals.signals).skip(1);
    rows.extend(others.map(|(signal, &total)| [format!("{} in an episode", signal.name), readable(total)]));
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
