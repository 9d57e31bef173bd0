//! Python code that runs in the middle of a command: utilities, regressors, observers and signal handlers.

use crate::frames::{Columns, columns, frame};
use fitgrad::{Observer, OfFeatures, Rule, UtilityMaker};
use fitgrad_common::{Error, Result};
use fitgrad_files::log::Answer;
use fitgrad_learner::offline::estimate::literal::Regressor;
use fitgrad_learner::utility::{Layout, Tangent, Utility};
use numpy::ndarray::Array2;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, ToPyArray};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The first exception of a command. It stops the command, and is raised when that returns.
#[derive(Clone, Default)]
pub(crate) struct Raised(Arc<Mutex<Option<(PyErr, Error)>>>);

impl Raised {
    fn slot(&self) -> MutexGuard<'_, Option<(PyErr, Error)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn take(&self) -> Option<PyErr> {
        self.slot().take().map(|(raised, _)| raised)
    }

    /// Fails if something has been raised.
    fn check(&self) -> Result<()> {
        self.slot().as_ref().map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// Runs `call` with the GIL, unless something has been raised already.
    fn call<T>(&self, call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
        self.check()?;
        Python::attach(|py| py.check_signals().and_then(|()| call(py)).map_err(|raised| self.keep(py, raised)))
    }

    /// Keeps what was `raised`, unless something came before it. Returns the error that stops the command.
    pub(crate) fn keep(&self, py: Python, raised: PyErr) -> Error {
        let is_interrupt = raised.is_instance_of::<PyKeyboardInterrupt>(py);
        let error = if is_interrupt { Error::Interrupted } else { Error::Failure(raised.to_string()) };
        self.slot().get_or_insert((raised, error)).1.clone()
    }

    /// Calls `callback` with the JSON of each update's record. The run stops if that raises, or returns `False`.
    pub(crate) fn callback(&self, callback: Py<PyAny>) -> Observer {
        let raised = self.clone();
        Box::new(move |update| match raised.call(|py| callback.bind(py).call1((update.record.to_string(),))?.is_truthy()) {
            Ok(true) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        })
    }

    /// Calls `rule` with columns of states. It returns whether it gives probabilities, and its own columns.
    pub(crate) fn rule(&self, rule: Py<PyAny>) -> Rule {
        let raised = self.clone();
        Box::new(move |states| {
            raised.call(|py| {
                let (has_probabilities, answer): (bool, Columns) = rule.bind(py).call1((columns(py, states)?,))?.extract()?;
                frame(answer).map(if has_probabilities { Answer::Probabilities } else { Answer::Actions })
            })
        })
    }

    /// Calls `bar` a few times a second, with the share of the budget that is spent and the status.
    pub(crate) fn bar(&self, bar: Py<PyAny>) -> Observer {
        let (raised, mut due) = (self.clone(), Instant::now());
        Box::new(move |update| {
            if Instant::now() >= due {
                _ = raised.call(|py| bar.call1(py, (update.spent, update.status)));
                due = Instant::now() + Duration::from_millis(200);
            }
            ControlFlow::Continue(())
        })
    }

    /// Says whether to stop. Taking the GIL can mean waiting for another thread, so signals are looked at only now and then.
    pub(crate) fn watch(&self) -> Box<dyn Fn() -> bool> {
        let (raised, looked) = (self.clone(), Cell::new(Instant::now()));
        Box::new(move || {
            if looked.get().elapsed() > Duration::from_millis(50) {
                _ = raised.call(|_| Ok(()));
                looked.set(Instant::now());
            }
            raised.slot().is_some()
        })
    }
}

/// A user's utility of the pairs' occupancy.
pub(crate) struct Custom {
    adapter: Py<PyAny>,
    pairs: usize,
    raised: Raised,
}

impl Custom {
    /// `make` takes the labels, the pairs and T, and returns an object with `value` and `gradient` over the pairs.
    pub(crate) fn maker(make: Py<PyAny>, raised: Raised) -> UtilityMaker {
        Box::new(move |layout: &Layout, _| {
            let table = &layout.table;
            let adapter = raised.call(|py| make.call1(py, (&table.states, &table.actions, &table.pairs, layout.total)))?;
            Ok(Arc::new(Self { adapter, pairs: layout.pairs(), raised: raised.clone() }))
        })
    }

    /// Every pair gets a little mass, so that a user's logarithms and quotients stay finite.
    fn positive(&self, occupancy: &[f64]) -> Vec<f64> {
        let floor = 1e-10 * occupancy[..self.pairs].iter().sum::<f64>().max(1.0) / self.pairs as f64;
        occupancy[..self.pairs].iter().map(|mass| mass.max(0.0) + floor).collect()
    }
}

impl Utility for Custom {
    fn value(&self, occupancy: &[f64]) -> f64 {
        let call =
            |py: Python| self.adapter.call_method1(py, "value", (PyArray1::from_vec(py, self.positive(occupancy)),))?.extract(py);
        self.raised.call(call).unwrap_or(0.0)
    }

    fn tangent(&self, occupancy: &[f64], _slack: f64) -> Tangent {
        let at = self.positive(occupancy);
        let call = |py: Python| {
            let gradient = self.adapter.bind(py).call_method1("gradient", (at.to_pyarray(py),))?;
            Ok(gradient.extract::<PyReadonlyArray1<f64>>()?.as_array().to_vec())
        };
        let mut shadow_reward = self.raised.call(call).unwrap_or_default();
        shadow_reward.resize(occupancy.len(), 0.0);
        Tangent::touching(&at, self.value(occupancy), shadow_reward)
    }

    fn check(&self) -> Result<()> {
        self.raised.check()
    }
}

/// A user's utility of expected features, behind `fitgrad._utility.call_flat`.
pub(crate) struct Featured {
    pub adapter: Py<PyAny>,
    pub raised: Raised,
}

impl Featured {
    fn call(&self, method: &str, arrays: &[&[f64]], count: Option<usize>) -> Result<Vec<f64>> {
        self.raised.call(|py| {
            let arrays: Vec<_> = arrays.iter().map(|array| array.to_pyarray(py)).collect();
            let found = self.adapter.bind(py).call1((method, arrays, count))?;
            Ok(found.extract::<PyReadonlyArray1<f64>>()?.as_array().to_vec())
        })
    }
}

impl OfFeatures for Featured {
    fn features(&self, count: usize, observations: &[f64], actions: &[f64]) -> Result<Vec<f64>> {
        self.call("features", &[observations, actions], Some(count))
    }

    fn value(&self, expected: &[f64]) -> Result<f64> {
        self.call("value", &[expected], None).map(|found| found[0])
    }

    fn gradient(&self, expected: &[f64]) -> Result<Vec<f64>> {
        self.call("gradient", &[expected], None)
    }
}

/// A regressor in the style of scikit-learn.
pub(crate) struct Scikit {
    pub fit_predict: Py<PyAny>,
    pub raised: Raised,
}

impl Regressor for Scikit {
    fn fit_predict(&mut self, inputs: &Array2<f64>, targets: &Array2<f64>, queries: &Array2<f64>) -> Result<Array2<f64>> {
        self.raised.call(|py| {
            let found =
                self.fit_predict.bind(py).call1((inputs.to_pyarray(py), targets.to_pyarray(py), queries.to_pyarray(py)))?;
            Ok(found.extract::<PyReadonlyArray2<f64>>()?.as_array().as_standard_layout().into_owned())
        })
    }
}
