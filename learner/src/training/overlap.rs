//! When a run's collecting overlaps its learning, and the updates that it makes meanwhile.

use super::{Learner, NEWEST_STEPS, Training};
use crate::assessment::Totals;
use crate::lanes::{MOST_EPISODES, Offer, Stint, Ticket, Window};
use crate::phases::overlap::Cohort;
use crate::problem::Problem;
use crate::progress::{Clock, Collected};
use crate::rounds::{wanted_steps, within_budget};
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The fewest ticks in a window. The lag is one window, and must cover the time that steps take to arrive.
const LEAST_SPAN: f64 = 24.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Overlap {
    pub stint: Option<Stint>,
    /// The first turn of the next one.
    turn: u64,
}

/// Joins the tickets of each policy.
fn cohorts(finished: Vec<(Ticket, Collected)>) -> Vec<Cohort> {
    let mut groups: Vec<(Ticket, Vec<Episodes>)> = Vec::new();
    for (ticket, Collected { episodes, .. }) in finished {
        match groups.iter_mut().find(|(known, _)| Arc::ptr_eq(&known.policy, &ticket.policy)) {
            Some((_, all)) => all.push(episodes),
            None => groups.push((ticket, vec![episodes])),
        }
    }
    groups.sort_by_key(|(ticket, _)| ticket.version);
    groups.into_iter().map(|(ticket, all)| Cohort { ticket, episodes: Episodes::join(all) }).collect()
}

impl Training {
    /// The lanes, if the next update is to learn from a window of theirs, and not from a round. It opens them if it can.
    pub fn stint(&mut self, problem: &Problem) -> Option<&Stint> {
        if self.overlap.stint.is_none() {
            let mut stint = Stint::new(problem.settings.parallel, self.overlap.turn);
            // The second offer is the lag.
            if self.offer(problem, &mut stint) && self.offer(problem, &mut stint) {
                self.overlap.stint = Some(stint);
            }
        }
        self.overlap.stint.as_ref()
    }

    /// Offers one more window, unless the lanes should run out instead.
    fn offer(&mut self, whole: &Problem, stint: &mut Stint) -> bool {
        let Learner::Network(learner) = &self.learner else { return false };
        let is_awaited = self.ending.assessment.is_some() || self.lengths.longest == 0 && whole.needs_ends();
        if is_awaited || !learner.can_overlap(whole, self.clock) || stint.lanes.len() != whole.settings.parallel as usize {
            return false;
        }
        let (problem, clock) = (&self.for_learner(whole), self.clock);
        let request = learner.request(problem, clock);
        let lanes = stint.lanes.len() as f64;
        let span = (wanted_steps(problem, &request) / lanes).ceil().max(LEAST_SPAN);
        let cut = within_budget(problem, clock, problem.cut().min(request.cut.unwrap_or(u32::MAX)));
        let length = self.lengths.expected(cut);
        let worst = self.lengths.worst(cut, clock);
        let count = (span / length).ceil().min(8.0 * span / worst).max(request.episodes as f64).min(MOST_EPISODES.into()).floor();

        // A ticket may begin at the window's last tick, and then be at its longest; and every episode may have one step.
        let ahead = (stint.offered() - stint.now) as f64;
        let at_start = Clock { steps: clock.steps + (lanes * ahead) as u64, ..clock };
        let most_steps = clock.steps as f64 + lanes * (ahead + span + count * worst);
        let most_episodes = clock.episodes as f64 + lanes * (ahead + span + 2.0 * count);
        let budget = problem.settings.budget;
        // The trained policy must still get a trial, and the assessment may yet claim an episode of the budget.
        let has_room = budget.steps.is_none_or(|all| most_steps + 2.0 * worst <= all as f64)
            && budget.episodes.is_none_or(|all| most_episodes <= (1.0 - request.reserve) * all as f64);
        if !has_room || !learner.is_training(problem, at_start) || self.ending.cause(self.situation(whole)).is_some() {
            return false;
        }
        let Learner::Network(learner) = &mut self.learner else { return false };
        let shifts = learner.shifts(problem, clock, &self.replay);
        stint.span = span as u64;
        stint.offers.push(Offer {
            until: stint.offered() + stint.span,
            version: clock.updates,
            count: count as u32,
            cut,
            length,
            shifts,
        });
        true
    }

    /// Learns from the next `window` of [`Training::stint`]. After an error, everything is as it was before.
    pub fn learn_window(&mut self, problem: &Problem, window: Window) -> Result<()> {
        self.undoably(problem, |this| this.update_in_lanes(problem, window))
    }

    fn update_in_lanes(&mut self, problem: &Problem, window: Window) -> Result<()> {
        let Window { finished, unfinished, lanes, steps } = window;
        let mut stint = self.overlap.stint.take().expect("a window is of a stint");
        stint.advance(lanes);
        finished.iter().for_each(|(_, collected)| self.failures.add(problem.settings.seed, &collected.failed));
        let cohorts = cohorts(finished);
        self.clock.steps += steps;
        self.clock.updates += 1;
        if !cohorts.is_empty() {
            self.newest = Totals::default();
        }
        for Cohort { ticket, episodes } in &cohorts {
            self.clock.episodes += episodes.lengths.len() as u64;
            self.lengths.observe(episodes, ticket.order.cut);
            self.seen.observe(&problem.spec, episodes, ticket.order.cut);
            self.seen.attendance.observe(&problem.spec.signals, episodes, false)?;
            self.newest.add(episodes, problem.spec.signals.len(), NEWEST_STEPS);
        }

        let (own, test) = (self.for_learner(problem), self.ending.test(self.situation(problem)));
        let Learner::Network(learner) = &mut self.learner else { unreachable!("only a network has lanes") };
        self.findings = learner.learn_window(&own, self.clock, &cohorts, unfinished, &test, &mut self.replay);
        if stint.is_over() {
            learner.leave_lanes(&own, self.clock, &test, &self.replay, &mut self.findings);
        }
        if learner.has_judged() {
            self.take_findings(problem)?;
        }
        if stint.is_over() {
            self.overlap.turn = stint.lanes.iter().map(|lane| lane.turn).fold(self.overlap.turn, u64::max);
            self.assess_if_due(problem);
        } else {
            stint.is_closed = stint.is_closed || !self.offer(problem, &mut stint);
            self.overlap.stint = Some(stint);
        }
        Ok(())
    }
}
