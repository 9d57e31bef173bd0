//! The actions of a network, and how they become an environment's.
//!
//! A network's action is some *choices*, each among its own *options*, and then some real components. It is held as the
//! position of each choice, followed by the components. Its size grows with the number of parts, never with their product.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A range of whole numbers is a choice if it has at most this many. A longer one is a real component, rounded.
const MOST_OPTIONS: f64 = 16.0;
/// A bound this far from zero stands for none, as libraries write it.
const UNBOUNDED: f64 = 1e9;

/// The least and the greatest value of a component, if it has both.
pub type Bounds = Option<(f32, f32)>;

/// The actions of an environment with vector observations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Actions {
    /// One of these labels.
    Discrete(Vec<String>),
    /// A vector, each component clipped to its bounds if it has them.
    Box(Vec<Bounds>),
    /// Several choices, or any beside a vector. They are drawn independently.
    Factored {
        /// The number of options of each choice.
        choices: Vec<u32>,
        /// The bounds of each real component.
        bounds: Vec<Bounds>,
    },
}

impl Actions {
    /// `count` actions, labelled by whole numbers from `start`.
    pub fn numbered(start: i64, count: usize) -> Self {
        Self::Discrete((start..).take(count).map(|action| action.to_string()).collect())
    }

    /// Where each choice lies among the options of all.
    #[inline]
    pub fn choices(&self) -> impl Iterator<Item = Range<usize>> + Clone + '_ {
        let (only, several) = match self {
            Self::Discrete(labels) => (Some(labels.len()), &[][..]),
            Self::Box(_) => (None, &[][..]),
            Self::Factored { choices, .. } => (None, &choices[..]),
        };
        only.into_iter().chain(several.iter().map(|&count| count as usize)).scan(0, |end, count| {
            *end += count;
            Some(*end - count..*end)
        })
    }

    /// The options of all choices.
    #[inline]
    pub fn options(&self) -> usize {
        match self {
            Self::Discrete(labels) => labels.len(),
            Self::Box(_) => 0,
            Self::Factored { choices, .. } => choices.iter().map(|&count| count as usize).sum(),
        }
    }

    /// The bounds of each real component.
    #[inline]
    pub fn bounds(&self) -> &[Bounds] {
        match self {
            Self::Discrete(_) => &[],
            Self::Box(bounds) | Self::Factored { bounds, .. } => bounds,
        }
    }

    /// How many numbers hold one action.
    #[inline]
    pub fn width(&self) -> usize {
        match self {
            Self::Discrete(_) => 1,
            Self::Box(bounds) => bounds.len(),
            Self::Factored { choices, bounds } => choices.len() + bounds.len(),
        }
    }

    /// The number of options and real components.
    #[inline]
    pub fn count(&self) -> usize {
        self.options() + self.bounds().len()
    }

    /// The real components of one `action`.
    #[inline]
    pub fn components<'a>(&self, action: &'a [f32]) -> &'a [f32] {
        &action[self.width() - self.bounds().len()..self.width()]
    }

    /// The slots that these actions fill by themselves. Labels that do not count upwards become their positions.
    pub(crate) fn slots(&self) -> Vec<Slot> {
        let first = match self {
            Self::Discrete(labels) => labels[0].parse().ok().filter(|&first| *self == Self::numbered(first, labels.len())),
            _ => None,
        };
        let choices = self.choices().map(|choice| Slot::Choice { first: first.unwrap_or(0), count: choice.len() as u32 });
        let real =
            |bounds: &Bounds| bounds.map_or(Slot::real(f64::MIN, f64::MAX), |(low, high)| Slot::real(low.into(), high.into()));
        choices.chain(self.bounds().iter().map(real)).collect()
    }
}

impl std::fmt::Display for Actions {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let range =
            |bounds: &Bounds| bounds.map_or("an unbounded number".into(), |(low, high)| format!("a number from {low} to {high}"));
        let parts: Vec<String> = match self {
            Self::Discrete(labels) => return write!(out, "the actions {}", crate::error::listed(labels)),
            _ => self
                .choices()
                .map(|choice| format!("a choice of {}", choice.len()))
                .chain(self.bounds().iter().map(range))
                .collect(),
        };
        write!(out, "actions of {}", crate::error::listed(parts))
    }
}

/// The centre and half-width that map a component's bounds to `[-1, 1]`.
#[inline]
pub fn unit_scale(bounds: Bounds) -> (f64, f64) {
    bounds.map_or((0.0, 1.0), |(low, high)| (f64::from(low + high) / 2.0, f64::from(high - low) / 2.0))
}

/// One number of an environment's action.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    /// One of some whole numbers, in no order that matters.
    Choice {
        /// The first of them.
        first: i64,
        /// How many there are.
        count: u32,
    },
    /// A quantity.
    Quantity {
        /// Its least value.
        low: f64,
        /// Its greatest.
        high: f64,
        /// Whether it is a whole number.
        is_whole: bool,
    },
}

impl Slot {
    /// A real number. The bounds may be infinite, or equal.
    pub fn real(low: f64, high: f64) -> Self {
        Self::Quantity { low: low.max(f64::MIN), high: high.min(f64::MAX), is_whole: false }
    }

    /// A whole number from `low` to `high`.
    pub fn whole(low: f64, high: f64) -> Self {
        // Beyond this, doubles skip whole numbers.
        let [low, high] = [low, high].map(|bound| bound.clamp(-9e15, 9e15));
        match high - low + 1.0 {
            count @ 1.0..=MOST_OPTIONS => Self::Choice { first: low as i64, count: count as u32 },
            _ => Self::Quantity { low, high, is_whole: true },
        }
    }

    /// The number that it gets for a network's `value`.
    #[inline]
    pub fn filled(self, value: f32) -> f64 {
        match self {
            Self::Choice { first, .. } => (first + value as i64) as f64,
            Self::Quantity { low, high, is_whole } => f64::from(if is_whole { value.round() } else { value }).clamp(low, high),
        }
    }

    /// The bounds within which a network acts. Each whole number gets an equal share of them.
    fn bounds(self) -> Option<Bounds> {
        let Self::Quantity { low, high, is_whole } = self else { return None };
        let room = if is_whole { 0.5 } else { 0.0 };
        Some(
            Some(((low - room) as f32, (high + room) as f32))
                .filter(|ends| low > -UNBOUNDED && high < UNBOUNDED && ends.0 < ends.1),
        )
    }
}

/// Where each of `slots` is in a network's action.
pub fn places(slots: &[Slot]) -> impl Iterator<Item = usize> + '_ {
    let is_choice = |slot: &Slot| matches!(slot, Slot::Choice { .. });
    slots.iter().scan([slots.iter().filter(|slot| is_choice(slot)).count(), 0], move |next, slot| {
        next[usize::from(is_choice(slot))] += 1;
        Some(next[usize::from(is_choice(slot))] - 1)
    })
}

/// Appends the numbers that a network's `action` puts in `slots`. Each is one that its slot allows.
pub fn realise(slots: &[Slot], action: &[f32], numbers: &mut Vec<f64>) {
    numbers.extend(slots.iter().zip(places(slots)).map(|(slot, place)| slot.filled(action[place])));
}

/// An environment's action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Form {
    /// Its numbers, in order.
    pub slots: Vec<Slot>,
    /// The arrays, tuples and dictionaries that hold them, as the Python package describes those. Empty for a number or a vector.
    pub nesting: String,
}

impl Form {
    /// The actions by which a network fills it.
    pub fn actions(&self) -> Actions {
        let count = |slot: &Slot| if let Slot::Choice { count, .. } = slot { Some(*count) } else { None };
        let choices: Vec<u32> = self.slots.iter().filter_map(count).collect();
        let bounds = self.slots.iter().filter_map(|slot| slot.bounds()).collect();
        match self.slots[..] {
            [Slot::Choice { first, count }] => Actions::numbered(first, count as usize),
            _ if choices.is_empty() => Actions::Box(bounds),
            _ => Actions::Factored { choices, bounds },
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.slots.iter().all(
            |slot| !matches!(slot, Slot::Quantity { low, high, .. } if low.partial_cmp(high).is_none_or(|order| order.is_gt())),
        )
    }

    /// Whether its actions alone say all that it does.
    pub(crate) fn is_plain(&self) -> bool {
        let is_plain = |slot: &Slot| match *slot {
            Slot::Choice { .. } => self.slots.len() == 1,
            Slot::Quantity { low, high, is_whole } => {
                let kept = slot.bounds().flatten().map(|(low, high)| (f64::from(low), f64::from(high)));
                !is_whole && (kept == Some((low, high)) || low < -3e38 && high > 3e38)
            }
        };
        self.nesting.is_empty() && self.slots.iter().all(is_plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_action_keeps_the_order_and_the_bounds_of_its_slots() {
        let slots = vec![Slot::real(0.0, f64::INFINITY), Slot::whole(-1.0, 1.0), Slot::real(2.0, 2.0), Slot::whole(0.0, 99.0)];
        let form = Form { slots, nesting: String::new() };
        assert_eq!(form.actions(), Actions::Factored { choices: vec![3], bounds: vec![None, None, Some((-0.5, 99.5))] });
        let mut numbers = Vec::new();
        realise(&form.slots, &[2.0, -3.0, 0.1, 99.5], &mut numbers);
        realise(&form.slots, &[0.0, 7.5, 9.0, 41.4], &mut numbers);
        assert_eq!(numbers, [0.0, 1.0, 2.0, 99.0, 7.5, -1.0, 2.0, 41.0]);
    }
}
