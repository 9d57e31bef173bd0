//! Puts an order's segments together.

use fitgrad_common::segments::{Segment, Widths};
use fitgrad_common::work::Order;
use fitgrad_common::{Result, fail};

/// How much of an order has arrived.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    ended: u32,
    steps: usize,
}

impl Count {
    pub(super) fn add(&mut self, segments: &[Segment]) {
        self.ended += segments.iter().filter(|segment| segment.is_last).count() as u32;
        self.steps += segments.iter().map(|segment| segment.steps.len()).sum::<usize>();
    }

    /// Whether that is all of `order`.
    pub(super) fn completes(self, order: Order) -> bool {
        self.ended >= order.count || order.steps.is_some_and(|steps| self.steps >= steps as usize)
    }
}

/// What one actor has sent of one order: a segment of each episode that has begun.
#[derive(Default)]
pub(super) struct Assembly {
    episodes: Vec<Segment>,
    count: Count,
}

impl Assembly {
    /// Adds `segments`, and returns a segment of each episode of `order` if that is now complete.
    pub(super) fn add(&mut self, order: Order, segments: Vec<Segment>, widths: Widths) -> Result<Option<Vec<Segment>>> {
        self.count.add(&segments);
        if order.steps.is_some_and(|steps| self.count.steps > steps as usize) {
            fail!("the segments have more steps than were ordered");
        }
        for Segment { place, steps, is_last } in segments {
            let ended = self.episodes.len() - usize::from(self.episodes.last().is_some_and(|last| !last.is_last));
            if place >= order.count || order.steps.is_some() && place as usize != ended {
                fail!("a segment is of an episode that was not ordered");
            }
            while self.episodes.len() <= place as usize {
                self.episodes.push(Segment { place: self.episodes.len() as u32, steps: Default::default(), is_last: false });
            }
            let episode = &mut self.episodes[place as usize];
            let before = episode.steps.len() + if place == 0 { order.taken as usize } else { 0 };
            if episode.is_last || before + steps.len() + usize::from(!is_last) > order.cut as usize {
                fail!("a segment goes on past the end of its episode");
            }
            widths.splice(&mut episode.steps, steps);
            episode.is_last = is_last;
        }
        Ok(self.count.completes(order).then(|| std::mem::take(self).episodes))
    }

    /// Its first episodes, as far as they have ended.
    pub(super) fn into_ended(self) -> Vec<Segment> {
        self.episodes.into_iter().take_while(|episode| episode.is_last).collect()
    }
}
