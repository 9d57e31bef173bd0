//! The losses of a critic that gives a distribution of returns on atoms (C51; Bellemare, Dabney and Munos, 2017).
//!
//! Its target is the distribution of r + γ Z(s′, a′), which [`Atoms::project`](fitgrad_numerics::atoms::Atoms::project) gives.

/// The weight of one `member` of an ensemble at a state and action, given the `means` of all the members there.
///
/// The member with the lowest mean gets the share `pessimism`, as in clipped double Q-learning (Fujimoto, van Hoof and Meger,
/// 2018), and the rest is shared evenly.
#[inline(always)]
pub(crate) fn member_weight(means: impl ExactSizeIterator<Item = f32>, member: usize, pessimism: f32) -> f32 {
    let even = (1.0 - pessimism) / means.len() as f32;
    let lowest = means.enumerate().reduce(|lowest, other| if other.1 < lowest.1 { other } else { lowest });
    if lowest.is_some_and(|(lowest, _)| lowest == member) { even + pessimism } else { even }
}

/// Writes the derivatives of the log-likelihood Σ target × log p by the logits behind `probabilities`.
#[inline(always)]
pub(crate) fn write_likelihood_derivatives(target: &[f32], probabilities: &[f32], derivatives: &mut [f32]) {
    for ((derivative, target), probability) in derivatives.iter_mut().zip(target).zip(probabilities) {
        *derivative = target - probability;
    }
}

/// Writes the derivatives of `weight` × Σ p × place by the logits behind `probabilities`, where that sum is `mean`.
#[inline(always)]
pub(crate) fn write_mean_derivatives(probabilities: &[f32], places: &[f32], mean: f32, weight: f32, derivatives: &mut [f32]) {
    for ((derivative, probability), place) in derivatives.iter_mut().zip(probabilities).zip(places) {
        *derivative = weight * probability * (place - mean);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::vector::{dot, softmax};

    #[test]
    fn pessimism_moves_an_ensembles_value_from_its_mean_to_its_minimum() {
        let means = [4.0, 1.0, 7.0];
        for (pessimism, expected) in [(0.0, 4.0), (0.5, 2.5), (1.0, 1.0)] {
            let value: f32 = (0..3).map(|member| member_weight(means.into_iter(), member, pessimism) * means[member]).sum();
            assert!((value - expected).abs() < 1e-6);
        }
    }

    #[test]
    fn the_derivatives_match_finite_differences() {
        let (target, places) = ([0.1, 0.7, 0.2], [-3.0, 0.5, 2.0]);
        let probabilities = |moved: usize, step: f64| {
            let mut all = [0.3, -1.0, 0.8];
            all[moved] += step;
            softmax(&mut all);
            all
        };
        let singles = |values: [f64; 3]| values.map(|x| x as f32);
        let here = probabilities(0, 0.0);
        let (mut of_likelihood, mut of_mean) = ([0.0; 3], [0.0; 3]);
        write_likelihood_derivatives(&singles(target), &singles(here), &mut of_likelihood);
        write_mean_derivatives(&singles(here), &singles(places), dot(&here, &places) as f32, 2.0, &mut of_mean);
        for atom in 0..3 {
            let slope = |f: &dyn Fn([f64; 3]) -> f64| (f(probabilities(atom, 1e-6)) - f(probabilities(atom, -1e-6))) / 2e-6;
            assert!((f64::from(of_likelihood[atom]) - slope(&|p| dot(&target, &p.map(f64::ln)))).abs() < 1e-5);
            assert!((f64::from(of_mean[atom]) - slope(&|p| 2.0 * dot(&p, &places))).abs() < 1e-5);
        }
    }
}
