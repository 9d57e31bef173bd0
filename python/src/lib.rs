//! `fitgrad._native`: the commands and policies, for the Python package.

mod callbacks;
mod policy;
mod simulator;

use callbacks::{Custom, Raised, Scikit};
use fitgrad::{Config, Context, UtilityMaker};
use fitgrad_common::Error;
use fitgrad_common::files::frame::{Column, Frame};
use numpy::PyReadonlyArray1;
use policy::Policy;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::ffi::OsString;

fn exception(error: Error) -> PyErr {
    match error {
        Error::Input(text) => PyValueError::new_err(text),
        Error::Failure(text) => PyRuntimeError::new_err(text),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
    }
}

/// Runs the `fitgrad` command, and returns its exit code. `program` starts this program again.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>, program: Vec<OsString>) -> u8 {
    py.detach(|| fitgrad::main(arguments, Context { host: simulator::host, program, ..Context::default() }))
}

fn frame(columns: Vec<(String, Bound<PyAny>)>) -> PyResult<Frame> {
    let mut frame = Frame::default();
    for (name, values) in columns {
        if !frame.columns.is_empty() && values.len()? != frame.rows {
            return Err(PyValueError::new_err(format!(
                "column `{name}` has {} rows, and the others {}",
                values.len()?,
                frame.rows
            )));
        }
        frame.rows = values.len()?;
        let column = match values.extract::<PyReadonlyArray1<f64>>() {
            Ok(numbers) => Column::Numbers(numbers.as_array().to_vec()),
            Err(_) => Column::Texts(values.extract()?),
        };
        frame.columns.push((name, column));
    }
    Ok(frame)
}

/// Runs a command without the GIL. Its options and its result are JSON objects.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn execute(
    py: Python,
    command: &str,
    options: &str,
    program: Vec<OsString>,
    factory: Vec<u8>,
    utilities: Vec<Py<PyAny>>,
    data: Option<Vec<(String, Bound<PyAny>)>>,
    policy: Option<PyRef<Policy>>,
    regressor: Option<Py<PyAny>>,
) -> PyResult<String> {
    let options = serde_json::from_str(options).map_err(|error| PyValueError::new_err(error.to_string()))?;
    let config = Config::from_options(command, options).map_err(exception)?;
    let (raised, data, policy) = (Raised::default(), data.map(frame).transpose()?, policy.map(|policy| policy.inner.clone()));
    let outcome = py.detach(|| {
        let maker = |make| -> UtilityMaker { Custom::maker(make, raised.clone()) };
        let context = Context {
            host: simulator::host,
            program,
            interrupted: raised.watch(),
            factory,
            utilities: utilities.into_iter().map(maker).collect(),
            data,
            policy,
            regressor: regressor.map(|fit_predict| Box::new(Scikit { fit_predict, raised: raised.clone() }) as _),
        };
        fitgrad::execute(config, context)
    });
    raised.take().map_or_else(|| outcome.map(|outcome| outcome.json.to_string()).map_err(exception), Err)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Policy, execute, main};
}
