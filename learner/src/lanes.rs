//! The fixed schedule by which collecting overlaps learning.
//!
//! Time is counted in steps. Each of `--parallel` *lanes* runs one *ticket* of episodes after another, a step at each tick. An
//! update learns from a *window* of ticks, as far as each lane had come by its end, and then makes the *offer* for the window
//! after next: the policies of the tickets that begin in it. All of this follows from the lengths of the episodes, so neither
//! the actors nor their timing can reach the result.

use crate::progress::Collected;
use fitgrad_common::episodes::VectorSteps;
use fitgrad_common::policy::Policy;
use fitgrad_common::work::Order;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The most episodes in a ticket.
pub(crate) const MOST_EPISODES: u32 = 1 << 16;
/// The episodes of tickets are numbered from here, well above those of rounds.
const FIRST_EPISODE: u64 = 1 << 48;

/// What a ticket's episodes are for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// They are of the policy that is being trained.
    Training,
    /// They show what a policy that could be written is worth.
    Trial,
    /// They explore, and are no policy's own.
    Wandering,
}

/// The tickets whose turn leaves this `phase` when it is divided by this `period`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Shift {
    pub period: u64,
    pub phase: u64,
    pub role: Role,
    pub policy: Arc<Policy>,
    pub hold: u32,
}

/// What the tickets of one window are.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// The tick at which the window ends.
    pub until: u64,
    /// The updates when it was made.
    pub version: u64,
    pub count: u32,
    pub cut: u32,
    /// The steps that an episode is expected to have.
    pub length: f64,
    /// A ticket has the first that fits. The last fits all.
    pub shifts: Vec<Shift>,
}

/// Where a lane is: at the ticket with this `turn`, which begins at the tick `begins`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    /// No two tickets of a run have the same.
    pub turn: u64,
    /// It may lie ahead.
    pub begins: u64,
}

/// Episodes for one lane.
#[derive(Clone)]
pub struct Ticket {
    /// Which.
    pub order: Order,
    /// Of what.
    pub policy: Arc<Policy>,
    /// The steps that each is expected to have.
    pub length: f64,
    /// The updates behind the policy.
    pub version: u64,
    pub(crate) role: Role,
}

/// A stretch of a run in which collecting overlaps learning.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stint {
    /// The ticks that have been learned from.
    pub now: u64,
    /// Where each lane was then.
    pub lanes: Vec<Lane>,
    /// Those that a lane is at or may come to, oldest first.
    pub(crate) offers: Vec<Offer>,
    /// Whether no more will be made, so that the lanes run out.
    pub(crate) is_closed: bool,
    /// The ticks of the last window that was offered.
    pub(crate) span: u64,
}

/// What the lanes did in one window.
#[derive(Default)]
pub struct Window {
    /// The tickets that ended in it, lane by lane.
    pub finished: Vec<(Ticket, Collected)>,
    /// The episodes of the others, as far as they had come.
    pub unfinished: Vec<VectorSteps>,
    /// Where each lane was at its end.
    pub lanes: Vec<Lane>,
    /// The steps that were taken in it.
    pub steps: u64,
}

impl Stint {
    /// One with no offers yet, whose tickets have this `first_turn` and those after it.
    pub(crate) fn new(lanes: u32, first_turn: u64) -> Self {
        let lanes = (0..u64::from(lanes)).map(|lane| Lane { turn: first_turn + lane, begins: 0 }).collect();
        Self { now: 0, lanes, offers: Vec::new(), is_closed: false, span: 1 }
    }

    /// The tick up to which tickets have been offered.
    pub(crate) fn offered(&self) -> u64 {
        self.offers.last().map_or(self.now, |offer| offer.until)
    }

    /// The tick at which the next window ends.
    pub fn window_end(&self) -> u64 {
        self.offers.iter().map(|offer| offer.until).find(|&until| until > self.now).unwrap_or(self.now + self.span)
    }

    /// The ticket that `lane` is at, if that has been offered.
    pub fn ticket(&self, lane: Lane) -> Option<Ticket> {
        let offer = self.offers.get(self.offers.partition_point(|offer| offer.until <= lane.begins))?;
        let shift = offer.shifts.iter().find(|shift| lane.turn % shift.period == shift.phase)?;
        let first = FIRST_EPISODE + lane.turn * u64::from(MOST_EPISODES);
        let order = Order { first, count: offer.count, cut: offer.cut, hold: shift.hold };
        Some(Ticket { order, policy: shift.policy.clone(), length: offer.length, version: offer.version, role: shift.role })
    }

    /// Where `lane` is once its ticket has taken this many `steps`.
    pub fn after(&self, lane: Lane, steps: u64) -> Lane {
        Lane { turn: lane.turn + self.lanes.len() as u64, begins: lane.begins + steps }
    }

    /// Moves on to the end of a window, where the lanes were at `lanes`.
    pub(crate) fn advance(&mut self, lanes: Vec<Lane>) {
        self.now = self.window_end();
        let mut is_needed: Vec<bool> = self.offers.iter().map(|offer| offer.until > self.now).collect();
        for lane in &lanes {
            let place = self.offers.partition_point(|offer| offer.until <= lane.begins);
            is_needed.get_mut(place).into_iter().for_each(|is_needed| *is_needed = true);
        }
        let mut is_needed = is_needed.into_iter();
        self.offers.retain(|_| is_needed.next() == Some(true));
        self.lanes = lanes;
    }

    /// Whether all the lanes have run out.
    pub(crate) fn is_over(&self) -> bool {
        self.is_closed && self.lanes.iter().all(|&lane| self.ticket(lane).is_none())
    }
}
