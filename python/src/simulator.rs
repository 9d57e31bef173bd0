//! Steps a Gymnasium environment. `fitgrad._gym` makes and describes it; each step is one call from here.

use crate::callbacks::Raised;
use crate::numbers::{push, push_doubles, push_flags};
use fitgrad::SUCCESS;
use fitgrad_actor::environments::{Description, Environment, Host, Seat};
use fitgrad_common::actions::{Form, Slot};
use fitgrad_common::observations::Element;
use fitgrad_common::signals::{ABSENT, Signal};
use fitgrad_common::spaces::{Axis, Part};
use fitgrad_common::{Error, Result};
use numpy::PyArray1;
use pyo3::exceptions::{PyKeyboardInterrupt, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString};
use std::sync::{Arc, Once};

/// Some numbers that are alike: their kind (`choice`, `whole` or `real`), the least and the greatest, and how many there are.
type Run = (String, f64, f64, usize);

/// What `fitgrad._gym.make` returns.
#[derive(FromPyObject)]
struct Made {
    reset: Py<PyAny>,
    step: Py<PyAny>,
    close: Py<PyAny>,
    /// The environment's `action_masks`, if it has that method.
    masks: Option<Py<PyAny>>,
    axes: Vec<Run>,
    /// The name, the shape and the bytes of a number of each array in an observation.
    parts: Vec<(String, Vec<usize>, usize)>,
    slots: Vec<Run>,
    /// With none, `step` takes an integer or a vector of `float32`. With one, it takes the slots' numbers as doubles.
    nesting: String,
    /// Each signal's name, and its key in `info`.
    signals: Vec<(String, Py<PyString>)>,
    time_limit: Option<u32>,
    /// What the user should be told of how it was taken.
    notes: Vec<String>,
}

fn expand<T: Clone>(runs: &[Run], one: impl Fn(&str, f64, f64) -> T) -> Vec<T> {
    runs.iter().flat_map(|(kind, low, high, count)| std::iter::repeat_n(one(kind, *low, *high), *count)).collect()
}

/// An exception as Python would print it.
fn traceback(py: Python, error: &PyErr) -> String {
    let frames = error.traceback(py).and_then(|frames| frames.format().ok());
    format!("{}{error}", frames.unwrap_or_default())
}

/// An environment, and where a Ctrl-C that lands in its code is kept.
struct Simulator(Made, Raised);

impl Simulator {
    fn attached(&self, call: impl FnOnce(Python, &Made) -> PyResult<()>) -> Result<()> {
        Python::attach(|py| {
            call(py, &self.0).map_err(|error| match error.is_instance_of::<PyKeyboardInterrupt>(py) {
                true => self.1.keep(py, error),
                false => Error::Failure(format!("the environment failed:\n{}", traceback(py, &error))),
            })
        })
    }
}

/// Makes Gymnasium environments, or lends this one `instance`.
pub(crate) fn host(instance: Option<Py<PyAny>>, raised: Raised) -> Host {
    let told = Once::new();
    Arc::new(move |hosted| {
        Python::attach(|py| {
            let arguments =
                (&hosted.id, &hosted.arguments, &hosted.signals, PyBytes::new(py, &hosted.factory), &hosted.video, &instance);
            let made = py.import("fitgrad._gym").and_then(|module| module.call_method1("make", arguments));
            let made =
                made.map_err(|error| Error::Failure(format!("cannot make the environment:\n{}", traceback(py, &error))))?;
            // Text in place of an environment says what is wrong with the user's choice.
            if let Ok(refusal) = made.extract::<String>() {
                return Err(Error::Input(refusal));
            }
            let made: Made = made.extract().map_err(|error: PyErr| Error::Failure(error.to_string()))?;
            told.call_once(|| made.notes.iter().for_each(|note| tracing::info!(target: "fitgrad", "{note}")));
            Ok(Box::new(Simulator(made, raised.clone())) as _)
        })
    })
}

/// Whether Gymnasium has an environment of this `name`.
pub(crate) fn is_registered(name: &str) -> bool {
    Python::attach(|py| py.import("fitgrad._gym")?.call_method1("is_registered", (name,))?.is_truthy()).unwrap_or(false)
}

impl Made {
    fn show(&self, observation: &Bound<PyAny>, info: &Bound<PyDict>, seat: &mut Seat) -> PyResult<()> {
        push(observation, &mut seat.observation)?;
        match (info.get_item(intern!(info.py(), "action_mask"))?, &self.masks) {
            _ if self.slots.iter().all(|slot| slot.0 == "real") => Ok(()),
            (Some(mask), _) => push_flags(&mask, &mut seat.mask),
            (None, Some(masks)) if !seat.terminated => push_flags(&masks.bind(info.py()).call0()?, &mut seat.mask),
            _ => Ok(()),
        }
    }

    fn step_one(&self, py: Python, seat: &mut Seat) -> PyResult<()> {
        let step = self.step.bind(py);
        let answer = match (self.nesting.as_str(), self.slots[0].0.as_str()) {
            ("", "choice") => step.call1((seat.action[0] as i64,))?,
            ("", _) => step.call1((PyArray1::from_iter(py, seat.action.iter().map(|&x| x as f32)),))?,
            _ => step.call1((PyArray1::from_slice(py, &seat.action),))?,
        };
        let [observation, reward, terminated, truncated, info]: [Bound<PyAny>; 5] = answer.extract()?;
        let info = info.cast::<PyDict>()?;
        (seat.terminated, seat.truncated) = (terminated.is_truthy()?, truncated.is_truthy()?);
        push_doubles(&reward, &mut seat.signals)?;
        for (given, (name, key)) in (1..).zip(&self.signals) {
            match info.get_item(key)?.filter(|value| !value.is_none()) {
                // As in Stable-Baselines3, an episode's success is what its last step says.
                Some(value) if name == SUCCESS => {
                    seat.signals.push(f64::from((seat.terminated || seat.truncated) && value.is_truthy()?));
                }
                Some(value) if seat.signals.len() == given => {
                    push_doubles(&value, &mut seat.signals)?;
                    let [number] = &mut seat.signals[given..] else {
                        return Err(PyTypeError::new_err(format!("info[{name:?}] must be one number, and is {value:?}")));
                    };
                    // This turns a -0, which would mean that it is absent, into 0.
                    *number += 0.0;
                }
                _ => seat.signals.push(ABSENT),
            }
        }
        self.show(&observation, info, seat)
    }
}

impl Environment for Simulator {
    fn describe(&self) -> Description {
        let made = &self.0;
        let axis = |kind: &str, low: f64, high: f64| match kind {
            "choice" => Axis::Whole(low as i64, (high - low + 1.0) as u32),
            _ => Axis::between(low, high),
        };
        let slot = |kind: &str, low: f64, high: f64| match kind {
            "choice" => Slot::Choice { first: low as i64, count: (high - low + 1.0) as u32 },
            "whole" => Slot::whole(low, high),
            _ => Slot::real(low, high),
        };
        let part = |(name, shape, bytes): (String, Vec<usize>, usize)| {
            let element = match bytes {
                1 => Element::Byte,
                4 => Element::Single,
                _ => Element::Double,
            };
            Part { name, shape, element }
        };
        let names = ["reward"].into_iter().chain(made.signals.iter().map(|signal| signal.0.as_str()));
        Description {
            axes: expand(&made.axes, axis),
            parts: made.parts.iter().cloned().map(part).collect(),
            action: Form { slots: expand(&made.slots, slot), nesting: made.nesting.clone() },
            signals: names.map(|name| Signal::new(name, None)).collect(),
            time_limit: made.time_limit,
        }
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.attached(|py, made| {
            let answer = made.reset.bind(py).call((), Some(&[(intern!(py, "seed"), seed)].into_py_dict(py)?))?;
            let (observation, info): (Bound<PyAny>, Bound<PyDict>) = answer.extract()?;
            made.show(&observation, &info, seat)
        })
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        self.attached(|py, made| seats.iter_mut().try_for_each(|seat| made.step_one(py, seat)))
    }

    fn close(&mut self) -> Result<()> {
        self.attached(|py, made| made.close.call0(py).map(drop))
    }
}
