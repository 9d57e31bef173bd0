//! Hands out a round's episodes as orders, and takes each episode exactly once. It knows no sockets, and is handed the time.

use fitgrad_common::episodes::Episodes;
use fitgrad_common::work::Order;
use fitgrad_common::{Error, Result};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// An order is sized to take about this long.
const ORDER_TIME: f64 = 0.05;
/// And to hold at most about this many steps, so that its columns stay in the cache.
const ORDER_STEPS: f64 = (1 << 18) as f64;
/// An order that would take less than this is not worth splitting among actors.
const SHORTEST_ORDER: f64 = 0.002;
/// An order is given to a second actor once it has taken this long, and several times what was expected.
const PATIENCE: Duration = Duration::from_secs(1);
/// An order that has failed this often ends the run.
const MOST_FAILURES: u32 = 3;
/// As does one that has seen this many of its actors disappear, with no episode arriving from anywhere meanwhile.
const MOST_LOSSES: u32 = 25;

#[derive(Default)]
struct Actor {
    /// The order that it holds, and since when. It may belong to an earlier round.
    holds: Option<(Order, Duration)>,
    /// Its recent seconds for a step.
    pace: Option<f64>,
    /// Whether its last answer was a failure.
    failing: bool,
}

/// An order that has been given out, and not yet answered.
struct Open {
    order: Order,
    /// When to give it to another actor.
    due: Duration,
    issues: u32,
    failures: u32,
}

/// The orders of the current round, and the actors.
#[derive(Default)]
pub struct Dispatcher {
    actors: BTreeMap<u64, Actor>,
    idle: VecDeque<u64>,
    /// The episodes that no order covers yet.
    unassigned: Option<Order>,
    total: u32,
    length: f64,
    open: BTreeMap<u64, Open>,
    done: BTreeMap<u64, Episodes>,
    /// The recent seconds for a step over all actors.
    pace: Option<f64>,
    losses: u32,
    /// How many orders have been given out again.
    pub reissued: u64,
}

impl Dispatcher {
    /// Starts a round of these episodes, whose expected `length` sizes the orders.
    pub fn begin(&mut self, episodes: Order, length: f64) {
        (self.unassigned, self.total, self.length) = (Some(episodes), episodes.count, length.max(1.0));
        self.open.clear();
        self.done.clear();
    }

    /// Adds an actor.
    pub fn join(&mut self, actor: u64) {
        self.actors.insert(actor, Actor::default());
        self.idle.push_back(actor);
    }

    /// Removes an actor. Its order falls due at once.
    pub fn leave(&mut self, actor: u64) -> Result<()> {
        self.idle.retain(|&other| other != actor);
        let held = self.actors.remove(&actor).and_then(|actor| actor.holds);
        if let Some(open) = held.and_then(|(order, _)| self.open.get_mut(&order.first)) {
            open.due = Duration::ZERO;
            self.losses += 1;
            if self.losses >= MOST_LOSSES.max(2 * self.actors.len() as u32) && open.issues >= MOST_LOSSES {
                let (first, count) = (open.order.first, open.issues);
                return Err(Error::Failure(format!(
                    "{count} actors in turn were lost on the order for episode {first}; does the simulator crash there?"
                )));
            }
        }
        Ok(())
    }

    /// The actors that hold orders, and since when.
    pub fn holders(&self) -> impl Iterator<Item = (u64, Duration)> + '_ {
        self.actors.iter().filter_map(|(&id, actor)| Some((id, actor.holds?.1)))
    }

    /// The next order to send, and to whom.
    pub fn assign(&mut self, now: Duration) -> Option<(u64, Order)> {
        // An actor whose environment fails gets work only if all are failing, so that one broken machine ends no run.
        let all_failing = self.actors.values().all(|actor| actor.failing);
        let place = self.idle.iter().position(|actor| all_failing || !self.actors[actor].failing)?;
        let pace = self.actors[&self.idle[place]].pace.or(self.pace);
        let overdue = self.open.values().find(|open| open.due <= now).map(|open| open.order);
        let order = overdue.or_else(|| self.carve(pace))?;
        let open = self.open.entry(order.first).or_insert(Open { order, due: now, issues: 0, failures: 0 });
        // The first holder keeps its order, and whoever answers first wins: a simulator that is merely slow loses nothing.
        let expected = Duration::from_secs_f64((4.0 * pace.unwrap_or(0.0) * self.length * f64::from(order.count)).min(1e6));
        open.due = now + PATIENCE.max(expected) * (1 << open.issues.min(3));
        open.issues += 1;
        self.reissued += u64::from(overdue.is_some());
        let actor = self.idle.remove(place)?;
        self.actors.get_mut(&actor)?.holds = Some((order, now));
        Some((actor, order))
    }

    fn carve(&mut self, pace: Option<f64>) -> Option<Order> {
        let rest = self.unassigned.take()?;
        let within = |seconds: f64| pace.map_or(1.0, |pace| seconds / pace / self.length);
        let fair = f64::from(self.total.div_ceil(self.actors.len() as u32)).max(within(SHORTEST_ORDER));
        let most = within(ORDER_TIME).min(ORDER_STEPS / self.length).min(fair).max(1.0);
        // Equal parts, so that no small remainder costs a message of its own.
        let count = rest.count.div_ceil((f64::from(rest.count) / most.ceil()).ceil() as u32);
        self.unassigned =
            (count < rest.count).then(|| Order { first: rest.first + u64::from(count), count: rest.count - count, ..rest });
        Some(Order { count, ..rest })
    }

    /// Takes an actor's answer to the order at `first`. Returns the cause if it was a failure, and fails if that order always does.
    pub fn deliver(&mut self, id: u64, first: u64, answer: Result<Episodes>, now: Duration) -> Result<Option<Error>> {
        let Some(actor) = self.actors.get_mut(&id) else { return Ok(None) };
        let Some((order, since)) = actor.holds.take_if(|(order, _)| order.first == first) else { return Ok(None) };
        let is_as_ordered = |episodes: &Episodes| {
            episodes.lengths.len() == order.count as usize && episodes.lengths.iter().all(|&length| length <= order.cut)
        };
        let answer = answer.and_then(|episodes| {
            if is_as_ordered(&episodes) { Ok(episodes) } else { Err(Error::Failure("the batch is not what was ordered".into())) }
        });
        actor.failing = answer.is_err();
        match answer {
            Ok(episodes) => {
                let pace = now.saturating_sub(since).as_secs_f64().max(1e-6) / episodes.step_count() as f64;
                for recent in [&mut actor.pace, &mut self.pace] {
                    *recent = Some(recent.map_or(pace, |old| pace.min(0.5 * (old + pace))));
                }
                // The actor that answered last is warm, so it gets the next order.
                self.idle.push_front(id);
                self.losses = 0;
                if self.open.remove(&first).is_some() {
                    self.done.insert(first, episodes);
                }
                Ok(None)
            }
            Err(cause) => {
                self.idle.push_back(id);
                let all_failing = self.actors.values().all(|actor| actor.failing);
                if let Some(open) = self.open.get_mut(&first) {
                    (open.due, open.failures) = (Duration::ZERO, open.failures + 1);
                    if open.failures >= MOST_FAILURES && all_failing {
                        return Err(cause);
                    }
                }
                Ok(Some(cause))
            }
        }
    }

    /// The round's episodes in order, once all have arrived.
    pub fn collect(&mut self) -> Option<Episodes> {
        if self.unassigned.is_some() || !self.open.is_empty() || self.done.is_empty() {
            return None;
        }
        Some(Episodes::join(&std::mem::take(&mut self.done).into_values().collect::<Vec<_>>()))
    }
}
