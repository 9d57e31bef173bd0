//! Where to cut episodes, in an environment that declares no time limit.
//!
//! An episode runs to its own end. But some tasks have none, and must still restart. So the usual cut is well past the longest
//! episode that has ended, and while episodes outlast it, a *probe* now and then gets a far later one.

use crate::objective::LONGEST_EPISODE;
use crate::problem::Problem;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::spaces::{Spaces, Spec};
use serde::{Deserialize, Serialize};

/// The usual cut is at least this many times the longest episode that has ended by itself.
const HEADROOM: u32 = 4;
/// Each probe is this many times as long as the one before,
const GROWTH: f64 = 8.0;
/// and at most this many times as long as the run so far.
const REACH: f64 = 2.0;
/// The share of a budget that the last probe of the stream may take. A longer episode would leave no room to assess one.
pub(crate) const STREAMED_SHARE: f64 = 0.45;
/// The same for a round, during which nothing is learned.
pub(crate) const ROUND_SHARE: f64 = STREAMED_SHARE / GROWTH;
/// A probe's observations hold at most this many numbers.
const MOST_NUMBERS: usize = 1 << 28;

/// What episodes have shown of their ends.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ends {
    /// The longest episode that has ended by itself,
    pub(crate) longest: u32,
    /// and the longest that has been cut.
    outlasted: u32,
    /// The latest cut so far.
    latest: u32,
}

/// The most steps of a probe in an environment that declares `spec`.
pub fn longest_probe(spec: &Spec) -> u32 {
    let axes = if let Spaces::Vector(spaces) = &spec.spaces { spaces.axes.len() } else { 1 };
    LONGEST_EPISODE.min((MOST_NUMBERS / axes.max(1)) as u32)
}

/// For each of `episodes`, whether it was still going at its `cut`.
pub fn were_cut(episodes: &Episodes, cut: u32) -> impl Iterator<Item = bool> {
    spans(&episodes.lengths)
        .enumerate()
        .map(move |(episode, span)| span.len() >= cut as usize && !episodes.terminated(episode, &span))
}

impl Ends {
    /// Takes an episode of this `length`, which `was_cut` or else ended by itself.
    pub fn add(&mut self, length: u32, was_cut: bool) {
        let longest = if was_cut { &mut self.outlasted } else { &mut self.longest };
        *longest = length.max(*longest);
    }

    /// Takes `episodes` that were to be cut at `cut`.
    pub(crate) fn observe(&mut self, episodes: &Episodes, cut: u32) {
        self.latest = self.latest.max(cut);
        for (&length, was_cut) in episodes.lengths.iter().zip(were_cut(episodes, cut)) {
            self.add(length, was_cut);
        }
    }

    /// The usual cut: the `declared` end if there is one, and otherwise no earlier than `least`.
    pub fn cut_from(self, least: u32, declared: Option<u32>) -> u32 {
        declared.unwrap_or(least.max(self.longest.saturating_mul(HEADROOM)).min(LONGEST_EPISODE))
    }

    /// The usual cut for `problem`.
    pub(crate) fn cut(self, problem: &Problem) -> u32 {
        self.cut_from(problem.cut(), problem.objective.end(problem.spec.time_limit))
    }

    /// The cut of a probe after this many `steps`, if one is due. It takes at most this `share` of a budget.
    pub(crate) fn probe(self, problem: &Problem, steps: u64, share: f64) -> Option<u32> {
        let of_budget = problem.settings.budget.steps.map_or(f64::INFINITY, |all| share * all as f64);
        let last = of_budget.min(longest_probe(&problem.spec).into());
        let mut probes = std::iter::successors(Some(last), |probe| Some(probe / GROWTH)).take_while(|probe| *probe >= 1.0);
        let probe = probes.find(|probe| *probe <= REACH * steps as f64)? as u32;
        let probe = probe.min(problem.objective.end(problem.spec.time_limit).unwrap_or(probe));
        (self.outlasted > self.longest && probe > self.latest).then_some(probe)
    }
}
