//! `fitgrad train --data`, without an environment.

use super::estimate::match_to_log;
use super::idle::refuse_idle;
use super::train::{Estimator, Shape, Train};
use crate::context::{Context, Outcome, Update};
use crate::goal::Origin;
use crate::run::{
    folder::Folder,
    journal::{self, Journal, Seconds},
    picture::{Picture, Trail},
    settings::Recorded,
};
use crate::setup::stored;
use crate::terminal::{number, table};
use fitgrad_common::{Result, fail, log::Reading, refuse, spaces::Spaces};
use fitgrad_learner::offline;
use fitgrad_learner::progress::Clock;
use serde_json::json;
use std::time::Instant;

pub(super) fn run(mut options: Train, shape: Shape, mut context: Context) -> Result<Outcome> {
    if options.method.estimator != Estimator::Fitted {
        refuse!("only `--estimator fitted` can train from a log alone; the others need an --env");
    }
    let started = Instant::now();
    Folder::check_free(&options)?;
    let log = options.log.open(Reading { signals: &options.goal.signal_names(), ..Reading::default() }, &mut context)?;
    let spaces = match &shape {
        Shape::Start(policy) => match_to_log(policy, &log)?.spaces(),
        Shape::Network(_) => Spaces::Vector(log.vector_spaces()?),
        Shape::Usual if log.is_continuous() => Spaces::Vector(log.vector_spaces()?),
        _ => Spaces::Table(log.table(None)),
    };
    let (spec, episodes, settings) = (log.spec(spaces.clone()), log.episodes(&spaces)?, options.settings(shape, &spaces)?);
    drop(log);
    let problem = options.goal.problem(spec, settings, (Origin::Log, &options.log), &context)?;
    if !options.resume {
        refuse_idle(&options, &problem)?;
    }
    let (folder, recorded) = (Folder::open(&options)?, Recorded::new(&options, &problem)?);
    if folder.has_checkpoint() {
        refuse!("{} holds a run in an environment; choose another --out", folder.path.display());
    }
    let found = offline::improve(&problem, &episodes, options.method.caution.0, &|| context.check())?;

    folder.write("run.toml", &recorded.text)?;
    let clock = Clock { steps: episodes.step_count() as u64, episodes: episodes.lengths.len() as u64, updates: 1 };
    let seconds = started.elapsed().as_secs_f64();
    let record = &journal::line(clock, Seconds { of_run: seconds, of_update: seconds }, &found.diagnostics);
    Journal::open(&folder.path, 0)?.record(record)?;
    context.notify(&Update { clock, diagnostics: &found.diagnostics, record, spent: Some(1.0), status: "" });
    let interval = |(estimate, error): (f64, f64)| json!({ "estimate": estimate, "std_error": error, "lower": estimate - 1.96 * error, "upper": estimate + 1.96 * error });
    let readable = |(estimate, error): (f64, f64)| {
        format!(
            "{}, likely between {} and {}",
            number(estimate),
            number(estimate - 1.96 * error),
            number(estimate + 1.96 * error)
        )
    };
    let mut result = json!({
        "steps": clock.steps, "episodes": clock.episodes, "updates": 1, "seconds": started.elapsed().as_secs_f64(),
        "stopped": if found.moved { "improved" } else { "no-evidence" }, "resumed_from_steps": 0, "suboptimality_bound": null,
        "utility": interval(found.utility), "behaviour_utility": found.behaviour,
        "improvement": interval(if found.moved { found.gain } else { (0.0, 0.0) }),
    });
    let verdict = if found.moved { "an improved policy" } else { "the logged behaviour, since the log shows no sure gain" };
    let mut rows = vec![
        ["log".into(), format!("{} episodes, {} steps", clock.episodes, clock.steps)],
        ["logged behaviour".into(), number(found.behaviour)],
        ["held-out gain".into(), readable(found.gain)],
        ["written".into(), verdict.into()],
        ["its utility".into(), readable(found.utility)],
    ];
    rows.extend(folder.conclude(
        &stored(&problem, found.policy),
        &Picture::new(&problem, &found.occupancy, &Trail::of(&problem, &episodes)),
        &mut result,
    )?);
    if let Some(breach) = found.breach {
        fail!("{breach}");
    }
    Ok(Outcome { json: result, text: table(&rows) })
}
