//! A user's own utility: a concave function of the expected features ⟨λ, ψ⟩, whose shadow reward is z = ψᵀ∇F.

use super::{Plane, Sample, Sampled};
use crate::utility::{Layout, Tangent, Utility};
use fitgrad_common::actions::realise;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::spaces::{Axis, VectorSpaces, is_usable, unit_scale};
use fitgrad_common::{Error, Result, refuse};
use fitgrad_numerics::vector::{add_scaled, dot, norm, scaled, shifted};
use std::sync::{Arc, OnceLock};

/// The most features of a step.
const MOST_FEATURES: usize = 4096;

/// A concave function of the discounted sums of some features of a step.
pub trait OfFeatures: Send + Sync {
    /// ψ of each of `count` steps, in rows. Their `observations` and `actions` are in rows too, flattened.
    fn features(&self, count: usize, observations: &[f64], actions: &[f64]) -> Result<Vec<f64>>;

    /// F, given Σ γᵗ ψ.
    fn value(&self, expected: &[f64]) -> Result<f64>;

    /// Its derivative by each of those.
    fn gradient(&self, expected: &[f64]) -> Result<Vec<f64>>;
}

/// A user's function, with checks on all that it returns.
struct Checked {
    function: Arc<dyn OfFeatures>,
    width: usize,
    is_verified: OnceLock<()>,
    error: OnceLock<Error>,
}

impl Checked {
    fn new(function: Arc<dyn OfFeatures>, width: usize) -> Result<Self> {
        if !(1..=MOST_FEATURES).contains(&width) {
            refuse!("the utility gives {width} features for a step, and must give 1 to {MOST_FEATURES}");
        }
        Ok(Self { function, width, is_verified: OnceLock::new(), error: OnceLock::new() })
    }

    /// `found`, if it is `count` usable numbers. Otherwise zeros stand in, and the error is kept.
    fn numbers(&self, name: &str, found: Result<Vec<f64>>, count: usize) -> Vec<f64> {
        let checked = found.and_then(|numbers| match numbers.iter().find(|x| !is_usable(**x)) {
            Some(wrong) => refuse!("the utility's {name} returned {wrong}"),
            None if numbers.len() != count => refuse!("the utility's {name} returned {} numbers, and not {count}", numbers.len()),
            None => Ok(numbers),
        });
        checked.map_err(|error| self.error.set(error)).unwrap_or_else(|_| vec![0.0; count])
    }

    fn value(&self, expected: &[f64]) -> f64 {
        self.numbers("value", self.function.value(expected).map(|value| vec![value]), 1)[0]
    }

    /// The gradient, and what its plane gives for no features.
    fn tangent(&self, expected: &[f64]) -> (Vec<f64>, f64) {
        let (value, gradient) = (self.value(expected), self.numbers("gradient", self.function.gradient(expected), self.width));
        self.is_verified.get_or_init(|| _ = self.verify(expected, value, &gradient).map_err(|error| self.error.set(error)));
        let constant = value - dot(&gradient, expected);
        (gradient, constant)
    }

    /// The gradient of a concave function lies between its derivatives to either side, also at a kink.
    fn verify(&self, expected: &[f64], value: f64, gradient: &[f64]) -> Result<()> {
        for turn in 1..=4 {
            let step: Vec<f64> = (1..).zip(expected).map(|(j, x)| 1e-4 * x * f64::from(j * j * turn).sin()).collect();
            let [after, before] = [1.0, -1.0].map(|sign| self.value(&shifted(expected, sign, &step)));
            let terms: Vec<f64> = gradient.iter().zip(&step).map(|(slope, x)| slope * x).collect();
            let (predicted, rounding) = (dot(gradient, &step), 1e-12 * (value.abs() + 1e4 * norm(&terms)));
            if after - value > value - before + rounding {
                refuse!("the utility is not concave: its value rises above one of its tangents");
            }
            let doubt = 1e-2 * norm(&terms) + rounding;
            if predicted < after - value - doubt || predicted > value - before + doubt {
                refuse!(
                    "the utility's gradient disagrees with finite differences of its value: it predicts a change of \
                     {predicted:.4e} where the value changes by {:.4e}",
                    0.5 * (after - before)
                );
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }
}

/// An [`OfFeatures`] on vectors.
pub struct ExpectedFeatures {
    function: Checked,
    spaces: VectorSpaces,
}

impl ExpectedFeatures {
    /// Learns the number of features from one step in the middle of `spaces`.
    pub fn new(function: Arc<dyn OfFeatures>, spaces: &VectorSpaces) -> Result<Self> {
        let middle = |axis: &Axis| match *axis {
            Axis::Real(bounds) => unit_scale(bounds).0,
            Axis::Whole(start, _) => start as f64,
        };
        let (observation, mut action): (Vec<f64>, _) = (spaces.axes.iter().map(middle).collect(), Vec::new());
        realise(&spaces.slots(), &vec![0.0; spaces.actions.width()], &mut action);
        let width = function.features(1, &observation, &action)?.len();
        Ok(Self { function: Checked::new(function, width)?, spaces: spaces.clone() })
    }

    /// The exact form, for a table. A label stands for its numbers, or else for its position.
    pub fn on_table(function: Arc<dyn OfFeatures>, layout: &Layout) -> Result<impl Utility + use<>> {
        let numbers = |labels: &[String]| {
            let parsed: Option<Vec<Vec<f64>>> =
                labels.iter().map(|label| label.split('|').map(|x| x.parse().ok()).collect()).collect();
            let parsed = parsed.filter(|rows| rows.iter().all(|row| row.len() == rows[0].len()));
            parsed.unwrap_or_else(|| (0..labels.len()).map(|position| vec![position as f64]).collect())
        };
        let (table, count) = (&layout.table, layout.pairs());
        let (states, actions) = (numbers(&table.states), numbers(&table.actions));
        let observations: Vec<f64> = table.pairs.iter().flat_map(|pair| &states[pair.0 as usize]).copied().collect();
        let actions: Vec<f64> = table.pairs.iter().flat_map(|pair| &actions[pair.1 as usize]).copied().collect();
        let features = function.features(count, &observations, &actions)?;
        let function = Checked::new(function, features.len() / count)?;
        let features = function.numbers("features", Ok(features), count * function.width);
        function.check().map(|()| OnPairs { function, features })
    }
}

impl Sampled for ExpectedFeatures {
    fn estimator(&self) -> String {
        "your utility: of the sample's mean features".into()
    }

    fn width(&self) -> usize {
        self.function.width
    }

    fn points(&self, episodes: &Episodes) -> Vec<f32> {
        let (steps, axes, count) = (episodes.vector(), self.spaces.axes.len(), episodes.step_count());
        let places = spans(&episodes.lengths).enumerate().flat_map(|(i, span)| (span.start + i) * axes..(span.end + i) * axes);
        let observations: Vec<f64> = places.map(|place| steps.observations.at(place)).collect();
        let (slots, mut actions, mut one) = (self.spaces.slots(), Vec::new(), Vec::new());
        for action in steps.actions.chunks_exact(self.spaces.actions.width()) {
            one.clear();
            realise(&slots, action, &mut one);
            actions.extend(&one);
        }
        let found = self.function.function.features(count, &observations, &actions);
        self.function.numbers("features", found, count * self.width()).iter().map(|&x| x as f32).collect()
    }

    fn tangent(&self, sample: &Sample) -> Plane<'_> {
        let (gradient, constant) = self.function.tangent(&scaled(sample.live(), &sample.means()));
        let rewards = move |points: &[f32]| {
            let of = |point: &[f32]| point.iter().zip(&gradient).map(|(&x, slope)| f64::from(x) * slope).sum();
            points.chunks_exact(gradient.len()).map(of).collect()
        };
        Plane { rewards: Box::new(rewards), done: 0.0, constant }
    }

    fn check(&self) -> Result<()> {
        self.function.check()
    }
}

/// An [`OfFeatures`] with the features of each pair of a table.
struct OnPairs {
    function: Checked,
    features: Vec<f64>,
}

impl OnPairs {
    /// Every pair gets a little mass, so that a user's logarithms and quotients stay finite.
    fn expected(&self, occupancy: &[f64]) -> Vec<f64> {
        let (rows, mut expected) = (self.features.chunks_exact(self.function.width), vec![0.0; self.function.width]);
        let floor = 1e-10 / rows.len() as f64;
        rows.zip(occupancy).for_each(|(row, mass)| add_scaled(&mut expected, mass.max(0.0) + floor, row));
        expected
    }
}

impl Utility for OnPairs {
    fn value(&self, occupancy: &[f64]) -> f64 {
        self.function.value(&self.expected(occupancy))
    }

    fn tangent(&self, occupancy: &[f64], _slack: f64) -> Tangent {
        let expected = self.expected(occupancy);
        let (gradient, constant) = self.function.tangent(&expected);
        let mut shadow_reward: Vec<f64> = self.features.chunks_exact(gradient.len()).map(|row| dot(row, &gradient)).collect();
        shadow_reward.resize(occupancy.len(), 0.0);
        Tangent { value: constant + dot(&gradient, &expected), shadow_reward, conjugate: -constant }
    }

    fn check(&self) -> Result<()> {
        self.function.check()
    }
}
