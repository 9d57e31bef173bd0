//! The numbers of anything that NumPy can turn into numbers, and of tuples, lists and dictionaries of such things.

use fitgrad_common::observations::Observations;
use numpy::{Element, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};

/// The deepest nesting.
const DEEPEST: usize = 32;

static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
static NUMBER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Gives `push` the numbers of `value` in the order of their indices, if it is an array of `T`.
fn push_array<T: Element + Copy>(value: &Bound<PyAny>, push: impl FnOnce(&[T])) -> PyResult<bool> {
    let Ok(array) = value.cast::<PyArrayDyn<T>>() else { return Ok(false) };
    // A field of a record array may have strides that are no whole number of its elements.
    let copy = if array.is_c_contiguous() && array.is_aligned() { None } else { Some(value.call_method0("copy")?) };
    push(copy.as_ref().map_or(Ok(array), |copy| copy.cast::<PyArrayDyn<T>>())?.try_readonly()?.as_slice()?);
    Ok(true)
}

fn push_nested(value: &Bound<PyAny>, numbers: &mut Observations, depth: usize) -> PyResult<()> {
    let py = value.py();
    let mut inner = |part: PyResult<Bound<PyAny>>| push_nested(&part?, numbers, depth + 1);
    let is_array = value.is_instance_of::<PyUntypedArray>();
    let is_number = value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>();
    if is_number || !is_array && value.is_instance(NUMBER.import(py, "numpy", "number")?)? {
        numbers.push(&[value.extract::<f64>()?]);
    } else if depth > DEEPEST {
        return Err(PyTypeError::new_err(format!("a value is nested more than {DEEPEST} deep")));
    } else if is_array || !push_parts(value, &mut inner, depth)? {
        let is_pushed = push_array::<f32>(value, |all| numbers.push(all))?
            || push_array::<f64>(value, |all| numbers.push(all))?
            || push_array::<u8>(value, |all| numbers.push_bytes(all))?
            || push_array::<i64>(value, |all| numbers.push(&all.iter().map(|&x| x as f64).collect::<Vec<_>>()))?;
        if !is_pushed {
            // A boolean of NumPy's may be any byte, so it is never read as one of Rust's.
            let is_boolean = value.cast::<PyArrayDyn<bool>>().is_ok();
            let kind = if is_boolean { intern!(py, "uint8") } else { intern!(py, "float64") };
            let converted = AS_ARRAY.import(py, "numpy", "asarray")?.call1((value, kind));
            let array = converted
                .ok()
                .filter(|_| !value.is_none())
                .ok_or_else(|| PyTypeError::new_err(format!("{value:?} is not made of numbers")))?;
            _ = push_array::<u8>(&array, |all| numbers.push_bytes(all))? || push_array::<f64>(&array, |all| numbers.push(all))?;
        }
    }
    Ok(())
}

/// Shows `inner` the parts of `value`, if it is a container. Text within one has none.
fn push_parts<'py>(
    value: &Bound<'py, PyAny>,
    inner: &mut impl FnMut(PyResult<Bound<'py, PyAny>>) -> PyResult<()>,
    depth: usize,
) -> PyResult<bool> {
    if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
        value.try_iter()?.try_for_each(inner)?;
    } else if value.is_instance_of::<PyDict>()
        || !value.hasattr(intern!(value.py(), "dtype"))? && value.cast::<PyMapping>().is_ok()
    {
        let keys = value.cast::<PyMapping>()?.keys()?;
        keys.sort()?;
        keys.iter().try_for_each(|key| inner(value.get_item(key)))?;
    } else {
        return Ok(depth > 0 && value.is_instance_of::<PyString>());
    }
    Ok(true)
}

/// Appends the numbers of `value`. Dictionaries go by sorted key, whatever order they were built in.
pub(crate) fn push(value: &Bound<PyAny>, numbers: &mut Observations) -> PyResult<()> {
    push_nested(value, numbers, 0)
}

/// Appends the numbers of `value` to `doubles`.
pub(crate) fn push_doubles(value: &Bound<PyAny>, doubles: &mut Vec<f64>) -> PyResult<()> {
    let mut numbers = Observations::Doubles(std::mem::take(doubles));
    push(value, &mut numbers)?;
    if let Observations::Doubles(all) = numbers {
        *doubles = all;
    }
    Ok(())
}

/// Appends whether each number of `value` differs from zero. `None` has no numbers.
pub(crate) fn push_flags(value: &Bound<PyAny>, flags: &mut Vec<bool>) -> PyResult<()> {
    let mut doubles = Vec::new();
    if !value.is_none() {
        push_doubles(value, &mut doubles)?;
    }
    flags.extend(doubles.iter().map(|&number| number != 0.0));
    Ok(())
}
