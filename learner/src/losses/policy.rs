//! The policy's objective at one state: E Q(s, a) - temperature × KL(π ‖ prior).
//!
//! The expectation is a sum over the options of each choice, and one reparameterised draw of each real component. With a
//! uniform prior the divergence is minus the entropy, and this is the objective of SAC (Haarnoja and others, 2018).

use fitgrad_common::policy::gaussian::Component;

/// The pull on a clipped Gaussian's mean once it is half a range outside its bounds, where no gradient reaches it.
pub(crate) const RESTRAINT: f64 = 0.3;

/// An option that deserves to come back is treated as at least this likely. Otherwise one whose probability has rounded to zero never would.
const LEAST_CHANCE: f32 = 1e-4;

/// How a step differs from the plain gradient of E Q.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shaping {
    /// The weight of the divergence.
    pub temperature: f64,
    /// A logit's derivative is divided by its probability to this power, so that a rare action can come back. 1 is natural.
    pub naturalness: f64,
}

/// A real component of an action, and the standard normal noise that it was drawn with.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub component: Component,
    pub noise: f64,
}

/// Writes the derivatives by the logits of Σ p (value - temperature × log(p / prior)), and returns Σ p log(p / prior).
/// An empty `mask` allows every option.
pub(crate) fn softmax_derivatives(
    probabilities: &[f32],
    mask: &[bool],
    prior: &[f64],
    values: &[f32],
    shaping: Shaping,
    derivatives: &mut [f32],
) -> f64 {
    let (mut divergence, mut mean) = (0.0, 0.0);
    for (((slope, &p), &value), &prior) in derivatives.iter_mut().zip(probabilities).zip(values).zip(prior) {
        let log_ratio = (p.max(1e-30) / (prior as f32).max(1e-30)).ln();
        *slope = value - shaping.temperature as f32 * log_ratio;
        divergence += p * log_ratio;
        mean += p * *slope;
    }
    let mut total = 0.0;
    for (option, (slope, &p)) in derivatives.iter_mut().zip(probabilities).enumerate() {
        let is_returning = shaping.naturalness > 0.0 && *slope > mean && mask.get(option) != Some(&false);
        let chance = if is_returning { p.max(LEAST_CHANCE) } else { p };
        *slope = if chance > 0.0 { chance.powf(1.0 - shaping.naturalness as f32) * (*slope - mean) } else { 0.0 };
        total += *slope;
    }
    // Moving all logits alike changes nothing, and would only let them drift.
    derivatives.iter_mut().zip(probabilities).for_each(|(slope, p)| *slope -= p * total);
    divergence.into()
}

/// What one real component adds to the objective.
pub(crate) struct GaussianDerivatives {
    pub by_mean: f64,
    pub by_log_deviation: f64,
    pub divergence: f64,
}

/// The derivatives of Q - temperature × divergence for one component, where Q has the slope `by_action` at the draw.
pub(crate) fn gaussian_derivatives(
    Draw { component, noise }: Draw,
    prior: Option<Component>,
    by_action: f64,
    shaping: Shaping,
) -> GaussianDerivatives {
    let (unit, unit_by_raw) = component.bounded(noise);
    let (mean, deviation) = (f64::from(component.mean), f64::from(component.deviation));
    let cost = match prior {
        Some(prior) => {
            let variance = f64::from(prior.deviation).powi(2);
            let (gap, ratio) = (mean - f64::from(prior.mean), deviation * deviation / variance);
            let divergence =
                0.5 * (gap * gap / variance + ratio - 1.0) + f64::from(prior.log_deviation - component.log_deviation);
            GaussianDerivatives { by_mean: gap / variance, by_log_deviation: ratio - 1.0, divergence }
        }
        // The log density at the draw, in which tanh gives a term -log(1 - u²).
        None => {
            let by_raw = if component.is_squashed() { 2.0 * unit } else { 0.0 };
            let divergence = component.log_density(noise);
            GaussianDerivatives { by_mean: by_raw, by_log_deviation: by_raw * deviation * noise - 1.0, divergence }
        }
    };
    let by_raw = by_action * unit_by_raw;
    GaussianDerivatives {
        by_mean: by_raw - shaping.temperature * cost.by_mean - RESTRAINT * component.straying() * by_action.abs(),
        by_log_deviation: by_raw * deviation * noise - shaping.temperature * cost.by_log_deviation,
        divergence: cost.divergence,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::policy::gaussian::Gaussian;
    use fitgrad_numerics::vector::softmax;

    const SHAPING: Shaping = Shaping { temperature: 0.3, naturalness: 0.0 };

    #[test]
    fn the_softmax_derivatives_match_finite_differences() {
        let (logits, prior, values) = ([0.3, -1.0, 0.8], [0.5, 0.2, 0.3], [1.0f32, 3.0, -2.0]);
        let probabilities = |moved: usize, step: f64| {
            let mut all = logits;
            all[moved] += step;
            softmax(&mut all);
            all
        };
        let objective = |p: [f64; 3]| (0..3).map(|a| p[a] * (f64::from(values[a]) - 0.3 * (p[a] / prior[a]).ln())).sum::<f64>();
        let mut derivatives = [0.0; 3];
        softmax_derivatives(&probabilities(0, 0.0).map(|p| p as f32), &[], &prior, &values, SHAPING, &mut derivatives);
        for (a, &slope) in derivatives.iter().enumerate() {
            let expected = (objective(probabilities(a, 1e-6)) - objective(probabilities(a, -1e-6))) / 2e-6;
            assert!((f64::from(slope) - expected).abs() < 1e-5, "{a}");
        }
    }

    #[test]
    fn an_option_of_no_probability_comes_back_if_it_is_good_and_allowed() {
        let (shaping, mut derivatives) = (Shaping { temperature: 0.0, naturalness: 0.5 }, [0.0; 4]);
        softmax_derivatives(
            &[1.0, 0.0, 0.0, 0.0],
            &[true, true, true, false],
            &[1.0; 4],
            &[0.0, 1.0, -1.0, 1.0],
            shaping,
            &mut derivatives,
        );
        assert!(derivatives[1] > 0.0 && derivatives[2..] == [0.0, 0.0] && derivatives[0] == -derivatives[1], "{derivatives:?}");
    }

    #[test]
    fn the_gaussian_derivatives_match_finite_differences() {
        for bounding in [None, Some(Gaussian::Clipped), Some(Gaussian::Squashed)] {
            for prior in [None, Some(Component::new(-0.2, -0.4, None, bounding))] {
                let at = |mean: f32, log_deviation: f32| {
                    let draw = Draw { component: Component::new(mean, log_deviation, None, bounding), noise: 0.7 };
                    let found = gaussian_derivatives(draw, prior, 2.0, SHAPING);
                    (2.0 * draw.component.bounded(0.7).0 - 0.3 * found.divergence, found)
                };
                let found = at(0.3, -1.0).1;
                assert!(((at(0.31, -1.0).0 - at(0.29, -1.0).0) / 0.02 - found.by_mean).abs() < 1e-3);
                assert!(((at(0.3, -0.99).0 - at(0.3, -1.01).0) / 0.02 - found.by_log_deviation).abs() < 1e-3);
            }
        }
    }
}
