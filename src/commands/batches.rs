//! The episodes of `evaluate` and `collect`, each of which runs to its own end.

use crate::context::Context;
use crate::terminal::Progress;
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::signals::Attendance;
use fitgrad_common::work::Order;
use fitgrad_learner::ends::{Ends, longest_probe, were_cut};
use std::time::{Duration, Instant};

/// They are numbered from here, so that they are other episodes than training with the same seed has.
const FIRST_EPISODE: u64 = 1 << 62;
/// With no time limit, an episode may take this many steps before it counts as endless, or as many as all would if they were cut.
const PATIENCE: u64 = 100_000;
/// Batches grow until one has this many steps, or takes this long.
const BATCH_STEPS: usize = 50_000;
const BATCH_TIME: Duration = Duration::from_millis(100);

/// Gives batches of episodes, each with the step at which they were to be cut.
pub(super) struct Batches<'a> {
    rollouts: &'a mut Rollouts,
    context: &'a Context,
    /// The signals that need never appear.
    optional: &'a [String],
    total: u64,
    done: u64,
    /// The episodes of the next batch.
    count: u64,
    cut: u32,
    /// The least cut for endless episodes, until one has been found.
    fallback: Option<u32>,
    ends: Ends,
    attendance: Attendance,
    progress: Progress,
}

impl<'a> Batches<'a> {
    /// `total` episodes, which go no further than `cut` if that `is_declared`. Otherwise only endless ones may be cut so early.
    pub(super) fn new(rollouts: &'a mut Rollouts, total: u64, cut: u32, is_declared: bool, context: &'a Context) -> Self {
        let patience = PATIENCE.max(total.saturating_mul(cut.into())).min(longest_probe(rollouts.spec()).into()) as u32;
        let fallback = (!is_declared && patience > cut).then_some(cut);
        Self {
            rollouts,
            context,
            optional: &[],
            total,
            done: 0,
            count: 1,
            cut: fallback.map_or(cut, |_| patience),
            fallback,
            ends: Ends::default(),
            attendance: Attendance::default(),
            progress: Progress::new(true, 2.0),
        }
    }

    /// The same, where the `optional` signals need never appear.
    pub(super) fn allowing(self, optional: &'a [String]) -> Self {
        Self { optional, ..self }
    }

    /// Which signals have appeared.
    pub(super) fn attendance(&self) -> &Attendance {
        &self.attendance
    }

    fn roll_out(&mut self, count: u32) -> Result<Episodes> {
        self.context.check()?;
        let episodes = self.rollouts.run(Order::new(FIRST_EPISODE + self.done, count, self.cut))?;
        let Some(least) = self.fallback else { return Ok(episodes) };
        for (&length, was_cut) in episodes.lengths.iter().zip(were_cut(&episodes, self.cut)) {
            if was_cut {
                // The new cut is past all the ends before this episode, so no result depends on the size of the batches.
                (self.cut, self.fallback) = (self.ends.cut_from(least, None).min(self.cut), None);
                return self.roll_out(count);
            }
            self.ends.add(length, false);
        }
        Ok(episodes)
    }

    fn batch(&mut self) -> Result<(Episodes, u32)> {
        let (count, started) = (self.count.min(self.total - self.done), Instant::now());
        self.progress.show(self.done as f64 / self.total as f64, || format!("{} of {} episodes", self.done, self.total));
        let episodes = self.roll_out(count as u32)?;
        self.done += count;
        if episodes.step_count() < BATCH_STEPS && started.elapsed() < BATCH_TIME {
            self.count *= 2;
        }
        episodes.check(self.rollouts.spec())?;
        self.attendance.observe(&self.rollouts.spec().signals, self.optional, &episodes, self.done == self.total)?;
        Ok((episodes, self.cut))
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<(Episodes, u32)>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.done < self.total).then(|| self.batch())
    }
}
