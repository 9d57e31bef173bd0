//! Observations in the type that their environment gave them, so that bytes stay small and doubles stay exact.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The type of a number in an observation, from the narrowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    /// A whole number from 0 to 255, or a boolean.
    Byte,
    /// An `f32`.
    #[default]
    Single,
    /// An `f64`.
    Double,
}

/// The numbers of some observations, row after row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Observations {
    /// Of [`Element::Byte`].
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Of [`Element::Single`].
    Singles(Vec<f32>),
    /// Of [`Element::Double`].
    Doubles(Vec<f64>),
}

/// Evaluates an expression on the vector inside some [`Observations`], whatever its type.
#[macro_export]
macro_rules! with_numbers {
    ($observations:expr, $numbers:ident => $body:expr) => {
        match $observations {
            $crate::observations::Observations::Bytes($numbers) => $body,
            $crate::observations::Observations::Singles($numbers) => $body,
            $crate::observations::Observations::Doubles($numbers) => $body,
        }
    };
}

/// A number of an observation as a double.
#[inline(always)]
pub fn widen(number: impl Into<f64>) -> f64 {
    number.into()
}

impl Default for Observations {
    fn default() -> Self {
        Self::Singles(Vec::new())
    }
}

impl Observations {
    /// No observations yet, of this type.
    pub fn new(element: Element) -> Self {
        match element {
            Element::Byte => Self::Bytes(Vec::new()),
            Element::Single => Self::Singles(Vec::new()),
            Element::Double => Self::Doubles(Vec::new()),
        }
    }

    /// Their type.
    pub fn element(&self) -> Element {
        match self {
            Self::Bytes(_) => Element::Byte,
            Self::Singles(_) => Element::Single,
            Self::Doubles(_) => Element::Double,
        }
    }

    /// How many numbers there are.
    pub fn len(&self) -> usize {
        with_numbers!(self, numbers => numbers.len())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        with_numbers!(self, numbers => size_of_val(&numbers[..]))
    }

    /// One number.
    #[inline]
    pub fn at(&self, place: usize) -> f64 {
        with_numbers!(self, numbers => widen(numbers[place]))
    }

    /// Appends `values`. Bytes become doubles if a value is not a byte, since simulators do stray from what they declare.
    #[inline]
    pub fn push<T: Copy + Into<f64>>(&mut self, values: &[T]) {
        let values = values.iter().map(|&x| widen(x));
        match self {
            Self::Bytes(bytes) if values.clone().all(|x| f64::from(x as u8) == x) => bytes.extend(values.map(|x| x as u8)),
            Self::Bytes(bytes) => *self = Self::Doubles(bytes.iter().map(|&x| x.into()).chain(values).collect()),
            Self::Singles(singles) => singles.extend(values.map(|x| x as f32)),
            Self::Doubles(doubles) => doubles.extend(values),
        }
    }

    /// The same for bytes, which are copied as they are if they can be.
    pub fn push_bytes(&mut self, values: &[u8]) {
        match self {
            Self::Bytes(bytes) => bytes.extend_from_slice(values),
            _ => self.push(values),
        }
    }

    /// Removes all numbers, and keeps their type and their room.
    pub fn clear(&mut self) {
        with_numbers!(self, numbers => numbers.clear());
    }

    /// Appends these `places` of `other`. Without numbers of its own, this takes the other's type.
    pub fn append(&mut self, other: &Self, places: Range<usize>) {
        if self.is_empty() && self.element() != other.element() {
            *self = Self::new(other.element());
        }
        match (self, other) {
            (Self::Bytes(own), Self::Bytes(more)) => own.extend(&more[places]),
            (Self::Singles(own), Self::Singles(more)) => own.extend(&more[places]),
            (Self::Doubles(own), Self::Doubles(more)) => own.extend(&more[places]),
            (own, more) => with_numbers!(more, numbers => own.push(&numbers[places])),
        }
    }

    /// Takes out of `mask`, which is empty if it allows all, the options whose numbers at `places` are zero.
    #[inline]
    pub fn narrow_mask(&self, places: Option<Range<usize>>, mask: &mut Vec<bool>) {
        if let Some(places) = places {
            mask.resize(places.len(), true);
            mask.iter_mut().zip(places).for_each(|(is_allowed, place)| *is_allowed &= self.at(place) != 0.0);
        }
    }

    /// Makes room for `more` numbers.
    pub fn reserve(&mut self, more: usize) {
        with_numbers!(self, numbers => numbers.reserve_exact(more));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_stay_bytes_until_a_value_is_not_one() {
        let mut observations = Observations::new(Element::Byte);
        observations.push(&[0.0, 255.0]);
        assert_eq!(observations.bytes(), 2);
        observations.push(&[-1.5]);
        assert_eq!(observations, Observations::Doubles(vec![0.0, 255.0, -1.5]));
    }
}
