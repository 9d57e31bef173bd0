//! Steps a Gymnasium environment. `fitgrad._gym` makes and describes it; each step is one call from here.

use fitgrad_actor::environments::{Simulator, View};
use fitgrad_common::observations::Element;
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Actions, Axis, Part, VectorSpaces};
use fitgrad_common::work::Hosted;
use fitgrad_common::{Error, Result};
use numpy::{PyArray1, PyArrayDyn, PyArrayMethods};
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Appends the numbers of an observation. Dictionaries go by sorted key, whatever order they were built in.
pub(crate) fn flatten(value: &Bound<PyAny>, numbers: &mut Vec<f64>) -> PyResult<()> {
    if value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() {
        numbers.push(value.extract()?);
    } else if let Ok(array) = value.cast::<PyArray1<f32>>() {
        numbers.extend(array.try_readonly()?.as_array().iter().map(|&x| f64::from(x)));
    } else if let Ok(array) = value.cast::<PyArrayDyn<f64>>() {
        numbers.extend(array.try_readonly()?.as_array());
    } else if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
        value.try_iter()?.try_for_each(|part| flatten(&part?, numbers))?;
    } else if let Ok(parts) = value.cast::<PyDict>() {
        let keys = parts.keys();
        keys.sort()?;
        keys.iter().try_for_each(|key| flatten(&value.get_item(key)?, numbers))?;
    } else if let Some(astype) = value.getattr_opt(intern!(value.py(), "astype"))? {
        flatten(&astype.call1(("float64",))?, numbers)?;
    } else {
        return Err(PyTypeError::new_err(format!("the observation {value:?} is not made of numbers")));
    }
    Ok(())
}

/// What `fitgrad._gym.make` returns.
#[derive(FromPyObject)]
struct Made {
    reset: Py<PyAny>,
    step: Py<PyAny>,
    /// Whether each axis is whole, and its least and greatest value.
    axes: Vec<(bool, f64, f64)>,
    actions: Vec<(bool, f64, f64)>,
    /// The name, the shape and the bytes of a number of each array in an observation.
    parts: Vec<(String, Vec<usize>, usize)>,
    /// Each signal's key in `info`, and whether it must be there.
    signals: Vec<(Py<PyString>, bool)>,
    time_limit: Option<u32>,
    has_masks: bool,
}

fn axis(&(whole, low, high): &(bool, f64, f64)) -> Axis {
    if whole { Axis::Whole(low as i64, (high - low + 1.0) as u32) } else { Axis::between(low, high) }
}

/// An exception as Python would print it.
fn traceback(py: Python, error: &PyErr) -> String {
    let frames = error.traceback(py).and_then(|frames| frames.format().ok());
    format!("{}{error}", frames.unwrap_or_default())
}

fn attached(call: impl FnOnce(Python) -> PyResult<()>) -> Result<()> {
    Python::attach(|py| call(py).map_err(|error| Error::Failure(format!("the environment failed:\n{}", traceback(py, &error)))))
}

pub(crate) fn host(hosted: &Hosted) -> Result<Box<dyn Simulator>> {
    Python::attach(|py| {
        let arguments = (&hosted.id, &hosted.arguments, &hosted.signals, PyBytes::new(py, &hosted.factory));
        let made = py.import("fitgrad._gym").and_then(|module| module.call_method1("make", arguments));
        let made = made.map_err(|error| Error::Failure(format!("cannot make the environment:\n{}", traceback(py, &error))))?;
        // Text in place of an environment says what is wrong with the user's choice.
        if let Ok(refusal) = made.extract::<String>() {
            return Err(Error::Input(refusal));
        }
        made.extract::<Made>().map(|made| Box::new(made) as _).map_err(|error| Error::Failure(error.to_string()))
    })
}

impl Made {
    fn show(&self, observation: &Bound<PyAny>, info: &Bound<PyAny>, view: &mut View) -> PyResult<()> {
        view.observation.clear();
        flatten(observation, &mut view.observation)?;
        view.mask.clear();
        if let Some(mask) = info.cast::<PyDict>()?.get_item(intern!(info.py(), "action_mask"))?.filter(|_| self.has_masks) {
            let mut numbers = Vec::new();
            flatten(&mask, &mut numbers)?;
            view.mask.extend(numbers.iter().map(|&allowed| allowed != 0.0));
        }
        Ok(())
    }
}

impl Simulator for Made {
    fn describe(&self) -> (VectorSpaces, Vec<Signal>, Option<u32>) {
        let bounds = |part| if let Axis::Real(bounds) = axis(part) { bounds } else { None };
        let actions = match self.actions.first().map(axis) {
            Some(Axis::Whole(start, count)) => Actions::numbered(start, count as usize),
            _ => Actions::Box(self.actions.iter().map(bounds).collect()),
        };
        let names = std::iter::once("reward".to_owned()).chain(self.signals.iter().map(|signal| signal.0.to_string()));
        let signals = names.map(|name| Signal::new(name, None)).collect();
        let part = |(name, shape, bytes): (String, Vec<usize>, usize)| {
            let element = match bytes {
                1 => Element::Byte,
                4 => Element::Single,
                _ => Element::Double,
            };
            Part { name, shape, element }
        };
        let parts = self.parts.iter().cloned().map(part).collect();
        (VectorSpaces { axes: self.axes.iter().map(axis).collect(), actions, parts }, signals, self.time_limit)
    }

    fn has_masks(&self) -> bool {
        self.has_masks
    }

    fn reset(&mut self, seed: u32, view: &mut View) -> Result<()> {
        attached(|py| {
            let answer = self.reset.bind(py).call((), Some(&[(intern!(py, "seed"), seed)].into_py_dict(py)?))?;
            let (observation, info): (Bound<PyAny>, Bound<PyAny>) = answer.extract()?;
            self.show(&observation, &info, view)
        })
    }

    fn step(&mut self, action: &[f32], view: &mut View) -> Result<()> {
        attached(|py| {
            let answer = match self.actions[0] {
                (true, start, _) => self.step.bind(py).call1((start as i64 + action[0] as i64,))?,
                _ => self.step.bind(py).call1((PyArray1::from_slice(py, action),))?,
            };
            let [observation, reward, terminated, truncated, info]: [Bound<PyAny>; 5] = answer.extract()?;
            (view.terminated, view.truncated) = (terminated.is_truthy()?, truncated.is_truthy()?);
            view.signals.clear();
            flatten(&reward, &mut view.signals)?;
            for (name, required) in &self.signals {
                view.signals.push(match info.cast::<PyDict>()?.get_item(name)? {
                    Some(value) => value.extract()?,
                    None if *required => return Err(PyKeyError::new_err(format!("a step's info has no `{name}`: it is {info}"))),
                    None => 0.0,
                });
            }
            self.show(&observation, &info, view)
        })
    }
}
