//! Orders the tickets of a stint as its lanes come free, and gathers its windows.

use crate::ledger::{Job, Ledger};
use fitgrad_common::segments::Widths;
use fitgrad_learner::lanes::{Lane, Stint, Window};

/// The actors' side of a stint. It runs up to a lag ahead of the learner's.
pub struct Feeder {
    stint: Stint,
    /// Where each lane has come to, and whether its ticket there has been posted.
    ahead: Vec<(Lane, bool)>,
    /// How many lanes are known to have reached the end of the next window.
    ready: usize,
}

impl Feeder {
    /// One for a `stint` of which nothing has been posted.
    pub fn new(stint: Stint) -> Self {
        Self { ahead: stint.lanes.iter().map(|&lane| (lane, false)).collect(), stint, ready: 0 }
    }

    /// Takes up the same `stint` after an update.
    pub fn follow(&mut self, stint: Stint) {
        self.stint = stint;
        self.ready = 0;
    }

    /// Posts the next ticket of each lane that has finished its last. It is due whenever a job is complete, or an offer made.
    pub fn feed(&mut self, ledger: &mut Ledger) {
        for (lane, is_posted) in &mut self.ahead {
            while let Some(ticket) = self.stint.ticket(*lane) {
                if !std::mem::replace(is_posted, true) {
                    ledger.post(Job {
                        order: ticket.order,
                        policy: ticket.policy,
                        length: ticket.length,
                        needed_at: lane.begins,
                    });
                }
                let Some(steps) = ledger.finished_steps(ticket.order.first) else { break };
                (*lane, *is_posted) = (self.stint.after(*lane, steps), false);
            }
        }
    }

    fn has_reached(&self, mut lane: Lane, end: u64, ledger: &Ledger) -> bool {
        while let Some(ticket) = self.stint.ticket(lane).filter(|_| lane.begins < end) {
            match ledger.finished_steps(ticket.order.first) {
                Some(steps) => lane = self.stint.after(lane, steps),
                // A ticket that has these steps and is not complete has more.
                None => return lane.begins + ledger.leading_steps(ticket.order.first) >= end,
            }
        }
        true
    }

    /// The next window, once every lane has reached its end.
    pub fn window(&mut self, ledger: &mut Ledger, widths: Widths) -> Option<Window> {
        let (stint, end) = (&self.stint, self.stint.window_end());
        self.ready += stint.lanes[self.ready..].iter().take_while(|&&lane| self.has_reached(lane, end, ledger)).count();
        if self.ready < stint.lanes.len() {
            return None;
        }
        // An actor may have been lost since, and its steps with it.
        self.ready = stint.lanes.iter().take_while(|&&lane| self.has_reached(lane, end, ledger)).count();
        if self.ready < stint.lanes.len() {
            return None;
        }
        let mut window = Window::default();
        for &first in &stint.lanes {
            let (mut lane, mut reached) = (first, first.begins);
            while let Some(ticket) = stint.ticket(lane).filter(|_| lane.begins < end) {
                let job = ticket.order.first;
                let Some(steps) = ledger.finished_steps(job).filter(|steps| lane.begins + steps <= end) else {
                    window.unfinished.extend(ledger.leading(job, end - lane.begins, widths));
                    reached = end;
                    break;
                };
                window.finished.extend(ledger.take(job).map(|collected| (ticket, collected)));
                lane = stint.after(lane, steps);
                reached = lane.begins;
            }
            window.steps += reached.saturating_sub(stint.now);
            window.lanes.push(lane);
        }
        Some(window)
    }
}
