//! Episodes as packed columns of the narrowest type that fits.

use crate::wire::{self, Floats, Integers, batch};
use bytes::Bytes;
use fitgrad_common::episodes::{Episodes, Steps, TableSteps, VectorSteps};
use fitgrad_common::observations::Observations;
use fitgrad_common::spaces::Spec;
use fitgrad_common::{Result, fail};

fn bytes<T: Copy, const N: usize>(values: &[T], encode: impl Fn(T) -> [u8; N]) -> Bytes {
    values.iter().map(|&value| encode(value)).collect::<Vec<_>>().into_flattened().into()
}

fn values<T, const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> T) -> Result<Vec<T>> {
    let (whole, []) = bytes.as_chunks() else { fail!("a column ends within a value") };
    Ok(whole.iter().map(|&value| decode(value)).collect())
}

fn pack_integers(column: &[u32]) -> Option<Integers> {
    let (width, values) = match column.iter().fold(0, |bits, value| bits | value) {
        0..=0xff => (1, bytes(column, |value| [value as u8])),
        0x100..=0xffff => (2, bytes(column, |value| (value as u16).to_le_bytes())),
        _ => (4, bytes(column, u32::to_le_bytes)),
    };
    Some(Integers { width, values })
}

fn integers(column: Option<Integers>) -> Result<Vec<u32>> {
    let column = column.unwrap_or_default();
    match column.width {
        1 => values(&column.values, |[value]| value.into()),
        2 => values(&column.values, |value| u16::from_le_bytes(value).into()),
        4 => values(&column.values, u32::from_le_bytes),
        width => fail!("a column has integers of {width} bytes"),
    }
}

fn pack_floats<T: Copy + Into<f64>>(column: &[T]) -> Option<Floats> {
    let survives = |narrow: fn(f64) -> f64| column.iter().all(|&x| narrow(x.into()).to_bits() == x.into().to_bits());
    let (width, values) = if survives(|x| (x as i8).into()) {
        (1, bytes(column, |x| (x.into() as i8).to_le_bytes()))
    } else if size_of::<T>() == 4 || survives(|x| (x as f32).into()) {
        (4, bytes(column, |x| (x.into() as f32).to_le_bytes()))
    } else {
        (8, bytes(column, |x| x.into().to_le_bytes()))
    };
    Some(Floats { width, values })
}

fn floats<T>(column: Option<Floats>, convert: impl Fn(f64) -> T) -> Result<Vec<T>> {
    let column = column.unwrap_or_default();
    match column.width {
        1 => values(&column.values, |x| convert(i8::from_le_bytes(x).into())),
        4 => values(&column.values, |x| convert(f32::from_le_bytes(x).into())),
        8 => values(&column.values, |x| convert(f64::from_le_bytes(x))),
        width => fail!("a column has floats of {width} bytes"),
    }
}

fn pack_observations(column: &Observations) -> Floats {
    match column {
        Observations::Bytes(column) => Floats { width: 1, values: Bytes::copy_from_slice(column) },
        Observations::Singles(column) => Floats { width: 4, values: bytes(column, f32::to_le_bytes) },
        Observations::Doubles(column) => Floats { width: 8, values: bytes(column, f64::to_le_bytes) },
    }
}

fn observations(column: Floats) -> Result<Observations> {
    match column.width {
        1 => Ok(Observations::Bytes(column.values.into())),
        4 => values(&column.values, f32::from_le_bytes).map(Observations::Singles),
        8 => values(&column.values, f64::from_le_bytes).map(Observations::Doubles),
        width => fail!("a column has observations of {width} bytes"),
    }
}

pub(crate) fn pack(episodes: &Episodes) -> wire::Batch {
    let (signals, steps) = match &episodes.steps {
        Steps::Table(steps) => {
            let table = wire::TableSteps {
                outcomes: pack_integers(&steps.outcomes),
                pair: pack_integers(&steps.pair),
                next: pack_integers(&steps.next.iter().map(|next| next.wrapping_add(1)).collect::<Vec<_>>()),
                barred: pack_integers(&steps.barred),
            };
            (&steps.signals, batch::Steps::Table(table))
        }
        Steps::Vector(steps) => {
            let vector = wire::VectorSteps {
                observations: Some(pack_observations(&steps.observations)),
                actions: pack_floats(&steps.actions),
                log_probabilities: pack_floats(&steps.log_probabilities),
                masks: steps.masks.clone(),
                terminated: steps.terminated.clone(),
            };
            (&steps.signals, batch::Steps::Vector(vector))
        }
    };
    wire::Batch { lengths: pack_integers(&episodes.lengths), signals: pack_floats(signals), steps: Some(steps) }
}

/// The episodes of `batch`, checked against `spec`.
pub(crate) fn unpack(batch: wire::Batch, spec: &Spec) -> Result<Episodes> {
    let signals = floats(batch.signals, |x| x)?;
    let steps = match batch.steps {
        Some(batch::Steps::Table(steps)) => Steps::Table(TableSteps {
            outcomes: integers(steps.outcomes)?,
            pair: integers(steps.pair)?,
            next: integers(steps.next)?.into_iter().map(|next| next.wrapping_sub(1)).collect(),
            signals,
            barred: integers(steps.barred)?,
        }),
        Some(batch::Steps::Vector(steps)) => Steps::Vector(VectorSteps {
            observations: observations(steps.observations.unwrap_or_default())?,
            actions: floats(steps.actions, |x| x as f32)?,
            signals,
            log_probabilities: floats(steps.log_probabilities, |x| x as f32)?,
            masks: steps.masks,
            terminated: steps.terminated,
        }),
        None => fail!("a batch has no steps"),
    };
    let episodes = Episodes { lengths: integers(batch.lengths)?, steps };
    episodes.check(spec).map(|()| episodes)
}
