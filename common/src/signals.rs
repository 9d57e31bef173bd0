//! The numbers that steps give, and the values that they can take.

use crate::episodes::{Episodes, Steps};
use crate::{Result, fail};
use serde::{Deserialize, Serialize};

/// A signal that a step did not give. It counts as 0, and its sign tells it from a 0 that was given.
pub const ABSENT: f64 = -0.0;
/// A signal that has been absent for this many steps is taken not to exist. A hundredth of them gets a warning.
const LONGEST_ABSENCE: u64 = 100_000;

/// Which signals any step has given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Attendance {
    has_appeared: Vec<bool>,
    steps: u64,
}

impl Attendance {
    /// Whether any step has given the signal at this `position`.
    pub fn has(&self, position: usize) -> bool {
        position == 0 || self.has_appeared.get(position) == Some(&true)
    }

    /// Takes `episodes` of these `signals`. Fails if one that is not `optional` has never appeared, and enough steps have passed
    /// or these `are_last`.
    pub fn observe(&mut self, signals: &[Signal], optional: &[String], episodes: &Episodes, are_last: bool) -> Result<()> {
        let values = match &episodes.steps {
            Steps::Table(steps) => &steps.signals,
            Steps::Vector(steps) => &steps.signals,
        };
        let before = self.steps;
        self.steps += episodes.step_count() as u64;
        self.has_appeared.resize(signals.len(), false);
        for (j, (signal, has_appeared)) in signals.iter().zip(&mut self.has_appeared).enumerate().skip(1) {
            *has_appeared =
                *has_appeared || values.iter().skip(j).step_by(signals.len()).any(|x| x.to_bits() != ABSENT.to_bits());
            if *has_appeared || optional.contains(&signal.name) {
                continue;
            }
            if are_last || self.steps >= LONGEST_ABSENCE {
                fail!(
                    "the environment's info has no `{}` in any of {} steps; check the name, or give it as 0",
                    signal.name,
                    self.steps
                );
            } else if (before..self.steps).contains(&(LONGEST_ABSENCE / 100)) {
                tracing::warn!("no step's info has had `{}` so far; the run will fail if none does", signal.name);
            }
        }
        Ok(())
    }
}

/// A number that each step gives, such as a reward or a cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    /// Its name.
    pub name: String,
    /// Its least and greatest possible value, if they are declared.
    pub range: Option<(f64, f64)>,
    /// The same for each kind of step, if that is declared too.
    pub by_kind: Option<Ranges>,
}

impl Signal {
    /// A signal with the same range on every step.
    pub fn new(name: impl Into<String>, range: Option<(f64, f64)>) -> Self {
        Self { name: name.into(), range, by_kind: None }
    }

    /// What is declared of each kind of step.
    pub fn ranges(&self) -> Option<Ranges> {
        self.by_kind.or(self.range.map(|range| Ranges { ongoing: range, last: range }))
    }
}

/// The least and greatest of a number on two kinds of step. A kind that never occurs has `(∞, -∞)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// On the steps after which an episode goes on.
    pub ongoing: (f64, f64),
    /// On those that terminate it.
    pub last: (f64, f64),
}

impl Default for Ranges {
    fn default() -> Self {
        Self { ongoing: (f64::INFINITY, f64::NEG_INFINITY), last: (f64::INFINITY, f64::NEG_INFINITY) }
    }
}

fn hull(a: (f64, f64), b: (f64, f64)) -> (f64, f64) {
    (a.0.min(b.0), a.1.max(b.1))
}

impl Ranges {
    /// Makes room for a step with this `value`.
    #[inline]
    pub fn include(&mut self, value: f64, is_last: bool) {
        let range = if is_last { &mut self.last } else { &mut self.ongoing };
        *range = hull(*range, (value, value));
    }

    /// The narrowest ranges that hold both.
    pub fn union(self, other: Self) -> Self {
        Self { ongoing: hull(self.ongoing, other.ongoing), last: hull(self.last, other.last) }
    }

    /// The range over all steps.
    pub fn overall(self) -> (f64, f64) {
        hull(self.ongoing, self.last)
    }

    /// Whether any step terminates.
    pub fn can_end(self) -> bool {
        self.last.0 <= self.last.1
    }

    /// The ranges of an offset within `offsets`, plus the sum of weight × number over `terms`.
    pub fn of_sum(offsets: (f64, f64), terms: impl IntoIterator<Item = (f64, Self)>) -> Self {
        let add = |sum: (f64, f64), weight: f64, (low, high): (f64, f64)| match weight {
            _ if low > high || sum.0 > sum.1 => (f64::INFINITY, f64::NEG_INFINITY),
            0.0.. => (sum.0 + weight * low, sum.1 + weight * high),
            _ => (sum.0 + weight * high, sum.1 + weight * low),
        };
        terms.into_iter().fold(Self { ongoing: offsets, last: offsets }, |sum, (weight, term)| Self {
            ongoing: add(sum.ongoing, weight, term.ongoing),
            last: add(sum.last, weight, term.last),
        })
    }

    /// The least and greatest total over steps that weigh `time` in all, of which a last one weighs at most `last_weight`.
    pub fn of_total(self, time: f64, last_weight: f64) -> (f64, f64) {
        let most = |ongoing: f64, last: f64| {
            // A last step takes the place of an ongoing one.
            last_weight * (last - ongoing.max(0.0)).max(0.0) + if ongoing > 0.0 && time > 0.0 { ongoing * time } else { 0.0 }
        };
        (-most(-self.ongoing.0, -self.last.0), most(self.ongoing.1, self.last.1))
    }
}
