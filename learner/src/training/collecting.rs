//! What is to be collected before the next update: a window of the stream where the learner allows one, or else a round.

use super::{Learner, Training};
use crate::ends::{ROUND_SHARE, STREAMED_SHARE};
use crate::problem::Problem;
use crate::progress::Clock;
use crate::rounds::{Batch, wanted_steps, within_budget};
use crate::stream::{MOST_EPISODES, Plan, Stream};
use fitgrad_common::policy::Policy;
use fitgrad_common::work::Order;
use serde::{Deserialize, Serialize};

/// The fewest steps of a lane in a window. The lag is one window, and must cover the time that steps take to arrive.
const LEAST_STEPS: f64 = 8.0;

/// Whole episodes of one policy, which the next update waits for.
pub struct Round {
    /// The policy to collect them with.
    pub policy: Policy,
    /// The episodes.
    pub order: Order,
    /// How many steps an episode is expected to have.
    pub length: f64,
    /// Whether it is a [probe](crate::ends).
    pub is_probe: bool,
}

/// What the next update needs.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Demand<'a> {
    /// The window of this stream's first plan. Its second plan may be collected during the update.
    Window(&'a Stream),
    /// A round, with nothing else in flight.
    Round(Round),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Streaming {
    pub stream: Option<Stream>,
    /// The first turn of the next stream.
    next_turn: u64,
}

impl Training {
    /// What the next update needs. It opens the stream if it can.
    pub fn demand(&mut self, problem: &Problem) -> Demand<'_> {
        if self.streaming.stream.is_none() && !self.start.is_busy() {
            // Turn 0 would hold the first policy for a whole episode, which has been measured already.
            let mut stream = Stream::new(problem.settings.parallel, self.streaming.next_turn.max(1));
            // The second plan is the lag.
            for _ in 0..2 {
                stream.plans.extend(self.next_plan(problem, &stream));
            }
            self.streaming.stream = Some(stream).filter(|stream| !stream.plans.is_empty());
        }
        match &self.streaming.stream {
            Some(stream) => Demand::Window(stream),
            None => Demand::Round(self.round(problem)),
        }
    }

    /// The next round, sized so that the budget is overshot by at most a tenth or a few episodes.
    pub fn round(&self, problem: &Problem) -> Round {
        let first = self.clock.episodes;
        if let Some((policy, order, length)) = self.start.round(problem, self.clock) {
            return Round { policy, order, length, is_probe: false };
        }
        if let Some(assessment) = &self.ending.assessment {
            let batch = assessment.batch(self.clock, self.lengths, problem.settings.parallel);
            let order = Order::new(first, batch.count, batch.cut);
            return Round { policy: assessment.policy.clone(), order, length: batch.length, is_probe: false };
        }
        let problem = &self.for_learner(problem);
        let request = match &self.learner {
            Learner::Table(learner) => learner.request(problem, self.clock),
            Learner::Network(learner) => learner.request(problem, self.clock),
        };
        let batch = self.lengths.batch(problem, self.clock, self.ends, &request);
        let leaves_room = |cut: u32| {
            let later = self.clock.steps + 2 * u64::from(cut);
            self.clock.updates > 0
                && problem.settings.budget.spent(later, self.clock.episodes + 2).is_none_or(|spent| spent < 1.0)
        };
        let probe = self
            .ends
            .probe(problem, self.clock.steps, ROUND_SHARE)
            .filter(|&cut| request.allows_probe && cut > batch.cut && leaves_room(cut));
        let batch = probe.map_or(batch, |cut| Batch { count: 1, cut, ..batch });
        let order = Order { hold: request.hold, ..Order::new(first, batch.count, batch.cut) };
        Round { policy: request.policy, order, length: batch.length, is_probe: probe.is_some() }
    }

    /// After an update from a window, plans one more, or lets the stream end.
    pub(super) fn extend_stream(&mut self, problem: &Problem) {
        let Some(mut stream) = self.streaming.stream.take() else { return };
        let plan = if stream.is_closing || stream.plans.is_empty() { None } else { self.next_plan(problem, &stream) };
        stream.is_closing = plan.is_none();
        stream.plans.extend(plan);
        self.streaming.next_turn = stream.next_turn();
        self.streaming.stream = Some(stream).filter(|stream| !stream.plans.is_empty());
    }

    /// The plan that follows those of `stream`, unless a round must come first.
    fn next_plan(&self, whole: &Problem, stream: &Stream) -> Option<Plan> {
        let Learner::Network(learner) = &self.learner else { return None };
        // One round must show that episodes end, if their totals mean nothing otherwise.
        let is_awaited = self.ending.assessment.is_some() || self.lengths.longest == 0 && whole.needs_ends();
        if is_awaited || stream.lanes.len() != whole.settings.parallel as usize {
            return None;
        }
        let problem = &self.for_learner(whole);
        let start = Clock { steps: self.clock.steps + stream.planned_steps(), ..self.clock };
        let behaviours = learner.behaviours(problem, start).filter(|_| self.ending.cause(self.situation(whole)).is_none())?;
        let (request, budget, lanes) = (learner.request(problem, start), problem.settings.budget, stream.lanes.len() as f64);
        let mut steps = (wanted_steps(problem, &request) / lanes).ceil().max(LEAST_STEPS);
        let cut = within_budget(problem, self.clock, self.ends, self.ends.cut(problem).min(request.cut.unwrap_or(u32::MAX)));
        let probe = self.ends.probe(whole, start.steps, STREAMED_SHARE).filter(|_| request.cut.is_none()).unwrap_or(0);
        let length = self.lengths.expected(cut);
        let count = (steps / length).ceil().min(8.0 * steps / self.lengths.worst(cut, self.clock)).max(request.episodes as f64);
        if let Some(all) = budget.steps {
            // The stream ends where any last trials begin, and must leave them a step.
            let left = all as f64 - start.steps as f64;
            steps = steps.min(((left - request.reserve * all as f64 - 1e-6) / lanes).ceil());
            if request.reserve > 0.0 {
                steps = steps.min(((left - 1.0) / lanes).floor());
            }
        }
        // Every episode may have one step.
        let most_episodes = (self.clock.episodes + stream.planned_steps()) as f64 + lanes * (steps + count);
        let has_room = steps >= 1.0 && budget.episodes.is_none_or(|all| most_episodes <= (1.0 - request.reserve) * all as f64);
        let count = count.min(MOST_EPISODES.into()) as u32;
        has_room.then_some(Plan { steps: steps as u32, version: self.clock.updates, length, count, cut, probe, behaviours })
    }
}
