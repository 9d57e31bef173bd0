//! CartPole, Acrobot, MountainCar and Pendulum, from their equations, with Gymnasium's constants.

use super::{Description, Environment, Seat};
use fitgrad_common::Result;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Actions, Axis, Spaces, Spec, VectorSpaces};
use rand::RngExt;
use std::f64::consts::PI;

/// The physical state of a task. Smaller tasks leave the end unused.
pub type State = [f64; 4];

/// A control task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// A pole to balance on a cart.
    CartPole,
    /// Two links to swing above a line.
    Acrobot,
    /// A weak car to rock out of a valley.
    MountainCar,
    /// A pendulum to swing up and hold.
    Pendulum,
}

impl Task {
    /// The task with this Gymnasium id.
    pub fn named(name: &str) -> Option<Self> {
        [Self::CartPole, Self::Acrobot, Self::MountainCar, Self::Pendulum]
            .into_iter()
            .find(|task| name.starts_with(&format!("{task:?}-")))
    }

    /// What the task declares.
    pub fn spec(self) -> Spec {
        let around = |limits: &[f64]| limits.iter().map(|&limit| Axis::between(-limit, limit)).collect();
        let (axes, actions, range, limit) = match self {
            Self::CartPole => {
                (around(&[4.8, f64::INFINITY, 24f64.to_radians(), f64::INFINITY]), Actions::numbered(0, 2), (1.0, 1.0), 500)
            }
            Self::Acrobot => (around(&[1.0, 1.0, 1.0, 1.0, 4.0 * PI, 9.0 * PI]), Actions::numbered(0, 3), (-1.0, 0.0), 500),
            Self::MountainCar => {
                (vec![Axis::between(-1.2, 0.6), Axis::between(-0.07, 0.07)], Actions::numbered(0, 3), (-1.0, -1.0), 200)
            }
            Self::Pendulum => (around(&[1.0, 1.0, 8.0]), Actions::Box(vec![Some((-2.0, 2.0))]), (-(PI * PI + 6.404), 0.0), 200),
        };
        let signals = vec![Signal::new("reward", Some(range))];
        Spec { spaces: Spaces::Vector(VectorSpaces::new(axes, actions)), signals, time_limit: Some(limit) }
    }

    /// A first state.
    pub fn reset(self, random: &mut Random) -> State {
        let mut within = |limit: f64| random.random_range(-limit..limit);
        match self {
            Self::CartPole => [0.05; 4].map(within),
            Self::Acrobot => [0.1; 4].map(within),
            Self::MountainCar => [within(0.1) - 0.5, 0.0, 0.0, 0.0],
            Self::Pendulum => [within(PI), within(1.0), 0.0, 0.0],
        }
    }

    /// Appends the observation of `state`.
    #[inline(always)]
    pub fn observe(self, state: &State, observations: &mut Vec<f32>) {
        let [a, b, c, d] = *state;
        match self {
            Self::CartPole => observations.extend_from_slice(&[a as f32, b as f32, c as f32, d as f32]),
            Self::Acrobot => observations.extend([a.cos(), a.sin(), b.cos(), b.sin(), c, d].map(|x| x as f32)),
            Self::MountainCar => observations.extend([a as f32, b as f32]),
            Self::Pendulum => observations.extend([a.cos(), a.sin(), b].map(|x| x as f32)),
        }
    }

    /// Takes one step. Returns the reward, and whether the episode terminated.
    #[inline]
    pub fn step(self, state: &mut State, action: f32) -> (f64, bool) {
        let action = f64::from(action);
        match self {
            Self::CartPole => cart_pole(state, action),
            Self::Acrobot => acrobot(state, action - 1.0),
            Self::MountainCar => mountain_car(state, action - 1.0),
            Self::Pendulum => pendulum(state, action.clamp(-2.0, 2.0)),
        }
    }
}

fn wrapped(angle: f64) -> f64 {
    (angle + PI).rem_euclid(2.0 * PI) - PI
}

#[inline]
fn cart_pole(state: &mut State, action: f64) -> (f64, bool) {
    const POLE_SHARE: f64 = 0.1 / 1.1;
    let [position, speed, angle, spin] = *state;
    // The pole is within 0.21 radians of upright, where these series are good to 1e-13.
    let square = angle * angle;
    let sine =
        angle * (1.0 + square * (-1.0 / 6.0 + square * (1.0 / 120.0 + square * (-1.0 / 5040.0 + square * (1.0 / 362_880.0)))));
    let cosine = 1.0 + square * (-0.5 + square * (1.0 / 24.0 + square * (-1.0 / 720.0 + square * (1.0 / 40_320.0))));
    let push = (20.0 * action - 10.0) * (1.0 / 1.1) + 0.5 * POLE_SHARE * spin * spin * sine;
    let turning = (9.8 * sine - cosine * push) / (0.5 * (4.0 / 3.0 - POLE_SHARE * cosine * cosine));
    let speeding = push - 0.5 * POLE_SHARE * turning * cosine;
    *state = [position + 0.02 * speed, speed + 0.02 * speeding, angle + 0.02 * spin, spin + 0.02 * turning];
    (1.0, state[0].abs() > 2.4 || state[2].abs() > 12f64.to_radians())
}

/// Links of unit mass, length and inertia, integrated by one Runge-Kutta step of 0.2 s.
fn acrobot(state: &mut State, torque: f64) -> (f64, bool) {
    let rates = |[upper, elbow, upper_spin, elbow_spin]: State| {
        let (sine, cosine) = elbow.sin_cos();
        let (inertia, coupling) = (3.5 + cosine, 1.25 + 0.5 * cosine);
        let lower_weight = 4.9 * (upper + elbow).sin();
        let pull = lower_weight + 14.7 * upper.sin() - sine * elbow_spin * (0.5 * elbow_spin + upper_spin);
        let elbow_turning = (torque + coupling / inertia * pull - 0.5 * upper_spin * upper_spin * sine - lower_weight)
            / (1.25 - coupling * coupling / inertia);
        [upper_spin, elbow_spin, -(coupling * elbow_turning + pull) / inertia, elbow_turning]
    };
    let ahead = |time: f64, rates: State| -> State { std::array::from_fn(|i| state[i] + time * rates[i]) };
    let first = rates(*state);
    let second = rates(ahead(0.1, first));
    let third = rates(ahead(0.1, second));
    let fourth = rates(ahead(0.2, third));
    let end = ahead(0.2 / 6.0, std::array::from_fn(|i| first[i] + 2.0 * (second[i] + third[i]) + fourth[i]));
    *state = [wrapped(end[0]), wrapped(end[1]), end[2].clamp(-4.0 * PI, 4.0 * PI), end[3].clamp(-9.0 * PI, 9.0 * PI)];
    let above = -state[0].cos() - (state[0] + state[1]).cos() > 1.0;
    (if above { 0.0 } else { -1.0 }, above)
}

fn mountain_car(state: &mut State, push: f64) -> (f64, bool) {
    let speed = (state[1] + 0.001 * push - 0.0025 * (3.0 * state[0]).cos()).clamp(-0.07, 0.07);
    state[0] = (state[0] + speed).clamp(-1.2, 0.6);
    state[1] = if state[0] == -1.2 { speed.max(0.0) } else { speed };
    (-1.0, state[0] >= 0.5 && state[1] >= 0.0)
}

fn pendulum(state: &mut State, torque: f64) -> (f64, bool) {
    let cost = wrapped(state[0]).powi(2) + 0.1 * state[1].powi(2) + 0.001 * torque * torque;
    state[1] = (state[1] + 0.05 * (15.0 * state[0].sin() + 3.0 * torque)).clamp(-8.0, 8.0);
    state[0] += 0.05 * state[1];
    (-cost, false)
}

/// A task as an [`Environment`] of one seat.
pub(crate) struct Controlled {
    task: Task,
    state: State,
    observation: Vec<f32>,
}

impl Controlled {
    pub(crate) fn new(task: Task) -> Self {
        Self { task, state: State::default(), observation: Vec::new() }
    }

    fn show(&mut self, seat: &mut Seat) {
        self.observation.clear();
        self.task.observe(&self.state, &mut self.observation);
        seat.observation.push(&self.observation);
    }
}

impl Environment for Controlled {
    fn describe(&self) -> Description {
        let Spec { spaces: Spaces::Vector(spaces), signals, time_limit } = self.task.spec() else {
            unreachable!("a task has vectors")
        };
        Description { signals, time_limit, ..Description::new(spaces.axes.clone(), spaces.slots()) }
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.state = self.task.reset(&mut stream(seed.into(), Purpose::Episode, 0));
        self.show(seat);
        Ok(())
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        for seat in seats {
            let (reward, terminated) = self.task.step(&mut self.state, seat.action[0] as f32);
            seat.signals.push(reward);
            seat.terminated = terminated;
            self.show(seat);
        }
        Ok(())
    }
}
