//! The numbers that options take. Each is read and checked by one parser, wherever it was written.

use serde::de::{Deserializer, Error};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// A whole number within bounds, which may be written as `2000000`, `2_000_000` or `2e6`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Whole<const LEAST: u64, const MOST: u64>(pub u64);

/// A count of steps, episodes or the like.
pub(crate) type Count = Whole<1, 1_000_000_000_000_000>;

impl<const LEAST: u64, const MOST: u64> FromStr for Whole<LEAST, MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.replace('_', "");
        let in_float_form = || digits.parse::<f64>().ok().filter(|x| (0.0..=1e15).contains(x) && x.fract() == 0.0);
        let number = digits.parse().ok().or_else(|| in_float_form().map(|x| x as u64));
        let within = number.filter(|number| (LEAST..=MOST).contains(number));
        within.map(Self).ok_or_else(|| format!("it must be a whole number from {LEAST} to {MOST}"))
    }
}

impl<'de, const LEAST: u64, const MOST: u64> Deserialize<'de> for Whole<LEAST, MOST> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        parsed(source)
    }
}

/// A finite number from 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Amount(pub f64);

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (0.0..=1e15).contains(number));
        number.map(Self).ok_or_else(|| "it must be a number from 0 to 1e15".to_owned())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        parsed(source)
    }
}

/// A finite number of either sign.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Real(pub f64);

impl FromStr for Real {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().ok().filter(|number: &f64| number.is_finite()).map(Self).ok_or_else(|| "it must be a number".to_owned())
    }
}

impl<'de> Deserialize<'de> for Real {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        parsed(source)
    }
}

/// Reads a value as its flag would.
pub(crate) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(source: D) -> Result<T, D::Error> {
    String::deserialize(source)?.parse().map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_read_in_any_usual_spelling_and_without_rounding() {
        for text in ["2000000", "2_000_000", "2e6", "2000000.0"] {
            assert_eq!(text.parse(), Ok::<Count, _>(Whole(2_000_000)));
        }
        assert_eq!("9007199254740993".parse(), Ok(Whole::<0, { u64::MAX }>(9_007_199_254_740_993)));
        for text in ["0", "-1", "1.5", "1e16", "many"] {
            assert!(text.parse::<Count>().is_err(), "{text}");
        }
    }
}
