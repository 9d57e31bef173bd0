//! `fitgrad train --env` and `fitgrad learner`: the loop of collecting and learning.

use super::conclusion::conclude;
use super::idle::refuse_idle;
use super::recorded::Recorded;
use crate::context::{Context, Outcome, Update};
use crate::goal::Origin;
use crate::options::train::{Shape, Train};
use crate::run::{
    children::Children,
    folder::Folder,
    journal::{self, Journal, Seconds},
    network::{JoinFile, Network},
    picture::Trail,
    truth::{Exact, TrueModel},
};
use crate::setup::stored;
use crate::terminal::{Progress, brief, printable};
use fitgrad_actor::rollout::{Cadence, Rollouts};
use fitgrad_actor::worker::Worker;
use fitgrad_cluster::fleet::{Fleet, GoOn};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Error, Result};
use fitgrad_files::{Stored, log::Reading};
use fitgrad_learner::problem::{Problem, Settings};
use fitgrad_learner::progress::{Collected, Stop};
use fitgrad_learner::stored::{Checkpoint, Store};
use fitgrad_learner::training::{Demand, Experience, Training};
use fitgrad_learner::utility::Utility;
use std::time::{Duration, Instant};

/// A run under way.
pub(super) struct Run {
    pub problem: Problem,
    pub training: Training,
    pub folder: Folder,
    store: Store,
    recorded: Recorded,
    truth: Option<TrueModel>,
    started: Instant,
    /// The steps and seconds of the checkpoint that it resumed from.
    pub resumed: (u64, f64),
    /// Where the fresh episodes have gone, or else the newest steps.
    pub trail: Trail,
    /// What a resume has had to drop from the replay.
    pub damage: Vec<String>,
}

pub(super) fn run(mut options: Train, shape: Shape, mut context: Context) -> Result<Outcome> {
    let started = Instant::now();
    Folder::check_free(&options)?;
    // A run that has begun keeps the signals that it has.
    if !options.is_resumed() {
        options.tracking.add_success();
    }
    let mut wanted = options.goal.wanted();
    let tracked = options.tracking.ask(&mut wanted);
    let mut recipe = options.env.recipe(Hosted { as_vectors: wanted.as_vectors || shape.is_network(), ..wanted }, &context)?;
    // It is closed again before any actor opens its own.
    let open = |recipe: &Recipe| Rollouts::new(recipe, 0, &*context.host).map(|rollouts| rollouts.spec().clone());
    let mut spec = open(&recipe)?;
    if let Recipe::Hosted(hosted) = &mut recipe
        && matches!(shape, Shape::Usual)
        && options.is_table_too_large(&spec)
    {
        tracing::info!(
            "the budget is too small to fill a table of these states, so a network is learned; --policy tabular insists"
        );
        hosted.as_vectors = true;
        spec = open(&recipe)?;
    }
    let is_hosted = matches!(recipe, Recipe::Hosted(_));
    options.tracking.check(&spec)?;
    let settings = Settings { tracked, ..options.settings(shape, &spec.spaces)? };
    let problem = options.goal.problem(spec, settings, (Origin::Environment, &options.log), &context)?;
    if !options.is_resumed() {
        refuse_idle(&options, &problem)?;
    }
    Training::check(&problem)?;
    let recorded = Recorded::new(&options, &problem)?;
    let logged = options.log.data.is_some().then(|| logged_episodes(&options, &problem, &mut context)).transpose()?;
    let (truth, network) = (TrueModel::new(&recipe, &problem)?, Network::bind(&options.running)?);

    // Everything that can be refused has been, so only now is the folder touched.
    let folder = Folder::open(&options)?;
    let reopened = JoinFile::reopen(&options.running, &folder);
    let begin = || {
        let (store, checkpoint) = Store::open(&folder.path)?;
        let Some(checkpoint) = checkpoint else {
            let training = context.interruptibly(|| {
                let mut training = Training::new(&problem)?;
                training.measure_start(&problem);
                logged.map_or(Ok(()), |logged| training.head_start(&problem, &logged)).map(|()| training)
            })?;
            return Ok((store, training, (0, 0.0)));
        };
        recorded.require_same(&checkpoint.settings)?;
        let seconds = checkpoint.seconds;
        let training = checkpoint.restore(&problem)?;
        let steps = training.clock().steps;
        tracing::info!("resuming from {steps} steps");
        Ok((store, training, (steps, seconds)))
    };
    let (store, training, resumed) = begin().inspect_err(|_: &Error| _ = reopened.map(JoinFile::close))?;
    folder.write("run.toml", &recorded.text)?;
    let (mut fleet, join_file) = network.open(&options.running, &folder, recipe, &problem, &training)?;
    let damage = store.damage().to_vec();
    let mut run = Run { problem, training, folder, store, recorded, truth, started, resumed, trail: Trail::default(), damage };
    let actors = options.running.actors.filter(|_| run.training.stop(&run.problem).is_none());
    if actors.is_some() && context.steps_here {
        let mut worker = Worker::new(context.host.clone(), Cadence::default());
        fleet.house(Box::new(move |command, send| worker.obey(command, send)))?;
    }
    let names =
        (0..actors.filter(|_| !context.steps_here).map_or(0, |count| count.0)).map(|number| format!("local-{number}")).collect();
    let mut children = Children::spawn(names, &join_file.path, &["--quiet"], is_hosted, &context)?;

    let stopped = match run.train(&mut fleet, &mut children, options.running.checkpoint_every.0, &mut context) {
        Err(Error::Interrupted) => Ok(Stop::Interrupted),
        stopped => stopped,
    };
    // Whatever ended the run, what it learned is kept.
    let saved = run.save();
    let outcome = conclude(&run, &stopped);
    // After an interruption or a failure, actors elsewhere wait for the resume.
    if stopped.as_ref().is_ok_and(|stop| *stop != Stop::Interrupted) {
        join_file.close()?;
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
    pub(super) fn seconds(&self) -> f64 {
        self.resumed.1 + self.started.elapsed().as_secs_f64()
    }

    fn save(&mut self) -> Result<()> {
        if self.training.clock().updates == 0 {
            return Ok(());
        }
        let seconds = self.seconds();
        let checkpoint = Checkpoint::new(&mut self.training, &self.problem, &self.recorded.fingerprint, seconds)?;
        self.store.save(checkpoint, &self.training)?;
        self.folder.write_policy(&self.policy()).map(drop)
    }

    /// The policy to write now.
    pub(super) fn policy(&self) -> Stored {
        let mut policy = stored(&self.problem, self.training.policy(&self.problem));
        policy.must_be_sampled = self.training.must_be_sampled(&self.problem);
        policy
    }

    /// Collects what the next update needs, and makes it. Returns the time that it took.
    fn update(&mut self, fleet: &mut Fleet, go_on: GoOn) -> Result<Duration> {
        let Self { problem, training, trail, .. } = self;
        let updates = training.clock().updates;
        let starts_trail = training.assessed_since().is_none_or(|since| since == updates);
        let collected: Collected;
        let experience = match training.demand(problem) {
            Demand::Window(stream) => {
                let window = fleet.window(stream, updates, go_on)?;
                *trail = Trail::of_window(problem, &window);
                Experience::Window(window)
            }
            Demand::Round(round) => {
                collected = fleet.round(round, go_on)?;
                let Collected { episodes, failed } = &collected;
                if starts_trail {
                    *trail = Trail::default();
                }
                trail.add(problem, episodes);
                Experience::Round(episodes, failed)
            }
        };
        let began = Instant::now();
        fleet.during(go_on, || training.learn(problem, experience)).map(|()| began.elapsed())
    }

    fn train(
        &mut self,
        fleet: &mut Fleet,
        children: &mut Children,
        checkpoint_every: f64,
        context: &mut Context,
    ) -> Result<Stop> {
        let (budget, mut journal) =
            (self.problem.settings.budget, Journal::open(&self.folder.path, self.training.clock().updates)?);
        let (progress, mut saved) = ((!context.shows_progress).then(|| Progress::new(budget.is_set(), 0.0)), Instant::now());
        if self.resumed.0 > 0 {
            self.publish(fleet, None);
        }
        loop {
            if let Some(stop) = self.training.stop(&self.problem) {
                return Ok(stop);
            }
            let updates = self.training.clock().updates;
            let took = self.update(fleet, &mut || children.supervise().map(|_| !(context.interrupted)()))?;
            // A round that only measures, as the start's do, is no update.
            if self.training.clock().updates == updates {
                continue;
            }
            let (exact, clock) = (self.publish(fleet, Some(took)), self.training.clock());
            let seconds = Seconds { of_run: self.seconds(), of_update: took.as_secs_f64() };
            let record = &journal::line_of(&self.problem, &self.training, seconds, exact.as_ref());
            if journal::is_kept(clock.updates) || self.training.stop(&self.problem).is_some() {
                journal.record(record)?;
            }
            let spent = budget.spent(clock.steps, clock.episodes);
            progress.iter().for_each(|progress| progress.show(spent.unwrap_or(0.0), || self.status(fleet)));
            let is_asked_to_stop = !context.observers.is_empty()
                && context.notify(&Update {
                    clock,
                    diagnostics: self.training.diagnostics(),
                    record,
                    spent,
                    status: &self.status(fleet),
                });
            if saved.elapsed().as_secs_f64() >= checkpoint_every {
                journal.sync()?;
                self.save()?;
                saved = Instant::now();
            }
            self.problem.goal.check()?;
            if is_asked_to_stop || (context.interrupted)() {
                return Ok(self.training.stop(&self.problem).unwrap_or(Stop::Interrupted));
            }
        }
    }

    /// What matters most of the last update, first. The bar shows as many of these as fit.
    fn status(&self, fleet: &Fleet) -> String {
        let (found, newest) = (self.training.diagnostics(), self.training.newest());
        let mut parts = vec![
            format!("{} steps", brief(self.training.clock().steps as f64)),
            format!("return {}", brief(newest.of(0).mean())),
            format!("length {}", brief(newest.length.mean())),
        ];
        let (layout, signals) = (&self.problem.cells.layout, &self.problem.spec.signals);
        let is_limited = |signal: usize| self.problem.goal.limits.iter().any(|limit| limit.place == layout.signal(signal));
        let mut others: Vec<usize> = self.training.seen().reported(&self.problem).skip(1).map(|(position, _)| position).collect();
        others.sort_by_key(|&signal| !is_limited(signal));
        let total = |signal: usize| format!("{} {}", printable(&signals[signal].name), brief(newest.of(signal).mean()));
        parts.extend(others.into_iter().map(total));
        parts.extend((!self.problem.aims_at_return()).then(|| format!("utility {}", brief(found.utility))));
        parts.extend(found.suboptimality_bound.map(|bound| format!("suboptimality ≤ {}", brief(bound))));
        parts.push(fleet.waiting.to_string());
        parts.push(format!("gradient variance {}", brief(found.gradient_variance)));
        parts.retain(|part| !part.ends_with(" NaN"));
        parts.join("  ")
    }

    /// The exact values of the policy, where the model is known.
    pub(super) fn exact(&self) -> Option<Exact> {
        self.truth.as_ref().and_then(|truth| truth.judge(&self.problem, self.training.policy(&self.problem)))
    }

    /// Sets the metrics, and returns the exact values.
    fn publish(&self, fleet: &Fleet, took: Option<Duration>) -> Option<Exact> {
        let exact = self.exact();
        fleet.metrics.record(&self.problem, &self.training, exact.as_ref().and_then(|exact| exact.suboptimality), took);
        exact
    }
}
