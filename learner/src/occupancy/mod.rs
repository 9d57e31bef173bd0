//! The policy's occupancy, as weights ω on a sample of the replay, and the gradient that the policy's steps follow under it.

pub(crate) mod solves;

use crate::critic::Critic;
use crate::policy::gradient::{Regulariser, Shard};
use crate::replay::StepIndex;
use crate::replay::batch::Dataset;
use crate::uncertainty::{Blend, Gauges, chi_square};
use fitgrad_common::random::{Random, WeightedSampler};
use fitgrad_numerics::vector::{dot, norm, scaled, shifted};
use rand::RngExt;
use solves::{Inputs, Solution};

/// How ω is found and used.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The steps of the sample.
    pub steps: usize,
    /// The penalty on the sum of squared errors over the replay, if the user gave one.
    pub ridge: Option<f64>,
    /// The random reweightings behind the gradient's variance.
    pub error_draws: usize,
    pub blend: Blend,
}

/// A sample of steps, with the weights that the forward solve gave them.
pub(crate) struct Occupancy {
    pub steps: Vec<StepIndex>,
    pub solution: Solution,
    /// Draws among the steps by ω, clipped at zero.
    sampler: WeightedSampler,
    /// The share of the policy's states that are drawn so. The rest are drawn as the critic's are.
    pub share: f64,
    /// The expected gradient of a step of the policy, in the utility's own units.
    pub gradient: Vec<f64>,
    /// The trace of its covariance over replays of this size.
    pub variance: f64,
    /// The policy's mean entropy at the states of the steps.
    pub entropy: f64,
}

/// The share that `weights` get in the policy's step. Noise has a large χ² or no positive mass, and so gets next to none.
fn trusted_share(weights: &[f64], blend: Blend) -> f64 {
    if weights.iter().sum::<f64>() > 0.0 { blend.share_for(chi_square(weights.iter().map(|&weight| (1.0, weight)))) } else { 0.0 }
}

impl Occupancy {
    /// Solves for ω on the features of `critic`, and describes the gradient that a step with this `regulariser` follows.
    pub(crate) fn solve(critic: &Critic, regulariser: Regulariser, inputs: Inputs, random: &mut Random) -> Self {
        let Inputs { data, policy, unit, settings, .. } = inputs;
        let steps = data.spread(settings.steps, random);
        let count = steps.len();
        let mut shard = Shard::default();
        data.write_states(&steps, policy, &mut shard.pairs);
        shard.evaluate(policy, critic, random);
        let entropy = (0..count).map(|row| policy.entropy(&shard.sample, row)).sum::<f64>() / count as f64;
        let solution = critic.solve(&steps, &shard, inputs, random);

        let share = trusted_share(&solution.weights, settings.blend);
        let clipped: Vec<f64> = solution.weights.iter().map(|weight| weight.max(0.0)).collect();
        let mass = solution.weights.iter().sum::<f64>().abs();
        let even = (1.0 - share) * mass / count as f64;
        let gain = share * mass / clipped.iter().sum::<f64>().max(1e-300);
        let blended = |row: usize| gain * clipped[row] + even;

        let gradient_of = |shard: &mut Shard, regulariser: Regulariser, weight: &dyn Fn(usize) -> f64| {
            let mut gradient = vec![0.0; policy.network.parameters.len()];
            shard.differentiate(policy, regulariser, weight);
            shard.add_to(policy, &mut gradient);
            scaled(unit, &gradient)
        };
        let gradient = gradient_of(&mut shard, regulariser, &blended);
        let mut variance = 0.0;
        for error in &solution.errors {
            // The gradient changes with the weights of the states, both ω and the even ones, and with Q.
            let mean = error.reweighting.iter().sum::<f64>() / count as f64;
            let change = |row: usize| gain * error.weights[row] + even * (error.reweighting[row] - mean);
            let by_weights = gradient_of(&mut shard, regulariser, &change);
            let values = std::mem::replace(&mut shard.values, error.values.clone());
            let by_values = gradient_of(&mut shard, regulariser.of_values_alone(), &blended);
            shard.values = values;
            let change = shifted(&by_weights, 1.0, &by_values);
            variance += dot(&change, &change) / solution.errors.len() as f64;
        }
        Self { entropy, steps, solution, sampler: WeightedSampler::new(clipped), share, gradient, variance }
    }

    pub(crate) fn gauges(&self) -> Gauges {
        Gauges { norm: norm(&self.gradient), variance: self.variance, chi_square: self.solution.chi_square }
    }

    /// A state for the policy's step.
    pub(crate) fn draw(&self, data: &Dataset, random: &mut Random) -> StepIndex {
        if random.random::<f64>() < self.share { self.steps[self.sampler.draw(random)] } else { data.step_at(random.random()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, normal, stream};

    #[test]
    fn a_failed_solve_gets_next_to_no_share() {
        let mut random = stream(0, Purpose::Resample, 0);
        let noise: Vec<f64> = (0..2048).map(|_| normal(&mut random)).collect();
        for weights in [noise.clone(), scaled(-1.0, &noise), vec![-1.0; 8], vec![f64::NAN; 8]] {
            assert!(trusted_share(&weights, Blend::up_to(0.5)) < 0.03);
        }
        assert_eq!(trusted_share(&noise.iter().map(|x| 1.0 + 0.5 * x).collect::<Vec<_>>(), Blend::up_to(0.5)), 0.5);
    }
}
