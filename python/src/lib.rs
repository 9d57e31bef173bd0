//! `fitgrad._native`: the commands and policies, for the Python package.

mod callbacks;
mod frames;
mod numbers;
mod options;
mod policy;
mod simulator;

use callbacks::{Custom, Featured, Raised, Scikit};
use fitgrad::{Config, Context, OwnUtility};
use fitgrad_common::Error;
use frames::{Columns, frame};
use policy::Policy;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::{ffi::OsString, sync::Arc};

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
    py.detach(|| {
        fitgrad::main(
            arguments,
            Context {
                host: simulator::host(None, Raised::default()),
                is_hosted: simulator::is_registered,
                program,
                supervises_actor: true,
                ..Context::default()
            },
        )
    })
}

/// What no command line can hold. It is `fitgrad._command.Objects`.
#[derive(FromPyObject)]
struct Objects<'py> {
    program: Vec<OsString>,
    factory: Vec<u8>,
    instance: Option<Py<PyAny>>,
    /// Each with whether it is of features.
    utilities: Vec<(Py<PyAny>, bool)>,
    data: Option<Columns<'py>>,
    data_episodes: Option<Vec<u64>>,
    policy: Option<Py<Policy>>,
    baseline: Option<Py<Policy>>,
    rule: Option<Py<PyAny>>,
    baseline_rule: Option<Py<PyAny>>,
    regressor: Option<Py<PyAny>>,
    callback: Option<Py<PyAny>>,
    bar: Option<Py<PyAny>>,
}

/// Runs a command without the GIL, and returns its result as JSON.
#[pyfunction]
fn execute(py: Python, command: &str, keywords: &Bound<PyDict>, objects: Objects) -> PyResult<String> {
    let config = Config::from_options(command, options::options(keywords)?).map_err(exception)?;
    let Objects {
        program,
        factory,
        instance,
        utilities,
        data,
        data_episodes,
        policy,
        baseline,
        rule,
        baseline_rule,
        regressor,
        callback,
        bar,
    } = objects;
    let (raised, data) = (Raised::default(), data.map(frame).transpose()?);
    let [policy, baseline] = [policy, baseline].map(|policy| policy.map(|policy| policy.borrow(py).stored()));
    let outcome = py.detach(|| {
        let maker = |(adapter, is_of_features)| match is_of_features {
            true => OwnUtility::OfFeatures(Arc::new(Featured { adapter, raised: raised.clone() })),
            false => OwnUtility::OfPairs(Custom::maker(adapter, raised.clone())),
        };
        let context = Context {
            has_actor_threads: false,
            steps_here: instance.is_some(),
            supervises_actor: false,
            host: simulator::host(instance, raised.clone()),
            is_hosted: simulator::is_registered,
            shows_progress: bar.is_some(),
            observers: bar.map(|bar| raised.bar(bar)).into_iter().chain(callback.map(|call| raised.callback(call))).collect(),
            program,
            interrupted: raised.watch(),
            factory,
            utilities: utilities.into_iter().map(maker).collect(),
            data,
            data_episodes,
            policy,
            baseline,
            rule: rule.map(|rule| raised.rule(rule)),
            baseline_rule: baseline_rule.map(|rule| raised.rule(rule)),
            regressor: regressor.map(|fit_predict| Box::new(Scikit { fit_predict, raised: raised.clone() }) as _),
        };
        fitgrad::execute(config, context)
    });
    raised.take().map_or_else(|| outcome.map(|outcome| outcome.json.to_string()).map_err(exception), Err)
}

/// The names of a command's options.
#[pyfunction]
fn option_names(command: &str) -> PyResult<Vec<String>> {
    Config::names(command).map_err(exception)
}

/// Whether `name` is that of a built-in environment.
#[pyfunction]
fn is_built_in(name: &str) -> bool {
    fitgrad_actor::environments::NAMES.contains(&name)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Policy, execute, is_built_in, main, option_names};
}
