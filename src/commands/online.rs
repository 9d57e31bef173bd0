//! `fitgrad train --env` and `fitgrad learner`: the loop of collecting and learning.

use super::solve::totals;
use super::train::{Shape, Train};
use crate::context::{Context, Outcome};
use crate::run::{
    children::Children,
    folder::Folder,
    journal::{Journal, Seconds},
    network::Network,
    picture::Picture,
    settings::Recorded,
    truth::Truth,
};
use crate::terminal::{Progress, number, table};
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::{Result, log::Reading};
use fitgrad_learner::cluster::{fleet::Fleet, metrics};
use fitgrad_learner::problem::Problem;
use fitgrad_learner::progress::Stop;
use fitgrad_learner::stored::{Checkpoint, Store};
use fitgrad_learner::training::Training;
use serde_json::json;
use std::time::{Duration, Instant};

/// A run under way.
struct Run {
    problem: Problem,
    training: Training,
    folder: Folder,
    store: Store,
    recorded: Recorded,
    truth: Option<Truth>,
    started: Instant,
    /// The steps and seconds of the checkpoint that it resumed from.
    resumed: (u64, f64),
    /// The last round, for the picture of where a network goes.
    last: Option<Episodes>,
}

pub(super) fn run(mut options: Train, shape: Shape, mut context: Context) -> Result<Outcome> {
    let started = Instant::now();
    Folder::check_free(&options)?;
    let recipe = options.env.recipe(options.goal.signal_names(), shape.is_network(), &context)?;
    let spec = Rollouts::new(&recipe, 0, context.host)?.spec().clone();
    let settings = options.settings(shape, &spec.spaces)?;
    let problem = options.goal.problem(spec.clone(), settings, &options.log, &context)?;
    let (mut training, recorded) = (Training::new(&problem)?, Recorded::new(&options, &problem)?);
    let logged = options.log.data.is_some().then(|| logged_episodes(&options, &problem, &mut context)).transpose()?;
    let (truth, network) = (Truth::new(&recipe, &problem)?, Network::bind(&options.running)?);

    // Everything that can be refused has been, so only now is the folder touched.
    let (folder, mut resumed) = (Folder::open(&options)?, (0, 0.0));
    let (store, checkpoint) = Store::open(&folder.path)?;
    if let Some(checkpoint) = checkpoint {
        recorded.require_same(&checkpoint.settings)?;
        let seconds = checkpoint.seconds;
        training = checkpoint.restore(&problem)?;
        resumed = (training.clock().steps, seconds);
        tracing::info!("resuming from {} steps", resumed.0);
    } else if let Some(logged) = logged {
        training.head_start(&problem, &logged)?;
    }
    folder.write("run.toml", &recorded.text)?;
    let (mut fleet, door) = network.open(&options.running, &folder, problem.settings.seed, (recipe, spec))?;
    let mut run = Run { problem, training, folder, store, recorded, truth, started, resumed, last: None };
    let actors = options.running.actors.filter(|_| run.training.stop(&run.problem).is_none());
    let mut children = Children::spawn(actors.map_or(0, |count| count.0 as u32), &door.path, &context)?;

    let stopped = run.train(&mut fleet, &mut children, options.running.checkpoint_every.0, &context);
    // Whatever ended the run, what it learned is kept.
    let saved = run.save();
    let outcome = run.conclude(*stopped.as_ref().unwrap_or(&Stop::Interrupted));
    // After an interruption or a failure, actors elsewhere wait for the resume.
    if stopped.as_ref().is_ok_and(|stop| *stop != Stop::Interrupted) {
        door.close()?;
        children.dismiss();
        fleet.finish(|| options.running.linger && !(context.interrupted)());
    }
    if stopped? != Stop::Interrupted {
        run.training.check_limits()?;
    }
    saved.and(outcome)
}

fn logged_episodes(options: &Train, problem: &Problem, context: &mut Context) -> Result<Episodes> {
    let (signals, needed): (Vec<String>, _) =
        (problem.spec.signals[1..].iter().map(|signal| signal.name.clone()).collect(), options.goal.signal_names());
    let optional: Vec<String> =
        signals.iter().filter(|name| !needed.iter().any(|needed| needed.eq_ignore_ascii_case(name))).cloned().collect();
    options
        .log
        .open(Reading { signals: &signals, optional: &optional, ..Reading::default() }, context)?
        .episodes(&problem.spec.spaces)
}

impl Run {
    fn seconds(&self) -> f64 {
        self.resumed.1 + self.started.elapsed().as_secs_f64()
    }

    fn save(&mut self) -> Result<()> {
        if self.training.clock().updates == 0 {
            return Ok(());
        }
        let seconds = self.seconds();
        let checkpoint = Checkpoint::new(&mut self.training, &self.problem, &self.recorded.fingerprint, seconds)?;
        self.store.save(checkpoint, &self.training)
    }

    fn train(&mut self, fleet: &mut Fleet, children: &mut Children, checkpoint_every: f64, context: &Context) -> Result<Stop> {
        let (budget, mut journal) =
            (self.problem.settings.budget, Journal::open(&self.folder.path, self.training.clock().updates)?);
        let (progress, mut saved) = (Progress::new(budget.spent(0, 0).is_some(), 0.0), Instant::now());
        if self.resumed.0 > 0 {
            self.publish(None);
        }
        loop {
            if let Some(stop) = self.training.stop(&self.problem) {
                return Ok(stop);
            }
            let go_on = || children.supervise().map(|()| !(context.interrupted)());
            let Some(episodes) = fleet.collect(self.training.round(&self.problem), go_on)? else { return Ok(Stop::Interrupted) };
            children.note_progress();
            let updating = Instant::now();
            self.training.learn(&self.problem, &episodes)?;
            let took = updating.elapsed();
            self.last = Some(episodes).filter(|_| !self.problem.is_tabular());

            let (exact, clock, found) = (self.publish(Some(took)), self.training.clock(), self.training.diagnostics());
            journal.record(clock, Seconds { of_run: self.seconds(), of_update: took.as_secs_f64() }, found, exact)?;
            progress.show(budget.spent(clock.steps, clock.episodes).unwrap_or(0.0), || {
                let gap = match (found.suboptimality_bound, found.suboptimality_estimate) {
                    (Some(bound), _) => format!("≤ {}", number(bound)),
                    (_, estimate) => estimate.map_or("unknown".into(), |estimate| format!("≈ {}", number(estimate))),
                };
                format!(
                    "{} steps  utility {}  gradient variance {}  suboptimality {gap}",
                    clock.steps,
                    number(found.utility),
                    number(found.gradient_variance)
                )
            });
            if saved.elapsed().as_secs_f64() >= checkpoint_every {
                journal.sync()?;
                self.save()?;
                saved = Instant::now();
            }
            if (context.interrupted)() {
                return Ok(self.training.stop(&self.problem).unwrap_or(Stop::Interrupted));
            }
        }
    }

    /// Sets the metrics, and returns the exact utility and suboptimality where the model is known.
    fn publish(&self, took: Option<Duration>) -> Option<(f64, Option<f64>)> {
        let exact = self.truth.as_ref().and_then(|truth| truth.judge(&self.problem, self.training.policy(&self.problem)));
        let exact = exact.map(|exact| (exact.utility, exact.suboptimality));
        metrics::record(self.training.clock(), self.training.diagnostics(), exact.and_then(|exact| exact.1), took);
        exact
    }

    /// Writes the policy and the report.
    fn conclude(&self, stop: Stop) -> Result<Outcome> {
        let (clock, found, policy) = (self.training.clock(), self.training.diagnostics(), self.training.policy(&self.problem));
        let utility = if clock.updates > 0 { found.utility } else { f64::NAN };
        let mut result = json!({
            "steps": clock.steps, "episodes": clock.episodes, "updates": clock.updates, "seconds": self.seconds(), "stopped": stop,
            "resumed_from_steps": self.resumed.0, "utility": { "estimate": utility, "std_error": found.std_error },
            "suboptimality_bound": found.suboptimality_bound, "suboptimality_estimate": found.suboptimality_estimate,
        });
        let reason = result["stopped"].as_str().unwrap_or_default();
        let mut rows = vec![
            [
                "stopped".into(),
                format!(
                    "{reason}, after {} steps, {} episodes, {} updates and {:.2} s",
                    clock.steps,
                    clock.episodes,
                    clock.updates,
                    self.seconds()
                ),
            ],
            ["estimated utility".into(), format!("{} ± {}", number(utility), number(found.std_error))],
        ];
        rows.extend(found.suboptimality_bound.map(|bound| ["suboptimality bound".into(), number(bound)]));
        rows.extend(found.suboptimality_estimate.map(|estimate| ["suboptimality estimate".into(), number(estimate)]));
        if let Some(exact) = self.truth.as_ref().and_then(|truth| truth.judge(&self.problem, policy.clone())) {
            let (totals, listed) = totals(&self.problem, &exact.occupancy);
            result["exact"] = json!({ "utility": exact.utility, "optimum": exact.optimum, "suboptimality": exact.suboptimality, "totals": totals });
            let optimum = exact.optimum.map_or(String::new(), |optimum| format!(" of an optimum of {}", number(optimum)));
            rows.extend([["exact utility".into(), number(exact.utility) + &optimum], ["exact totals".into(), listed]]);
        }
        rows.extend(self.folder.conclude(
            &policy,
            &Picture::new(&self.problem, self.training.occupancy(), self.last.as_ref()),
            &mut result,
        )?);
        Ok(Outcome { json: result, text: table(&rows) })
    }
}
