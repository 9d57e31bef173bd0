//! Hands out the ledger's episodes as orders, and takes each exactly once. It knows no sockets, and is handed the time.

mod choosing;

use crate::assembly::Count;
use crate::ledger::{Ledger, key};
use crate::placement::{Home, Homes};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::{Segment, Widths};
use fitgrad_common::work::{Order, Placement, episode_stream};
use fitgrad_common::{Error, Result, fail};
use fitgrad_learner::stream::{Delivery, Loss};
use fitgrad_proto::messages::{Answer, Report};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// An order is given to a second actor once its first has been silent for this long, and for four times the longest silence so far.
const PATIENCE: Duration = Duration::from_secs(1);
/// A simulator is taken to hang after this long, and ten times that silence. Each further try at the episode has three times as long.
const HANG: Duration = Duration::from_secs(10);
/// The same before any simulator has given a step, and for making one once another has been made.
const FIRST_HANG: Duration = Duration::from_secs(120);
/// The same for making the first.
const SETUP_HANG: Duration = Duration::from_secs(900);
/// An episode is replaced once it has failed this often.
const TRIES: usize = 3;
/// The run ends once that has happened to this many episodes and to this share of all, or to [`TRIES`] and to all.
const MOST_FAILED: (u64, f64) = (10, 0.1);
/// It also ends once an order has seen this many of its actors disappear, with no episode arriving from anywhere meanwhile.
const MOST_LOSSES: u32 = 25;
/// An actor rests after its second failure in a row, and twice as long after each further one.
const REST: Duration = Duration::from_millis(50);

/// An order in an actor's hands. The learner may no longer need it.
struct Holding {
    order: Order,
    since: Duration,
    heard: Duration,
    /// The actor's simulator that runs it.
    simulator: u32,
    /// How much of it has come in segments.
    count: Count,
    /// Whether the order has been offered to others, and whether the actor has been told to restart.
    is_doubted: bool,
    is_recalled: bool,
}

#[derive(Default)]
struct Actor {
    name: String,
    holds: Option<Holding>,
    /// Its recent seconds for a step.
    pace: Option<f64>,
    /// The simulators that its orders have named.
    simulators: u32,
    /// Whether it has made the last of those, and whether it has ever carried out an order.
    is_ready: bool,
    is_proven: bool,
    /// Its failures in a row.
    failures: u32,
    rests_until: Duration,
}

/// What has happened, for the log and the metrics.
#[derive(Debug, PartialEq)]
pub enum Notice {
    /// An order has gone to a further actor.
    Reissued,
    /// A try has failed.
    Failed(String),
    /// An actor cannot make the environment.
    Refused(String),
    /// An episode has failed on every try.
    Replaced(String),
    /// An episode could not be rebuilt, for the first time in the run.
    Diverged(String),
}

/// What the dispatcher needs to know of its run.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// The run's seed.
    pub seed: u64,
    /// Those of its vectors.
    pub widths: Widths,
    /// The silence after which a simulator is taken to hang, if the user has said.
    pub step_timeout: Option<Duration>,
    /// How many actors are expected to join.
    pub actors: usize,
    /// The episodes that have arrived so far,
    pub arrived: u64,
    /// and those that have failed on every try.
    pub failed: u64,
}

/// The actors, and what each holds.
#[derive(Default)]
pub struct Dispatcher {
    /// What is wanted.
    pub ledger: Ledger,
    /// What has happened since these were last taken.
    pub notices: Vec<Notice>,
    terms: Terms,
    actors: BTreeMap<u64, Actor>,
    idle: VecDeque<u64>,
    /// The order that each actor which has disappeared was holding, by its name, in case the next of that name tells of a crash.
    departed: BTreeMap<String, (Order, bool)>,
    /// The recent seconds for a step over all actors.
    pace: Option<f64>,
    /// The longest that a simulator has been silent, and then gone on.
    silence: Option<Duration>,
    /// The longest that one has taken to be made.
    setup: Option<Duration>,
    losses: u32,
    homes: Homes,
    /// The most actors that there have been at once, and when that was first seen.
    most_actors: (usize, Duration),
    /// Whether the same seed and actions have led a simulator elsewhere, so that moving an episode would break it off.
    has_diverged: bool,
}

/// An order for one actor.
pub struct Assignment {
    /// The actor's id.
    pub actor: u64,
    /// The episodes.
    pub order: Order,
    /// Where the actor is to run them.
    pub placement: Placement,
    /// The policy.
    pub policy: Arc<Policy>,
}

impl Dispatcher {
    /// One with no actors and no jobs.
    pub fn new(terms: Terms) -> Self {
        Self { terms, ..Self::default() }
    }

    /// Adds an actor. The last of its `name` may have ended in a `crash`.
    pub fn join(&mut self, id: u64, name: String, crash: Option<String>) -> Result<()> {
        let before = self.departed.remove(&name);
        self.actors.insert(id, Actor { name, is_proven: before.is_some_and(|(_, is_proven)| is_proven), ..Actor::default() });
        self.idle.push_back(id);
        match before.zip(crash) {
            Some(((order, _), cause)) => self.blame(id, order, format!("the simulator crashed ({cause})")),
            None => Ok(()),
        }
    }

    /// Removes an actor. Its order falls due at once.
    pub fn leave(&mut self, id: u64) -> Result<()> {
        self.idle.retain(|&other| other != id);
        self.homes.evict(id);
        let Some(Actor { name, holds: Some(Holding { order, .. }), is_proven, .. }) = self.actors.remove(&id) else {
            return Ok(());
        };
        let Some(part) = self.ledger.open(order) else { return Ok(()) };
        part.assemblies.remove(&id);
        let issues = part.tries.issues;
        self.ledger.set_due(key(order), true);
        self.departed.retain(|_, (order, _)| self.ledger.is_open(*order));
        self.departed.insert(name, (order, is_proven));
        self.losses += 1;
        if self.losses >= MOST_LOSSES.max(2 * self.actors.len() as u32) && issues >= MOST_LOSSES {
            fail!("{issues} actors in turn were lost on {}; does the simulator run out of memory there?", self.describe(order));
        }
        Ok(())
    }

    /// Removes an actor that cannot make the environment. Its order falls due, and nothing is held against that.
    fn refuse(&mut self, id: u64, cause: Error) {
        self.idle.retain(|&other| other != id);
        self.homes.evict(id);
        let Some(actor) = self.actors.remove(&id) else { return };
        if let Some((order, part)) = actor.holds.and_then(|holding| Some((holding.order, self.ledger.open(holding.order)?))) {
            part.assemblies.remove(&id);
            part.tries.issues -= 1;
            self.ledger.set_due(key(order), true);
        }
        self.notices.push(Notice::Refused(format!("actor {} is refused: {cause}", actor.name)));
    }

    /// How many actors there are, and how many of them have no order.
    pub fn headcount(&self) -> (usize, usize) {
        (self.actors.len(), self.idle.len())
    }

    /// The name of each actor that holds an order, and when it was last heard.
    pub fn holders(&self) -> impl Iterator<Item = (&str, Duration)> {
        self.actors.values().filter_map(|actor| Some((actor.name.as_str(), actor.holds.as_ref()?.heard)))
    }

    /// Offers the orders of silent actors to others, and returns the actors whose simulators seem to hang.
    ///
    /// The first holder keeps its order, and whoever answers first wins: a simulator that is merely slow loses nothing.
    pub fn tick(&mut self, now: Duration) -> Vec<u64> {
        let mut hung = Vec::new();
        for (&id, actor) in &mut self.actors {
            let Some(holding) = &mut actor.holds else { continue };
            let silent = now.saturating_sub(holding.heard);
            let tries = self.ledger.open(holding.order).map(|part| (part.tries.issues, part.tries.hangs));
            if let Some((issues, _)) = tries.filter(|_| !holding.is_doubted)
                && silent >= PATIENCE.max(4 * self.silence.unwrap_or_default()) * (1 << issues.saturating_sub(1).min(3))
            {
                holding.is_doubted = true;
                self.ledger.set_due(key(holding.order), true);
            }
            let limit = match (self.terms.step_timeout, self.silence) {
                (given, _) if !actor.is_ready => {
                    self.setup.map_or(SETUP_HANG, |setup| FIRST_HANG.max(10 * setup)).max(given.unwrap_or_default())
                }
                (Some(given), _) => given + PATIENCE / 2,
                (None, None) => FIRST_HANG,
                (None, Some(silence)) => HANG.max(10 * silence) * 3u32.pow(tries.map_or(0, |(_, hangs)| hangs.min(2))),
            };
            if silent >= limit && !std::mem::replace(&mut holding.is_recalled, true) {
                hung.push(id);
            }
        }
        hung
    }

    /// Takes an actor's `report`. Fails once too many episodes have.
    pub fn deliver(&mut self, id: u64, report: Report, now: Duration) -> Result<()> {
        if let Answer::Unfit(cause) = report.answer {
            self.refuse(id, cause);
            return Ok(());
        }
        let Some(actor) = self.actors.get_mut(&id) else { return Ok(()) };
        let Some(holding) = actor.holds.as_mut().filter(|holding| holding.order.first == report.first) else { return Ok(()) };
        let (order, silent) = (holding.order, now.saturating_sub(holding.heard));
        holding.heard = now;
        if matches!(report.answer, Answer::Episodes(_) | Answer::Segments(_)) {
            let longest = if std::mem::replace(&mut actor.is_ready, true) { &mut self.silence } else { &mut self.setup };
            *longest = Some(silent).max(*longest);
        }
        let is_as_ordered = |episodes: &Episodes| {
            episodes.lengths.len() == order.count as usize && episodes.lengths.iter().all(|&length| length <= order.cut)
        };
        let simulator = holding.simulator;
        let cause = match report.answer {
            Answer::Episodes(episodes) if order.steps.is_none() && is_as_ordered(&episodes) => {
                self.take_episodes(id, order, episodes, now);
                return Ok(());
            }
            Answer::Episodes(_) => Error::Failure("the batch is not what was ordered".into()),
            Answer::Segments(segments) => {
                holding.count.add(&segments);
                let Some(part) = self.ledger.open(order) else {
                    if holding.count.completes(order) {
                        self.release(id, None, now);
                    }
                    return Ok(());
                };
                match part.assemblies.entry(id).or_default().add(order, segments, self.terms.widths) {
                    Ok(None) => return Ok(()),
                    Ok(Some(segments)) if order.steps.is_some() => {
                        self.release(id, Some(segments.iter().map(|segment| segment.steps.len()).sum()), now);
                        self.take_segments(order, segments, Home { actor: id, simulator });
                        return Ok(());
                    }
                    Ok(Some(segments)) => {
                        self.take_episodes(
                            id,
                            order,
                            Episodes::of_each(segments.into_iter().map(|own| own.steps).collect()),
                            now,
                        );
                        return Ok(());
                    }
                    Err(cause) => {
                        part.assemblies.remove(&id);
                        cause
                    }
                }
            }
            Answer::Diverged if order.taken > 0 => {
                self.release(id, None, now);
                self.take_divergence(order);
                return Ok(());
            }
            Answer::Diverged => Error::Failure("the order had no history to diverge from".into()),
            Answer::Failure(cause) | Answer::Unfit(cause) => {
                // It makes its simulator anew before its next step.
                actor.is_ready = false;
                cause
            }
            Answer::Hung => {
                self.ledger.open(order).into_iter().for_each(|part| part.tries.hangs += 1);
                // Its process is about to end, so it gets no other order.
                actor.holds = None;
                actor.rests_until = Duration::MAX;
                self.homes.evict(id);
                return self.blame(id, order, format!("the simulator gave no step for {} s, and is restarted", silent.as_secs()));
            }
        };
        actor.holds = None;
        actor.failures += 1;
        actor.rests_until = now + REST * (1 << (actor.failures - 1).min(10)) - REST;
        self.idle.push_back(id);
        if self.ledger.is_open(order) && self.homes.of(order.first).is_some_and(|home| home.actor == id) {
            self.homes.remove(order.first);
        }
        self.blame(id, order, cause.to_string())
    }

    /// Takes the whole `episodes` of `order` from an actor, unless they have come already.
    fn take_episodes(&mut self, id: u64, order: Order, episodes: Episodes, now: Duration) {
        self.release(id, Some(episodes.step_count()), now);
        self.terms.arrived += if self.ledger.is_open(order) { order.count.into() } else { 0 };
        self.ledger.fill(order, episodes);
    }

    /// Takes the `segments` of a lane's open `order`. If their last episode goes on, it is paused at `home`.
    fn take_segments(&mut self, order: Order, segments: Vec<Segment>, home: Home) {
        self.homes.remove(order.first);
        if let Some(paused) = segments.last().filter(|segment| !segment.is_last) {
            self.homes.insert(order.first + u64::from(paused.place), home);
        }
        self.terms.arrived += segments.len() as u64 - u64::from(order.taken > 0);
        self.ledger.deliver(order, Delivery::Segments(segments));
    }

    /// After the history of `order` has diverged, its episode goes on where it is paused, or else ends.
    fn take_divergence(&mut self, order: Order) {
        if !std::mem::replace(&mut self.has_diverged, true) {
            let what = self.describe(Order { count: 1, ..order });
            self.notices.push(Notice::Diverged(format!(
                "{what} took another course when its actions were repeated, so the simulator does not depend on its seed alone. \
                 An episode whose actor is lost will end where it was"
            )));
        }
        if !self.ledger.is_open(order) {
            return;
        }
        match self.homes.of(order.first).filter(|&home| self.is_awaited(home)) {
            Some(home) => {
                let is_under_way = self.actors[&home.actor].holds.as_ref().is_some_and(|holding| holding.order == order);
                self.ledger.set_due(order.first, !is_under_way);
            }
            None => {
                self.homes.remove(order.first);
                self.ledger.deliver(order, Delivery::Lost(Loss::Diverged));
            }
        }
    }

    /// Frees an actor that has carried out its order, in this many `steps` if they were kept.
    fn release(&mut self, id: u64, steps: Option<usize>, now: Duration) {
        let Some(actor) = self.actors.get_mut(&id) else { return };
        if let Some((holding, steps)) = actor.holds.take().zip(steps) {
            let pace = now.saturating_sub(holding.since).as_secs_f64().max(1e-6) / steps as f64;
            for recent in [&mut actor.pace, &mut self.pace] {
                *recent = Some(recent.map_or(pace, |old| pace.min(0.5 * (old + pace))));
            }
        }
        actor.is_proven = true;
        actor.failures = 0;
        self.losses = 0;
        // The actor that answered last is warm, so it gets the next order.
        self.idle.push_front(id);
    }

    fn describe(&self, order: Order) -> String {
        let seed = episode_stream(self.terms.seed, order.first).1;
        match order.count {
            1 => format!("the episode with seed {seed}"),
            count => format!("{count} episodes, the first with seed {seed}"),
        }
    }

    /// Counts a failure of `order` on this actor. Several episodes are tried again in halves, and one until it is replaced.
    fn blame(&mut self, id: u64, order: Order, cause: String) -> Result<()> {
        let (actor, what) = (&self.actors[&id], self.describe(order));
        let (name, brief) = (actor.name.clone(), cause.lines().last().unwrap_or_default());
        self.notices.push(Notice::Failed(format!("actor {name}, on {what}: {brief}")));
        let Some(part) = self.ledger.open(order) else { return Ok(()) };
        let ended = part.assemblies.remove(&id).unwrap_or_default().into_ended();
        if order.steps.is_some() && !ended.is_empty() {
            // The failure is then the first thing that the lane's next order meets.
            self.take_segments(order, ended, Home { actor: id, simulator: 0 });
            return Ok(());
        }
        if order.count > 1 {
            // Whoever else holds the order goes on with it, and so moves the episode past where it is paused.
            self.homes.remove(order.first);
            self.ledger.halve(order);
            return Ok(());
        }
        part.tries.failures.push((name.clone(), actor.is_proven));
        self.ledger.set_due(key(order), true);
        let part = self.ledger.due().find(|part| part.order == order).expect("it has just fallen due");
        let proven: BTreeSet<&String> =
            part.tries.failures.iter().filter(|(_, is_proven)| *is_proven).map(|(name, _)| name).collect();
        if part.tries.failures.len() < TRIES || proven.len() < TRIES && !self.have_all_failed(part) {
            return Ok(());
        }
        if order.steps.is_some() {
            self.homes.remove(order.first);
            self.terms.arrived = self.terms.arrived.saturating_sub(u64::from(order.taken > 0));
            self.ledger.deliver(order, Delivery::Lost(Loss::Failed));
        } else {
            self.ledger.replace(order);
        }
        self.terms.failed += 1;
        self.notices.push(Notice::Replaced(format!("{what} failed on every try, and another takes its place: {brief}")));
        let Terms { arrived, failed, .. } = self.terms;
        if arrived == 0 && failed >= TRIES as u64
            || failed >= MOST_FAILED.0 && failed as f64 > MOST_FAILED.1 * (arrived + failed) as f64
        {
            fail!("{failed} of {} episodes failed on every try. The last was {what}, on actor {name}: {cause}", arrived + failed);
        }
        Ok(())
    }
}
