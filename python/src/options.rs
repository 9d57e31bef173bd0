//! Keywords as the typed options of a command.

use fitgrad::Options;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use serde_json::{Value, json};

/// No option is nested more deeply than a list of mappings to pairs.
const DEEPEST: usize = 4;

fn convert(value: &Bound<PyAny>, depth: usize) -> PyResult<Option<Value>> {
    let inner = |part: &Bound<PyAny>| convert(part, depth + 1);
    Ok(if depth > DEEPEST {
        None
    } else if value.is_none() {
        Some(Value::Null)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Some(flag.is_true().into())
    } else if value.is_instance_of::<PyString>() || value.hasattr("__fspath__")? {
        Some(value.extract::<std::path::PathBuf>()?.to_string_lossy().into())
    } else if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() {
        // What JSON has no number for goes as text, and its option says what is wrong with it.
        let text = value.str()?.to_string();
        Some(text.parse::<serde_json::Number>().map_or(text.into(), Value::Number))
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.try_iter()?.map(|item| inner(&item?)).collect::<PyResult<Option<_>>>()?
    } else if let Ok(mapping) = value.cast::<PyMapping>() {
        // A pair to each object, since an object has no order.
        let pair = |item: Bound<PyAny>| {
            let (key, value): (Bound<PyAny>, Bound<PyAny>) = item.extract()?;
            Ok(inner(&value)?.map(|value| json!({ key.to_string(): value })))
        };
        mapping.items()?.iter().map(pair).collect::<PyResult<Option<_>>>()?
    } else if value.hasattr("tolist")? {
        inner(&value.call_method0("tolist")?)?
    } else {
        None
    })
}

pub(crate) fn options(keywords: &Bound<PyDict>) -> PyResult<Options> {
    let option = |(name, value): (Bound<PyAny>, Bound<PyAny>)| match convert(&value, 0)? {
        Some(converted) => Ok((name.to_string(), converted)),
        None => Err(PyTypeError::new_err(format!("`{name}` cannot be {value:?}; it takes numbers, text or paths"))),
    };
    keywords.iter().map(option).collect()
}
