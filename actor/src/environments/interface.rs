//! What a simulator must do to be trained in.

use fitgrad_common::Result;
use fitgrad_common::actions::{Form, Slot};
use fitgrad_common::observations::Observations;
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Axis, Part};

/// What an environment declares.
pub struct Description {
    /// The numbers of an observation. If all are whole and the action is one choice, a table is learned.
    pub axes: Vec<Axis>,
    /// The arrays that they come in. Empty for one vector of `f32`. A grid of bytes is an image.
    pub parts: Vec<Part>,
    /// The numbers of an action.
    pub action: Form,
    /// The numbers that each step gives. The first is `reward`.
    pub signals: Vec<Signal>,
    /// The step at which episodes are cut short.
    pub time_limit: Option<u32>,
}

impl Description {
    /// An environment whose only signal is a reward, with no time limit.
    pub fn new(axes: Vec<Axis>, slots: Vec<Slot>) -> Self {
        let (action, signals) = (Form { slots, nesting: String::new() }, vec![Signal::new("reward", None)]);
        Self { axes, parts: Vec::new(), action, signals, time_limit: None }
    }
}

/// One episode under way. All that the environment writes is empty or false when it gets the seat.
#[derive(Default)]
pub struct Seat {
    /// Which of the environment's seats it is, from 0.
    pub number: usize,
    /// The action to take: for each slot, a number that it allows.
    pub action: Vec<f64>,
    /// The observation, for the environment to push.
    pub observation: Observations,
    /// The signals of the step, likewise.
    pub signals: Vec<f64>,
    /// Whether each option of each choice is allowed next. It stays empty if all are.
    pub mask: Vec<bool>,
    /// Whether the episode terminated.
    pub terminated: bool,
    /// Whether it was cut short.
    pub truncated: bool,
}

/// A simulator that runs one or more episodes side by side. The policy acts on all of them in one pass.
pub trait Environment {
    /// Its spaces, its signals and its time limit.
    fn describe(&self) -> Description;

    /// How many episodes it can run at once.
    fn seats(&self) -> usize {
        1
    }

    /// Starts an episode in `seat`. If that depends on `seed` alone, a run repeats exactly, with any number of seats and actors.
    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()>;

    /// Takes a step in each of `seats`, which are some of its own, in any order.
    fn step(&mut self, seats: &mut [Seat]) -> Result<()>;

    /// Gives back what it holds. It is called once, however its use ends.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
