//! The widths of intervals, and the gauges of a gradient. Every estimator and function class uses these same ones.

use crate::problem::Problem;
use crate::progress::Diagnostics;
use fitgrad_common::episodes::Episodes;
use fitgrad_numerics::vector::{dot, mean_and_error};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The standard errors on each side of a normal interval of 95%.
pub const NORMAL_95: f64 = 1.96;
/// The rule of three: with 95% confidence, what n trials have not shown has a chance under this over n.
pub(crate) const UNSEEN: f64 = 3.0;

/// The quantile of Student's t for a mean of `count` episodes, which is infinite for fewer than two.
pub(crate) fn student(count: f64, chance: f64) -> f64 {
    StudentsT::new(0.0, 1.0, (count - 1.0).min(1e4)).map_or(f64::INFINITY, |t| t.inverse_cdf(chance))
}

/// What is known of the gradient that moves θ.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Gauges {
    /// Its length.
    pub norm: f64,
    /// The trace of the covariance of its estimate: the talk's Λ/K.
    pub variance: f64,
    /// The [`chi_square`] of its occupancy weights.
    pub chi_square: f64,
}

impl From<Gauges> for Diagnostics {
    fn from(Gauges { norm, variance, chi_square }: Gauges) -> Self {
        Self { gradient_norm: norm, gradient_variance: variance, chi_square, ..Self::default() }
    }
}

/// χ² = N Σω² / (Σω)² - 1 over N steps, which are given in groups of `(count, ω)`.
pub(crate) fn chi_square(groups: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let mut sums = [0.0; 3];
    for (count, weight) in groups {
        sums = [sums[0] + count, sums[1] + count * weight, sums[2] + count * weight * weight];
    }
    sums[0] * sums[2] / (sums[1] * sums[1]) - 1.0
}

/// The weights γᵗ of a policy's own episodes, which are their ω.
pub(crate) struct Discounting {
    /// That of each step, up to the longest episode's last.
    pub powers: Vec<f64>,
    /// Their mean over all steps.
    pub mean: f64,
    pub chi_square: f64,
}

pub(crate) fn discounting(problem: &Problem, episodes: &Episodes) -> Discounting {
    let longest = episodes.lengths.iter().max().map_or(0, |&length| length as usize);
    let powers: Vec<f64> = problem.objective.weights().take(longest).collect();
    let mut counts = vec![0.0; longest];
    episodes.lengths.iter().for_each(|&length| counts[length as usize - 1] += 1.0);
    (1..longest).rev().for_each(|step| counts[step - 1] += counts[step]);
    let shift = chi_square(counts.iter().copied().zip(powers.iter().copied()));
    Discounting { mean: dot(&counts, &powers) / episodes.step_count() as f64, powers, chi_square: shift }
}

/// How far the weights of a step may lean on ω. The rest of each weight is uniform.
#[derive(Clone, Copy)]
pub(crate) struct Blend {
    /// The greatest share of ω.
    pub share: f64,
    /// The greatest χ² of the blend, which is the square of that share times ω's own χ².
    pub chi_square: f64,
}

impl Blend {
    /// The usual one, in which ω has at most this `share`.
    pub(crate) fn up_to(share: f64) -> Self {
        Self { share, chi_square: 0.25 }
    }

    /// The share of an ω that has this `chi_square`.
    pub(crate) fn share_for(self, chi_square: f64) -> f64 {
        if chi_square.is_finite() { (self.chi_square / chi_square.max(1e-12)).sqrt().min(self.share) } else { 0.0 }
    }
}

/// The trace of the covariance of the mean of `parts`, if there are at least two.
pub(crate) fn variance_of_mean(parts: &[Vec<f64>]) -> Option<f64> {
    let mut column = vec![0.0; parts.len()];
    let variance = |i: usize| {
        column.iter_mut().zip(parts).for_each(|(value, part)| *value = part[i]);
        mean_and_error(&column).1.powi(2)
    };
    Some((0..parts.get(1)?.len()).map(variance).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn students_quantiles_are_those_of_the_printed_tables() {
        for (count, chance, expected) in
            [(2.0, 0.975, 12.706), (11.0, 0.95, 1.812), (31.0, 0.975, 2.042), (1e9, 0.975, NORMAL_95)]
        {
            assert!((student(count, chance) - expected).abs() < 1e-3, "{count}");
        }
        assert_eq!(student(1.0, 0.95), f64::INFINITY);
    }

    #[test]
    fn weight_on_a_quarter_of_the_steps_is_a_shift_of_three() {
        assert_eq!(chi_square([(5.0, 0.7), (15.0, 0.0)]).round(), 3.0);
        assert!(chi_square([(9.0, 0.3)]).abs() < 1e-12);
    }

    #[test]
    fn a_blend_has_no_more_than_its_allowed_shift() {
        for heavy in [1.0, 30.0, 99.0] {
            let weights = [(heavy, 100.0 / heavy), (100.0 - heavy, 0.0)];
            let share = Blend::up_to(0.5).share_for(chi_square(weights));
            let blended = chi_square(weights.map(|(count, weight)| (count, share * weight + 1.0 - share)));
            assert!(share > 0.0 && blended <= 0.25 + 1e-9);
        }
    }
}
