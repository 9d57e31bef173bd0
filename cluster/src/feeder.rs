//! Orders the segments of a stream as its lanes come free, and gathers them into windows.

use crate::ledger::{Job, Ledger};
use fitgrad_common::segments::Widths;
use fitgrad_common::work::History;
use fitgrad_learner::stream::{Cursor, Delivery, Plan, Stream, Window};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// How far one lane has been collected.
struct Lane {
    cursor: Cursor,
    /// Of the episode under way.
    history: Arc<History>,
    /// The window that it is in, and its steps there.
    window: u64,
    steps: u32,
    is_posted: bool,
}

/// A window that has been planned, and what has arrived of it.
struct Pending {
    plan: Plan,
    window: Window,
    /// The lanes that have taken all their steps.
    complete: usize,
}

/// The actors' side of a stream. It runs up to a window ahead of the learner's.
pub struct Feeder {
    widths: Widths,
    lanes: Vec<Lane>,
    /// The number of the first of the `pending` windows.
    first: u64,
    pending: VecDeque<Pending>,
    /// The lane of each job that is posted, by the job's first episode.
    posted: HashMap<u64, usize>,
}

impl Feeder {
    /// One for a `stream` of which nothing has been posted.
    pub fn new(stream: &Stream, widths: Widths) -> Self {
        let lane = |lane: &fitgrad_learner::stream::Lane| Lane {
            cursor: lane.cursor.clone(),
            history: History { actions: lane.current.actions.clone(), checksum: widths.checksum(&lane.current) }.into(),
            window: stream.windows,
            steps: 0,
            is_posted: false,
        };
        let lanes = stream.lanes.iter().map(lane).collect();
        Self { widths, lanes, first: stream.windows, pending: VecDeque::new(), posted: HashMap::new() }
    }

    /// Takes up the new plans of its `stream`, and posts the next order of each lane that was waiting for one.
    pub fn follow(&mut self, stream: &Stream, ledger: &mut Ledger) {
        for plan in stream.plans.iter().skip(self.pending.len()) {
            self.pending.push_back(Pending { plan: plan.clone(), window: vec![Vec::new(); self.lanes.len()], complete: 0 });
        }
        for number in 0..self.lanes.len() {
            self.post(number, ledger);
        }
    }

    fn post(&mut self, number: usize, ledger: &mut Ledger) {
        let lane = &mut self.lanes[number];
        let Some(Pending { plan, .. }) = self.pending.get((lane.window - self.first) as usize).filter(|_| !lane.is_posted) else {
            return;
        };
        let (order, policy) = lane.cursor.order(plan, plan.steps - lane.steps);
        lane.is_posted = true;
        self.posted.insert(order.first, number);
        ledger.post(Job { order, policy, length: plan.length, needed_at: lane.window, history: lane.history.clone() });
    }

    /// Takes what has been delivered, and posts the orders that follow.
    pub fn feed(&mut self, ledger: &mut Ledger) {
        for (job, delivery) in ledger.take_deliveries() {
            let Some(number) = self.posted.remove(&job) else { continue };
            let lane = &mut self.lanes[number];
            let pending = &mut self.pending[(lane.window - self.first) as usize];
            lane.cursor.advance(&delivery);
            lane.remember(&delivery, self.widths);
            lane.is_posted = false;
            lane.steps += delivery.steps();
            if lane.steps == pending.plan.steps {
                (lane.window, lane.steps) = (lane.window + 1, 0);
                pending.complete += 1;
            }
            pending.window[number].push(delivery);
            self.post(number, ledger);
        }
    }

    /// The next window, once every lane has taken its steps there.
    pub fn window(&mut self) -> Option<Window> {
        let pending = self.pending.pop_front_if(|pending| pending.complete == self.lanes.len())?;
        self.first += 1;
        Some(pending.window)
    }
}

impl Lane {
    fn remember(&mut self, delivery: &Delivery, widths: Widths) {
        let segments = if let Delivery::Segments(segments) = delivery { &segments[..] } else { &[] };
        let unfinished = segments.last().filter(|segment| !segment.is_last);
        if unfinished.is_none_or(|segment| segment.place > 0) {
            self.history = Arc::default();
        }
        if let Some(segment) = unfinished {
            let history = Arc::make_mut(&mut self.history);
            history.actions.extend(&segment.steps.actions);
            history.checksum = widths.checksum(&segment.steps);
        }
    }
}
