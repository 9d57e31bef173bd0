//! HDF5 files as D4RL writes them: arrays with a row for each step, at the top and in the group `infos`.

use super::frame::{Column, Frame, Frames};
use crate::error::Context;
use crate::{Result, refuse};
use hdf5_pure::{DType, Dataset, Error, File};
use std::path::Path;

/// A file is read in frames of about this many numbers.
const FRAME_NUMBERS: u64 = 1 << 22;

/// The columns of these `count` rows of `dataset`, from row `first`.
pub(crate) fn columns(dataset: &Dataset, first: u64, count: u64) -> Result<Vec<Vec<f64>>, Error> {
    let values = match dataset.dtype()? {
        DType::Enum(_) => dataset.read_raw_rows(first, count)?.into_iter().map(f64::from).collect::<Vec<_>>(),
        _ => dataset.read_f64_rows(first, count)?,
    };
    let width = dataset.shape()?.iter().skip(1).product::<u64>() as usize;
    Ok((0..width).map(|i| values.iter().skip(i).step_by(width).copied().collect()).collect())
}

/// The name, the dataset and the shape of each array of numbers.
fn arrays(file: &File) -> Result<Vec<(String, Dataset, Vec<u64>)>, Error> {
    let mut found: Vec<(String, _, _)> = Vec::new();
    for group in [Ok(file.root()), file.group("infos")].into_iter().flatten() {
        for name in group.datasets()? {
            let dataset = group.dataset(&name)?;
            let (shape, kind) = (dataset.shape()?, dataset.dtype()?);
            let is_other = matches!(kind, DType::String | DType::VariableLengthString | DType::Compound(_) | DType::Other(_));
            if !shape.is_empty() && !is_other && found.iter().all(|(known, ..)| *known != name) {
                found.push((name, dataset, shape));
            }
        }
    }
    Ok(found)
}

pub(super) fn frames(path: &Path) -> Result<Frames> {
    let file = File::open_streaming(path).or_refuse("not an HDF5 file")?;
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
            let flags = matches!(dataset.dtype(), Ok(DType::Enum(_)));
            frame.extend(name, is_vector, parts.into_iter().map(if flags { Column::Flags } else { Column::Numbers }));
        }
        Ok(frame)
    })))
}
