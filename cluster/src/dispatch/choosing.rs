//! Which idle actor gets which order.

use super::{Actor, Assignment, Dispatcher, Holding, Notice};
use crate::assembly::Count;
use crate::ledger::{Part, key};
use crate::placement::Home;
use fitgrad_common::work::Placement;
use std::time::Duration;

/// An order is sized to take about this long.
const ORDER_TIME: f64 = 0.05;
/// And to hold at most about this many steps, so that its columns stay in the cache.
const ORDER_STEPS: f64 = (1 << 18) as f64;
/// An order that would take less than this is not worth splitting among actors.
const SHORTEST_ORDER: f64 = 0.002;
/// While expected actors are missing, none makes a further simulator until no more have joined for this long.
const GATHERING: Duration = Duration::from_secs(3);

impl Actor {
    fn failures_at(&self, part: &Part) -> usize {
        part.tries.failures.iter().filter(|(name, _)| *name == self.name).count()
    }

    /// Whether it is neither resting after a failure, nor silent for longer than it should be.
    fn is_sound(&self, now: Duration) -> bool {
        self.rests_until <= now && self.holds.as_ref().is_none_or(|holding| !holding.is_doubted)
    }
}

impl Dispatcher {
    /// The next order to send.
    pub fn assign(&mut self, now: Duration) -> Option<Assignment> {
        self.idle.front()?;
        if self.actors.len() > self.most_actors.0 {
            self.most_actors = (self.actors.len(), now);
        }
        let lightest = std::cell::LazyCell::new(|| self.lightest(now));
        let choose = |part: &Part| match part.order.steps {
            Some(_) => self.candidate_in_lane(part, &lightest, now),
            None => self.candidate(Some(part), now),
        };
        let due = self.ledger.due().find_map(|part| Some((choose(part)?, key(part.order))));
        let (place, part) = due.or_else(|| {
            self.ledger.next_job()?;
            let place = self.candidate(None, now)?;
            Some((place, self.carve(self.actors[&self.idle[place]].pace.or(self.pace))?))
        })?;
        self.ledger.set_due(part, false);
        let (id, order) = (self.idle.remove(place)?, self.ledger.order(part));
        let tries = &mut self.ledger.open(order)?.tries;
        tries.issues += 1;
        self.notices.extend((tries.issues > 1).then_some(Notice::Reissued));

        let job = self.ledger.job_of(part);
        if order.steps.is_none() {
            // Whole episodes come only once the stream is over, and take the simulators' seats.
            self.homes.evict(id);
        }
        let placement = match self.homes.of(order.first).filter(|home| home.actor == id) {
            Some(Home { simulator, .. }) => Placement { simulator, history: None },
            None => {
                Placement { simulator: self.homes.free_simulator(id), history: (order.taken > 0).then(|| job.history.clone()) }
            }
        };
        let (actor, simulator) = (self.actors.get_mut(&id)?, placement.simulator);
        actor.is_ready &= simulator < actor.simulators;
        actor.simulators = actor.simulators.max(simulator + 1);
        let count = Count::default();
        actor.holds = Some(Holding { order, simulator, since: now, heard: now, count, is_doubted: false, is_recalled: false });
        Some(Assignment { actor: id, order, placement, policy: job.policy.clone() })
    }

    pub(super) fn have_all_failed(&self, part: &Part) -> bool {
        self.actors.values().all(|actor| actor.failures_at(part) > 0)
    }

    /// The idle actor to give `part` to, or a new part. One that has failed it twice must wait until all others have.
    fn candidate(&self, part: Option<&Part>, now: Duration) -> Option<usize> {
        let failures = |actor: &Actor| part.map_or(0, |part| actor.failures_at(part));
        // An actor whose simulator keeps failing gets little work unless all do, so that one broken machine ends no run.
        let rested = |actor: &Actor| actor.rests_until <= now || self.actors.values().all(|other| other.rests_until > now);
        let first =
            |most: usize| self.idle.iter().map(|id| &self.actors[id]).position(|actor| failures(actor) <= most && rested(actor));
        first(0).or_else(|| first(if self.have_all_failed(part?) { usize::MAX } else { 1 }))
    }

    /// The episodes in flight on an actor.
    fn load(&self, id: u64) -> usize {
        let is_new = |holding: &Holding| self.homes.of(holding.order.first).is_none_or(|home| home.actor != id);
        self.homes.count(id) + usize::from(self.actors[&id].holds.as_ref().is_some_and(is_new))
    }

    /// An idle actor that may take a further episode in flight, since no sound actor has fewer.
    fn lightest(&self, now: Duration) -> Option<usize> {
        let least = self.actors.iter().filter(|(_, actor)| actor.is_sound(now)).map(|(&id, _)| self.load(id)).min();
        let Some(least) = least else { return self.candidate(None, now) };
        let are_all_here = self.most_actors.0 >= self.terms.actors || now >= self.most_actors.1 + GATHERING;
        let may_take = |&id: &u64| {
            let actor = &self.actors[&id];
            actor.is_sound(now) && self.load(id) == least && (are_all_here || least < actor.simulators.max(1) as usize)
        };
        self.idle.iter().position(may_take)
    }

    /// Whether the episode that is paused at `home` is worth waiting for there.
    pub(super) fn is_awaited(&self, home: Home) -> bool {
        self.actors[&home.actor].holds.as_ref().is_none_or(|own| !own.is_recalled && (self.has_diverged || !own.is_doubted))
    }

    /// The idle actor for a `part` that can pause. An episode stays where it is, unless it is young and its actor has far more.
    fn candidate_in_lane(
        &self,
        part: &Part,
        lightest: &impl std::ops::Deref<Target = Option<usize>>,
        now: Duration,
    ) -> Option<usize> {
        let order = part.order;
        match self.homes.of(order.first).filter(|&home| self.is_awaited(home)) {
            Some(home) => {
                let is_young = 2.0 * f64::from(order.taken) <= self.ledger.job_of(order.first).length;
                let may_move = is_young && !self.has_diverged && part.tries.issues == 0 && self.load(home.actor) > 1;
                let other = if may_move { **lightest } else { None };
                let other = other.filter(|&place| self.load(home.actor) > 2 * self.load(self.idle[place]) + 1);
                other.or_else(|| {
                    self.actors[&home.actor].holds.is_none().then(|| self.idle.iter().position(|&id| id == home.actor))?
                })
            }
            None if part.tries.issues == 0 => **lightest,
            None => self.candidate(Some(part), now),
        }
    }

    fn carve(&mut self, pace: Option<f64>) -> Option<u64> {
        let (job, rest) = self.ledger.next_job()?;
        let length = job.length.max(1.0);
        let within = |seconds: f64| pace.map_or(1.0, |pace| seconds / pace / length);
        let fair = f64::from(job.order.count.div_ceil(self.actors.len() as u32)).max(within(SHORTEST_ORDER));
        let most = within(ORDER_TIME).min(ORDER_STEPS / length).min(fair).max(1.0);
        // Equal parts, so that no small remainder costs a message of its own.
        Some(self.ledger.carve(job.order.first, rest.div_ceil((f64::from(rest) / most.ceil()).ceil() as u32)))
    }
}
