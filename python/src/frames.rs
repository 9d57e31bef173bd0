//! Tables of named columns, to and from Python.

use fitgrad_files::tables::frame::{Column, Frame};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Each column is an array of doubles or of booleans, or a list of text.
pub(crate) type Columns<'py> = Vec<(String, Bound<'py, PyAny>)>;

pub(crate) fn frame(columns: Columns) -> PyResult<Frame> {
    let mut frame = Frame::default();
    for (name, values) in columns {
        let rows = values.len()?;
        if !frame.columns.is_empty() && rows != frame.rows {
            return Err(PyValueError::new_err(format!("column `{name}` has {rows} rows, and the others {}", frame.rows)));
        }
        frame.rows = rows;
        let column = match (values.extract::<PyReadonlyArray1<f64>>(), values.extract::<PyReadonlyArray1<bool>>()) {
            (Ok(numbers), _) => Column::Numbers(numbers.as_array().to_vec()),
            (_, Ok(flags)) => Column::Flags(flags.as_array().iter().map(|&flag| flag.into()).collect()),
            _ => Column::Texts(values.extract()?),
        };
        frame.columns.push((name, column));
    }
    Ok(frame)
}

/// Booleans of which some are missing stay doubles.
pub(crate) fn columns(py: Python<'_>, frame: Frame) -> PyResult<Columns<'_>> {
    let values = |column| match column {
        Column::Flags(flags) if !flags.iter().any(|flag| flag.is_nan()) => {
            PyArray1::from_iter(py, flags.iter().map(|&flag| flag != 0.0)).into_bound_py_any(py)
        }
        Column::Numbers(numbers) | Column::Flags(numbers) => PyArray1::from_vec(py, numbers).into_bound_py_any(py),
        Column::Texts(texts) => texts.into_bound_py_any(py),
        Column::Unreadable(problem) => Err(PyValueError::new_err(problem)),
    };
    frame.columns.into_iter().map(|(name, column)| Ok((name, values(column)?))).collect()
}
