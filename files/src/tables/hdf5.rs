//! HDF5 files as D4RL writes them: arrays with a row for each step, at the top and in the group `infos`.

use super::frame::{Column, Frame, Frames};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use hdf5_reader::error::Error;
use hdf5_reader::{Dataset, Datatype, H5Type, Hdf5File, SliceInfo, SliceInfoElem, VarLenKind, dtype_element_size};
use std::path::Path;

/// A file is read in frames of about this many numbers.
const FRAME_NUMBERS: u64 = 1 << 22;

/// A number of any stored type.
#[derive(Clone)]
struct Number(f64);

impl H5Type for Number {
    fn hdf5_type() -> Datatype {
        f64::hdf5_type()
    }

    fn from_bytes(bytes: &[u8], kind: &Datatype) -> Result<Self, Error> {
        let number = match *kind {
            Datatype::Enum { ref base, .. } => return Self::from_bytes(bytes, base),
            Datatype::FixedPoint { size: 1, signed: true, .. } => i8::from_bytes(bytes, kind)?.into(),
            Datatype::FixedPoint { size: 2, signed: true, .. } => i16::from_bytes(bytes, kind)?.into(),
            Datatype::FixedPoint { size: 4, signed: true, .. } => i32::from_bytes(bytes, kind)?.into(),
            Datatype::FixedPoint { signed: true, .. } => i64::from_bytes(bytes, kind)? as f64,
            Datatype::FixedPoint { size: 1, .. } => u8::from_bytes(bytes, kind)?.into(),
            Datatype::FixedPoint { size: 2, .. } => u16::from_bytes(bytes, kind)?.into(),
            Datatype::FixedPoint { size: 4, .. } => u32::from_bytes(bytes, kind)?.into(),
            Datatype::FixedPoint { .. } => u64::from_bytes(bytes, kind)? as f64,
            Datatype::FloatingPoint { size: 4, .. } => f32::from_bytes(bytes, kind)?.into(),
            _ => f64::from_bytes(bytes, kind)?,
        };
        Ok(Self(number))
    }

    fn element_size(kind: &Datatype) -> usize {
        dtype_element_size(kind).unwrap_or(1)
    }
}

/// The columns of these `count` rows of `dataset`, from row `first`.
pub(crate) fn columns(dataset: &Dataset, first: u64, count: u64) -> Result<Vec<Vec<f64>>, Error> {
    let mut rows = SliceInfo::all(dataset.ndim());
    rows.selections.iter_mut().take(1).for_each(|own| *own = SliceInfoElem::Slice { start: first, end: first + count, step: 1 });
    let values = dataset.read_slice::<Number>(&rows)?.into_raw_vec_and_offset().0;
    let width = dataset.shape().iter().skip(1).product::<u64>() as usize;
    Ok((0..width).map(|i| values.iter().skip(i).step_by(width).map(|number| number.0).collect()).collect())
}

/// The bytes of each row of `dataset`, if it is a list of byte strings.
pub(crate) fn byte_strings(dataset: &Dataset) -> Result<Vec<Vec<u8>>, Error> {
    match (dataset.dtype(), dataset.shape()) {
        (Datatype::VarLen { kind: VarLenKind::Sequence, .. }, _) => {
            let references = dataset.read_raw_bytes()?;
            references.chunks(dataset.vlen_reference_size()).map(|one| dataset.resolve_vlen_reference_bytes(one, 1)).collect()
        }
        (Datatype::FixedPoint { size: 1, .. }, &[_, length]) if length > 0 => {
            Ok(dataset.read_raw_bytes()?.chunks(length as usize).map(<[u8]>::to_vec).collect())
        }
        _ => Ok(Vec::new()),
    }
}

/// The name, the dataset and the shape of each array of numbers.
fn arrays(file: &Hdf5File) -> Result<Vec<(String, Dataset, Vec<u64>)>, Error> {
    let mut found: Vec<(String, _, _)> = Vec::new();
    for group in [Ok(file.root_group()?), file.group("infos")].into_iter().flatten() {
        for name in group.member_names()?.1 {
            let dataset = group.dataset(&name)?;
            let shape = dataset.shape().to_vec();
            let has_numbers =
                matches!(dataset.dtype(), Datatype::FixedPoint { .. } | Datatype::FloatingPoint { .. } | Datatype::Enum { .. });
            if !shape.is_empty() && has_numbers && found.iter().all(|(known, ..)| *known != name) {
                found.push((name, dataset, shape));
            }
        }
    }
    Ok(found)
}

pub(super) fn frames(path: &Path) -> Result<Frames> {
    let file = Hdf5File::open(path).or_refuse("not an HDF5 file")?;
    let mut arrays = arrays(&file).or_refuse("it is damaged")?;
    let Some(rows) = arrays.iter().find(|(name, ..)| name.to_lowercase().starts_with("action")).map(|(.., shape)| shape[0])
    else {
        refuse!("it has no array `actions` at its top, as D4RL's files do; pandas' and d3rlpy's HDF5 files are not read");
    };
    arrays.retain(|(.., shape)| shape[0] == rows);
    let width = arrays.iter().map(|(.., shape)| shape[1..].iter().fold(1u64, |size, &side| size.saturating_mul(side)));
    let width = width.fold(0, u64::saturating_add);
    if width > FRAME_NUMBERS {
        refuse!("a step has {width} numbers, and the limit is {FRAME_NUMBERS}");
    }
    let length = FRAME_NUMBERS / width.max(1);
    Ok(Box::new((0..rows).step_by(length as usize).map(move |first| {
        let mut frame = Frame { rows: length.min(rows - first) as usize, columns: Vec::new() };
        for (name, dataset, _) in &arrays {
            let parts = columns(dataset, first, frame.rows as u64).or_refuse(format_args!("array `{name}`"))?;
            let is_vector = parts.len() > 1;
            let flags = matches!(dataset.dtype(), Datatype::Enum { .. });
            frame.extend(name, is_vector, parts.into_iter().map(if flags { Column::Flags } else { Column::Numbers }));
        }
        Ok(frame)
    })))
}
