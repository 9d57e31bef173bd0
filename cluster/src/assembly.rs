//! Puts an order's segments together.

use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::segments::{Segment, Widths};
use fitgrad_common::work::Order;
use fitgrad_common::{Result, fail};

/// What one actor has sent of one order.
#[derive(Default)]
pub(super) struct Assembly {
    /// Each episode that has begun, and whether it has ended.
    episodes: Vec<(VectorSteps, bool)>,
    ended: u32,
}

impl Assembly {
    /// Adds `segments`, and returns the episodes of `order` if they are now whole.
    pub(super) fn add(&mut self, order: Order, segments: Vec<Segment>, widths: Widths) -> Result<Option<Episodes>> {
        for Segment { place, steps, is_last } in segments {
            if place >= order.count {
                fail!("a segment is of an episode that was not ordered");
            }
            self.episodes.resize_with(self.episodes.len().max(place as usize + 1), Default::default);
            let (episode, has_ended) = &mut self.episodes[place as usize];
            if *has_ended || episode.len() + steps.len() + usize::from(!is_last) > order.cut as usize {
                fail!("a segment goes on past the end of its episode");
            }
            widths.splice(episode, steps);
            *has_ended = is_last;
            self.ended += u32::from(is_last);
        }
        let is_whole = self.ended == order.count;
        Ok(is_whole.then(|| Episodes::of_each(std::mem::take(self).episodes.into_iter().map(|(steps, _)| steps).collect())))
    }

    /// Its episodes in order, up to the first that has not ended, and as much of that as there is.
    pub(super) fn leading(&self) -> impl Iterator<Item = &VectorSteps> {
        let ended = self.episodes.iter().take_while(|(_, has_ended)| *has_ended).count();
        self.episodes.iter().take(ended + 1).map(|(steps, _)| steps)
    }

    /// The steps of those.
    pub(super) fn step_count(&self) -> usize {
        self.leading().map(VectorSteps::len).sum()
    }
}
