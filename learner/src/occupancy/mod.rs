//! The weights of the policy's step, and the gradient that they give.

pub(crate) mod solves;

use crate::critic::{Regression, Solution};
use crate::policy::gradient::{Shaping, Shard};
use crate::replay::Place;
use crate::replay::batch::Source;
use crate::uncertainty::{Gauges, chi_square, occupancy_share};
use fitgrad_common::random::{Random, WeightedSampler};
use fitgrad_numerics::vector::{dot, norm, scaled};
use rand::RngExt;

/// The steps that the forward solve weighed.
pub(crate) struct Occupancy {
    pub places: Vec<Place>,
    pub solution: Solution,
    /// Of ω, clipped at zero.
    sampler: WeightedSampler,
    /// The share of the step's states that are drawn by ω.
    share: f64,
    /// The gradient at the blended weights, in the utility's own units.
    pub gradient: Vec<f64>,
    pub variance: f64,
}

impl Occupancy {
    /// Solves for ω on an even sample of this many `steps` of the replay, and finds the gradient there with its variance.
    pub(crate) fn new(source: &Source, regression: &dyn Regression, steps: usize, random: &mut Random) -> Self {
        let learning = &source.problem.settings.learning;
        let all = source.replay.step_count();
        let count = all.min(steps as u64);
        let mut shard = Shard::default();
        shard.places =
            (0..count).map(|i| source.replay.place(random.random_range(i * all / count..(i + 1) * all / count))).collect();
        shard.evaluate(source, regression, random);
        let solution = regression.occupancy_weights(source, &shard.places, &shard.choices.pairs, random);

        let clipped: Vec<f64> = solution.weights.iter().map(|weight| weight.max(0.0)).collect();
        let share = occupancy_share(chi_square(clipped.iter().map(|&weight| (1.0, weight))), learning);
        let (mass, clipped_mass) = (solution.weights.iter().sum::<f64>().abs(), clipped.iter().sum::<f64>().max(1e-300));
        let blended: Vec<f64> =
            clipped.iter().map(|weight| mass * (share * weight / clipped_mass + (1.0 - share) / count as f64)).collect();

        let values = std::mem::take(&mut shard.values);
        let width = values.len() / blended.len();
        let mut gradient_of = |value: &dyn Fn(usize) -> f64| {
            shard.values = (0..values.len()).map(|i| value(i) as f32).collect();
            shard.pull_back(source, Shaping::default());
            let mut gradient = vec![0.0; source.policy.parameters.len()];
            shard.add_to(source.layers, &mut gradient);
            scaled(source.support.width, &gradient)
        };
        let gradient = gradient_of(&|i| blended[i / width] * f64::from(values[i]));
        let mut variance = 0.0;
        for error in &solution.errors {
            let change = gradient_of(&|i| {
                share * error.weights[i / width] * f64::from(values[i]) + blended[i / width] * f64::from(error.values[i])
            });
            variance += dot(&change, &change) / solution.errors.len() as f64;
        }
        Self { places: shard.places, solution, sampler: WeightedSampler::new(clipped), share, gradient, variance }
    }

    pub(crate) fn gauges(&self) -> Gauges {
        Gauges { norm: norm(&self.gradient), variance: self.variance, chi_square: self.solution.chi_square }
    }

    /// A state for the policy's step: by ω with its share of the chance, and otherwise as the critic's are drawn.
    pub(crate) fn draw(&self, source: &Source, random: &mut Random) -> Place {
        if random.random::<f64>() >= self.share {
            return source.random_place(random);
        }
        self.places[self.sampler.draw(random)]
    }
}
