//! `fitgrad train --data`, without an environment.

use super::estimate::joint_table;
use super::idle::refuse_idle;
use super::recorded::Recorded;
use crate::context::{Context, Outcome, Update};
use crate::goal::Origin;
use crate::options::train::{Estimator, Shape, Train};
use crate::run::{
    folder::Folder,
    journal::{self, Journal, Seconds},
    picture::{Picture, Trail},
    results::with_interval,
};
use crate::setup::stored;
use crate::terminal::{number, table};
use fitgrad_common::{Result, fail, policy::Policy, refuse, spaces::Spaces};
use fitgrad_files::log::{Fingerprint, Reading};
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
    let (signals, schema) = (&options.goal.signal_names(), shape.schema());
    let mut log = options.log.open(Reading { signals, schema, ..Reading::default() }, &mut context)?;
    let spaces = match &shape {
        Shape::Start(start) => match &start.policy {
            Policy::Tabular(policy) => joint_table(&log, &[policy])?,
            network => network.spaces(),
        },
        Shape::Table => Spaces::Table(log.table(&[])),
        _ => log.understand(shape.is_network())?,
    };
    let columns = log.understanding();
    columns.iter().for_each(|line| tracing::info!("{line}"));
    let mut episodes = log.episodes(&spaces)?;
    let (fingerprint, count) = (Fingerprint::new(&spaces, &episodes), log.episode_count());
    let continues = log.cut_into_blocks(&spaces);
    if !continues.is_empty() {
        drop(episodes);
        episodes = log.episodes(&spaces)?;
    }
    let (spec, settings, schema) = (log.spec(spaces.clone()), options.settings(shape, &spaces)?, log.schema.take());
    drop(log);
    let problem = options.goal.problem(spec, settings, (Origin::Log, &options.log), &context)?;
    if !options.resume {
        refuse_idle(&options, &problem)?;
    }
    let (folder, recorded) = (Folder::open(&options)?, Recorded::new(&options, &problem)?);
    if folder.has_checkpoint() {
        refuse!("{} holds a run in an environment; choose another --out", folder.path.display());
    }
    let found = offline::improve(&problem, &episodes, &continues, options.method.caution.0, &|| context.check())?;

    folder.write("run.toml", &recorded.text)?;
    let clock = Clock { steps: episodes.step_count() as u64, episodes: count as u64, updates: 1 };
    let seconds = started.elapsed().as_secs_f64();
    let record = &journal::line(clock, Seconds { of_run: seconds, of_update: seconds }, &found.diagnostics);
    Journal::open(&folder.path, 0)?.record(record)?;
    context.notify(&Update { clock, diagnostics: &found.diagnostics, record, spent: Some(1.0), status: "" });
    let mut result = json!({
        "steps": clock.steps, "episodes": clock.episodes, "updates": 1, "seconds": started.elapsed().as_secs_f64(),
        "stopped": if found.moved { "improved" } else { "no-evidence" }, "resumed_from_steps": 0, "suboptimality_bound": null,
        "utility": found.utility, "behaviour_utility": found.behaviour, "improvement": found.gain, "columns": columns,
    });
    let verdict =
        if found.moved { "an improved policy" } else { "a copy of the logged behaviour, since the log shows no sure gain" };
    let mut rows = vec![
        ["log".into(), format!("{} episodes, {} steps", clock.episodes, clock.steps)],
        ["logged behaviour".into(), number(found.behaviour)],
        ["written".into(), verdict.into()],
        ["its utility".into(), with_interval(&found.utility)],
        ["its held-out gain".into(), with_interval(&found.gain)],
    ];
    let mut written = stored(&problem, found.policy);
    (written.schema, written.trained_on) = (schema, found.moved.then_some(fingerprint));
    rows.extend(folder.conclude(
        &written,
        &Picture::new(&problem, &found.occupancy, &Trail::of(&problem, &episodes)),
        &mut result,
    )?);
    if let Some(breach) = found.breach {
        fail!("{breach}");
    }
    Ok(Outcome { json: result, text: table(&rows) })
}
