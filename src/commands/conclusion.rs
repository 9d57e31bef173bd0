//! The result of a run in an environment.

use super::online::Run;
use super::solve::totals;
use crate::context::Outcome;
use crate::run::picture::Picture;
use crate::run::results::{Results, with_error};
use crate::run::{findings, journal};
use crate::terminal::{number, table};
use fitgrad_common::{Result, error::listed};
use fitgrad_learner::assessment::Totals;
use fitgrad_learner::progress::{Failures, Stop};
use fitgrad_learner::tabular::settling::MOST_TOLERANCE_STEPS;
use serde_json::json;

/// Why a run that ended by itself has not done what it was asked to.
fn shortfall(run: &Run, stop: Stop) -> Option<String> {
    let (budget, training) = (run.problem.settings.budget, &run.training);
    let has_missed = matches!(stop, Stop::Converged | Stop::Stalled | Stop::Steps | Stop::Episodes);
    let bound = training.diagnostics().suboptimality_bound;
    let unmet = budget.tolerance.filter(|&tolerance| has_missed && bound.is_none_or(|bound| bound >= tolerance));
    let of_tolerance = unmet.map(|tolerance| {
        let cause = match bound {
            Some(bound) if budget.is_set() => format!("the budget ended with the bound at {}", number(bound)),
            Some(bound) => {
                format!("the bound is {}, and would not fall that far in {MOST_TOLERANCE_STEPS:e} steps", number(bound))
            }
            None if !run.problem.is_tabular() => "a network has no suboptimality bound".into(),
            None if training.check_limits().is_err() => "a policy that is not shown to keep its limits has no bound".into(),
            None => {
                "there is a bound only where ranges cap the total; declare each signal's with --range, under a --discount below 1"
                    .into()
            }
        };
        format!("--tolerance {tolerance} is out of reach: {cause}")
    });
    let of_target =
        budget.target_return.filter(|_| has_missed).map(|target| format!("fresh episodes did not show --target-return {target}"));
    let of_retreat = (training.has_retreated() && training.check_limits().is_ok() && stop != Stop::Interrupted).then(|| {
        "the first policy was not shown to keep its limits, so a safer one was written; a larger budget would earn more"
            .to_owned()
    });
    let is_untested = training.report().is_none() && has_missed && !run.problem.goal.limits.is_empty();
    let of_age = is_untested.then(|| "no fresh episodes have tested the limits; resume with a larger budget".to_owned());
    [of_tolerance, of_target, of_retreat, of_age].into_iter().flatten().reduce(|first, next| format!("{first}; {next}"))
}

/// Writes the policy, the result and the report of a run that `stopped` so.
pub(super) fn conclude(run: &Run, stopped: &Result<Stop>) -> Result<Outcome> {
    let (problem, training, stop) = (&run.problem, &run.training, *stopped.as_ref().unwrap_or(&Stop::Failed));
    let (clock, found) = (training.clock(), training.diagnostics());
    let mut result = json!({
        "steps": clock.steps, "episodes": clock.episodes, "updates": clock.updates, "seconds": run.seconds(), "stopped": stop,
        "resumed_from_steps": run.resumed.0,
        "suboptimality_bound": found.suboptimality_bound, "suboptimality_estimate": found.suboptimality_estimate,
    });
    let how_far =
        format!("{} steps, {} episodes, {} updates and {:.2} s", clock.steps, clock.episodes, clock.updates, run.seconds());
    let mut rows = vec![["stopped".into(), format!("{}, after {how_far}", result["stopped"].as_str().unwrap_or_default())]];
    let results = Results { problem, seen: training.seen() };
    if let Some(report) = training.report() {
        rows.extend(results.add_report(report, &mut result));
    }
    // With no fresh episode there is only training's own estimate, which gets no interval.
    if training.report().is_none_or(|report| report.episodes == 0.0) {
        let (estimate, std_error) = if clock.updates > 0 { (found.utility, found.std_error) } else { (f64::NAN, f64::NAN) };
        result["utility"] = json!({ "estimate": estimate, "std_error": std_error, "lower": null, "upper": null });
        results.add_totals(&Totals::default(), &mut result);
        rows.truncate(1);
        rows.push(["estimated utility".into(), format!("{}, by training's own episodes", with_error(estimate, std_error))]);
        result["aims_at_return"] = problem.aims_at_return().into();
    }
    rows.splice(2..2, results.add_start(training.start_report(), &mut result));
    rows.extend(found.suboptimality_bound.map(|bound| ["suboptimality bound".into(), number(bound)]));
    rows.extend(found.suboptimality_estimate.map(|estimate| ["suboptimality estimate".into(), number(estimate)]));
    if let Some(exact) = run.exact() {
        let (totals, words) = totals(problem, &exact.occupancy);
        result["exact"] =
            json!({ "utility": exact.utility, "optimum": exact.optimum, "suboptimality": exact.suboptimality, "totals": totals });
        let optimum = exact.optimum.map_or(String::new(), |optimum| format!(" of an optimum of {}", number(optimum)));
        rows.extend([["exact utility".into(), number(exact.utility) + &optimum], ["exact totals".into(), words]]);
    }
    let Failures { count, seeds } = training.failures();
    result["failed_episodes"] = json!({ "count": count, "seeds": seeds });
    if *count > 0 {
        rows.push(["failed episodes".into(), format!("{count}, which no figure here includes; seeds {}", listed(seeds))]);
    }
    if let Some(reason) = shortfall(run, stop) {
        tracing::warn!("{reason}");
        result["reason"] = reason.into();
    }
    let breach = training.check_limits().err().filter(|_| stop != Stop::Interrupted);
    if let Some(error) = stopped.as_ref().err().or(breach.as_ref()) {
        result["error"] = error.to_string().into();
    }
    let mut found = findings::of_run(problem, training, &journal::read(&run.folder.path));
    found.extend(run.damage.iter().map(|message| findings::Finding { kind: "damaged-replay", message: message.clone() }));
    rows.extend(findings::add(&found, &mut result));
    let picture = Picture::new(problem, training.occupancy(), &run.trail);
    rows.extend(run.folder.conclude(&run.policy(), &picture, &mut result)?);
    Ok(Outcome { json: result, text: table(&rows) })
}
