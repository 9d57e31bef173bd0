//! What all of a run's episodes have shown of the values that signals take, and of how episodes end.

use crate::problem::Problem;
use fitgrad_common::episodes::{DONE, Episodes, Steps, spans};
use fitgrad_common::signals::{Attendance, Ranges, Signal};
use fitgrad_common::spaces::{Spaces, Spec};
use serde::{Deserialize, Serialize};

/// The extremes of the steps so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seen {
    ranges: Vec<Ranges>,
    /// The longest episode that the environment cut short by itself.
    own_limit: Option<u32>,
    /// A table's first start, and how many episodes have had it, or zero once one has had another.
    start: Option<(u32, f64)>,
    /// Which signals have appeared.
    #[serde(default)]
    pub attendance: Attendance,
}

impl Seen {
    /// Takes `episodes`, which were to be cut at `cut`.
    pub fn observe(&mut self, spec: &Spec, episodes: &Episodes, cut: u32) {
        let before = std::mem::take(&mut self.ranges);
        let mut ranges = before.clone();
        ranges.resize(spec.signals.len(), Ranges::default());
        let mut include = |signals: &[f64], is_last| ranges.iter_mut().zip(signals).for_each(|(own, &x)| own.include(x, is_last));
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            let has_ended = episodes.terminated(episode, &span);
            if !has_ended && span.len() < cut as usize {
                self.own_limit = self.own_limit.max(Some(span.len() as u32));
            }
            if let (Steps::Table(steps), Spaces::Table(table)) = (&episodes.steps, &spec.spaces) {
                let state = table.pairs[steps.pair[steps.outcomes[span.start] as usize] as usize].0;
                let again = |(first, count)| (first, if first == state && count > 0.0 { count + 1.0 } else { 0.0 });
                self.start = Some(self.start.map_or((state, 1.0), again));
            }
            if let Steps::Vector(steps) = &episodes.steps {
                let rows = steps.signals[span.start * spec.signals.len()..].chunks_exact(spec.signals.len()).take(span.len());
                rows.enumerate().for_each(|(step, signals)| include(signals, has_ended && step + 1 == span.len()));
            }
        }
        if let Steps::Table(steps) = &episodes.steps {
            steps.next.iter().enumerate().for_each(|(outcome, &next)| include(steps.signals_of(outcome), next == DONE));
        }
        for (j, signal) in spec.signals.iter().enumerate() {
            if contradicts(ranges[j], signal) && !before.get(j).is_some_and(|&seen| contradicts(seen, signal)) {
                let (low, high) = ranges[j].overall();
                tracing::warn!("`{}` has been from {low} to {high}, outside its --range, so no bound rests on that", signal.name);
            }
        }
        self.ranges = ranges;
    }

    /// What each signal can be: as declared, and as seen. Only a declaration by kind of step says that episodes can end.
    pub(crate) fn ranges(&self, spec: &Spec) -> Vec<Ranges> {
        let of = |(j, signal): (usize, &Signal)| {
            let seen = self.ranges.get(j).copied().unwrap_or_default();
            let mut declared = signal.ranges().unwrap_or_default();
            if signal.by_kind.is_none() && !seen.can_end() {
                declared.last = seen.last;
            }
            seen.union(declared)
        };
        spec.signals.iter().enumerate().map(of).collect()
    }

    /// The position and the name of each of `problem`'s signals, but for tracked keys that no step has had.
    pub fn reported<'a>(&'a self, problem: &'a Problem) -> impl Iterator<Item = (usize, &'a str)> {
        let signals = problem.spec.signals.iter().enumerate();
        let shown = signals
            .filter(|(position, signal)| self.attendance.has(*position) || !problem.settings.tracked.contains(&signal.name));
        shown.map(|(position, signal)| (position, signal.name.as_str()))
    }

    /// The least and the greatest reward that any step has paid.
    pub fn rewards(&self) -> Ranges {
        self.ranges.first().copied().unwrap_or_default()
    }

    /// Whether every signal has kept to what is declared of it.
    pub(crate) fn is_as_declared(&self, spec: &Spec) -> bool {
        !self.ranges.iter().zip(&spec.signals).any(|(&seen, signal)| contradicts(seen, signal))
    }

    /// The number of episodes, if all have started in one state of a table.
    pub(super) fn same_starts(&self) -> f64 {
        self.start.map_or(0.0, |(_, count)| count)
    }

    /// The most steps that an episode has, if it is cut at `cut`.
    pub(crate) fn longest(&self, cut: u32) -> u32 {
        cut.min(self.own_limit.unwrap_or(cut))
    }
}

fn contradicts(seen: Ranges, signal: &Signal) -> bool {
    signal.range.is_some_and(|(low, high)| seen.overall().0 < low || seen.overall().1 > high)
}
