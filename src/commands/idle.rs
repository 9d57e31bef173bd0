//! Refuses the options of `train` that would have no effect on the run.

use crate::options::train::Train;
use fitgrad_common::{Result, refuse, spaces::Spaces};
use fitgrad_learner::learning::Scope;
use fitgrad_learner::optimizer::Optimizer;
use fitgrad_learner::problem::{Budget, Class, Estimator, Problem, Settings};

/// `run.toml` lists every option, so one counts as given only where it is not at its default.
pub(super) fn refuse_idle(options: &Train, problem: &Problem) -> Result<()> {
    let (settings, usual) = (&problem.settings, Settings::default());
    let (is_fitted, is_variational) = (settings.estimator == Estimator::Fitted, settings.estimator == Estimator::Variational);
    let (has_env, has_log) = (options.env.env.is_some(), options.log.data.is_some());
    let is_labelled = matches!(problem.spec.spaces, Spaces::Table(_));
    let has_ridge = match problem.is_tabular() {
        true => is_fitted && (has_env || settings.class != Class::Usual),
        false => !(is_labelled && is_fitted && settings.class == Class::Usual),
    };
    let running = &options.running;
    let has_cluster_options =
        running.actors.is_some() || running.linger || running.join.is_some() || running.credentials.is_some();
    let describes_log = !options.log.column.is_empty() || options.log.episodes_end.is_some();
    // Whether each was given, whether it would act, and what it needs.
    let all = [
        (
            "--delta",
            settings.delta != usual.delta,
            is_variational && problem.goal.is_curved(),
            "--estimator variational and a utility that is not linear, of a table, a grid or the totals of signals",
        ),
        ("--shadow-box", settings.shadow_box != usual.shadow_box, is_variational, "--estimator variational"),
        (
            "--ridge",
            settings.ridge.is_some_and(|ridge| ridge > 0.0),
            has_ridge,
            "features, or a table that `fitted` trains in an --env",
        ),
        ("--caution", options.method.caution.0 != 1.0, !has_env, "a log alone, with no --env"),
        (
            "--bins",
            options.goal.bins.is_some(),
            !is_labelled && problem.cells.layout.pairs() > 0,
            "vector observations and a utility of their distribution",
        ),
        (
            "--column or --episodes-end",
            describes_log,
            has_log || options.goal.demonstrations.is_some(),
            "--data or --demonstrations",
        ),
        (
            "--optimizer",
            settings.optimizer != Some(Optimizer::Natural),
            has_env || !problem.is_tabular(),
            "an --env, or a network",
        ),
        ("A budget, --tolerance or --target-return", settings.budget != Budget::default(), has_env, "an --env"),
        ("--track", !options.tracking.track.is_empty(), has_env, "an --env"),
        ("--round-steps", settings.round_steps != usual.round_steps, has_env, "an --env"),
        (
            "--parallel, --prefer or --step-timeout",
            running.parallel.is_some() || settings.prefers_time || running.step_timeout.is_some(),
            has_env,
            "an --env",
        ),
        ("--actors, --join, --credentials or --linger", has_cluster_options, has_env, "an --env"),
    ];
    if let Some((name, .., needed)) = all.iter().find(|(_, is_given, acts, _)| *is_given && !acts) {
        refuse!("{name} would have no effect here, since it needs {needed}; leave it out");
    }
    if settings.shadow_box == 0.0 {
        refuse!("--shadow-box 0 would leave no reward to learn from; make it larger than any reward, or leave it out");
    }
    for (name, scope) in settings.learning.changed() {
        let needed = match scope {
            Scope::Fitted if !is_fitted => "--estimator fitted",
            Scope::OnPolicy if is_fitted => "--estimator variational or variance-reduced",
            Scope::Limits if problem.goal.limits.is_empty() => "a limit",
            Scope::Images if problem.images().is_empty() => "observations with images",
            Scope::Sampled if problem.cells.layout.estimated == 0 => "a utility of the distribution of vectors, with no grid",
            Scope::Imitation if problem.goal.imitation().is_none() => "the imitation of vectors, with no grid",
            Scope::Cloning if !has_log && problem.goal.imitation().is_none() => "--data or --demonstrations",
            Scope::Logs if !has_log => "--data",
            _ => continue,
        };
        refuse!("--learning {name} would have no effect here, since it needs {needed}; leave it out");
    }
    Ok(())
}
