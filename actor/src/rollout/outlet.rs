//! Where a simulator's steps go while their order is still under way.

use fitgrad_common::Result;
use fitgrad_common::segments::Segment;
use std::time::{Duration, Instant};

/// When steps are sent. Nothing that is learned depends on it.
#[derive(Clone, Copy)]
pub struct Cadence {
    /// They wait until there are this many,
    pub steps: usize,
    /// and for this long.
    pub least_wait: Duration,
    /// But none waits longer than this.
    pub most_wait: Duration,
}

impl Default for Cadence {
    fn default() -> Self {
        Self { steps: 6, least_wait: Duration::from_millis(20), most_wait: Duration::from_millis(250) }
    }
}

/// No more than about this many bytes of observations wait.
const MOST_BYTES: usize = 4 << 20;

/// Takes the segments of one order.
pub struct Outlet<'a> {
    send: &'a mut dyn FnMut(Vec<Segment>) -> Result<()>,
    cadence: Cadence,
    sent: Instant,
    steps: usize,
    bytes: usize,
    /// Whether it has sent any step.
    pub(super) has_begun: bool,
}

impl<'a> Outlet<'a> {
    /// One that calls `send`. An error from that ends the order.
    pub fn new(cadence: Cadence, send: &'a mut dyn FnMut(Vec<Segment>) -> Result<()>) -> Self {
        Self { send, cadence, sent: Instant::now(), steps: 0, bytes: 0, has_begun: false }
    }

    /// Counts a step whose observations have this many `bytes`, and says whether it is time to send.
    pub(super) fn is_due(&mut self, bytes: usize) -> bool {
        self.steps += 1;
        self.bytes += bytes;
        let Cadence { steps, least_wait, most_wait } = self.cadence;
        self.bytes > MOST_BYTES || self.sent.elapsed() >= if self.steps >= steps { least_wait } else { most_wait }
    }

    pub(super) fn send(&mut self, segments: Vec<Segment>) -> Result<()> {
        self.has_begun |= !segments.is_empty();
        let sent = (self.send)(segments);
        (self.sent, self.steps, self.bytes) = (Instant::now(), 0, 0);
        sent
    }
}
