//! Orders that pause in the middle of an episode, so that the next order can go on with it under a newer policy.

use super::{Driver, Rollout, Unsent, Work};
use crate::rollout::Outlet;
use fitgrad_common::work::History;
use fitgrad_common::{Result, fail};

impl Driver {
    /// How many episodes it can hold at once.
    pub(in crate::rollout) fn seats(&self) -> usize {
        self.seats.len()
    }

    /// Runs `work` in the seat at `place`, and sends its steps to `outlet`. Returns false if the `history` diverged.
    pub(in crate::rollout) fn run_pausing(
        &mut self,
        mut work: Work,
        place: usize,
        history: Option<&History>,
        mut outlet: Outlet,
    ) -> Result<bool> {
        let order = work.order;
        let paused =
            self.paused.remove(&place).filter(|(episode, own)| (*episode, own.taken) == (order.first, order.taken as usize));
        let first = match (history, paused) {
            _ if order.taken == 0 => self.start(place, 0, work.seed, order)?,
            (Some(history), _) => match self.rebuild(&mut work, place, history, &mut outlet)? {
                Some(rebuilt) => rebuilt,
                None => return Ok(false),
            },
            (None, Some((_, paused))) => Rollout { episode: 0, ..paused },
            (None, None) => fail!("this simulator does not hold the episode that it was to go on with"),
        };
        let mut unsent = Unsent { rollouts: vec![first], finished: Vec::new() };
        let rolled = self.take_steps(&mut work, place, &mut unsent, &mut outlet);
        // The episodes that ended before a failure are sent too, which shows the learner the one that failed.
        rolled.and(outlet.send(unsent.take(self.widths)))?;
        self.paused.extend(unsent.rollouts.pop().map(|rollout| (place, (order.first + rollout.episode as u64, rollout))));
        Ok(true)
    }

    fn take_steps(&mut self, work: &mut Work, place: usize, unsent: &mut Unsent, outlet: &mut Outlet) -> Result<()> {
        let order = work.order;
        for left in (0..order.steps.unwrap_or(0)).rev() {
            self.step(work, place, &mut unsent.rollouts, None)?;
            if let Some(segment) = self.finish_step(place, &mut unsent.rollouts[0], order.cut)? {
                let next = segment.place + 1;
                unsent.finished.push(segment);
                unsent.rollouts.clear();
                if next == order.count || left == 0 {
                    break;
                }
                unsent.rollouts.push(self.start(place, next as usize, work.seed, order)?);
            }
            if left > 0 && outlet.is_due(self.seats[place].observation.bytes()) {
                outlet.send(unsent.take(self.widths))?;
            }
        }
        Ok(())
    }

    /// Starts the order's first episode, and takes the actions of its `history` again. None if they lead elsewhere this time.
    fn rebuild(&mut self, work: &mut Work, place: usize, history: &History, outlet: &mut Outlet) -> Result<Option<Rollout>> {
        let order = work.order;
        let mut rollouts = [self.start(place, 0, work.seed, order)?];
        for action in history.actions.chunks_exact(self.slots.len()) {
            self.step(work, place, &mut rollouts, Some(action))?;
            let [rollout] = &mut rollouts;
            if self.finish_step(place, rollout, order.cut)?.is_some() {
                return Ok(None);
            }
            // The learner has these steps, and needs only to hear that the simulator is alive.
            rollout.steps = self.widths.cut(&rollout.steps, 1..1);
            rollout.sent = rollout.taken;
            if outlet.is_due(0) {
                outlet.send(Vec::new())?;
            }
        }
        let [rollout] = rollouts;
        let is_same = rollout.taken == order.taken as usize && self.widths.checksum(&rollout.steps) == history.checksum;
        Ok(is_same.then_some(rollout))
    }
}
