//! From action values to the policy's parameters: Σ weight × ∇θ [E Q(s, a) - temperature × divergence(s)].
//!
//! The expectation is a sum over the options of each choice, and one reparameterised draw of each real component.
//! The divergence is from an anchor policy, or else from the uniform one, which makes it minus the entropy.

use crate::critic::{Regression, Workspace};
use crate::replay::Place;
use crate::replay::batch::{Choices, Draw, Pairs, Source};
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::{Component, Gaussian};
use fitgrad_common::random::Random;
use fitgrad_numerics::layers::{Gradient, Mlp, Tape};

/// A policy to stay near. It has the head and the scaling of the one that is learned.
pub(crate) struct Anchor {
    pub policy: Network,
    pub layers: Mlp,
    /// The mean KL divergence from it that is allowed.
    pub divergence: f64,
}

/// What a step adds to the plain gradient.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shaping<'a> {
    pub temperature: f64,
    pub anchor: Option<&'a Anchor>,
    pub naturalness: f64,
    pub restraint: f64,
}

/// The work on some states, and its result.
#[derive(Clone, Default)]
pub(crate) struct Shard {
    pub places: Vec<Place>,
    pub choices: Choices,
    /// The rows of [`Regression::action_values`].
    pub values: Vec<f32>,
    /// The gradient by the layers,
    pub gradient: Gradient,
    /// and by the log deviations that all states share.
    pub by_deviation: Vec<f64>,
    /// The sum over the states of how far the divergence is above its target, in units of about 1.
    pub excess: f64,
    /// The sum of the magnitudes of the derivatives by the policy's outputs.
    pub size: f64,
    workspace: Workspace,
    anchor_tape: Tape,
}

impl Shard {
    /// Runs the policy and the critic at `places`.
    pub(crate) fn evaluate(&mut self, source: &Source, regression: &dyn Regression, random: &mut Random) {
        source.choose(&self.places, &mut self.choices, random);
        regression.action_values(&self.choices.pairs, &mut self.workspace, &mut self.values);
    }

    /// Finds a gradient of this `size` down the squared distance from the policy's actions to those of the replay.
    pub(crate) fn follow(&mut self, source: &Source, size: f64, random: &mut Random) {
        let mut shown = Pairs::default();
        source.logged(&self.places, &mut shown);
        source.choose(&self.places, &mut self.choices, random);
        let Choices { pairs, chances, draws, .. } = &self.choices;
        let (options, components) = (chances.len() / pairs.rows, draws.len() / pairs.rows);
        self.values = shown.actions;
        for (row, values) in self.values.chunks_exact_mut(options + components).enumerate() {
            let means = draws[row * components..][..components].iter().map(|draw| draw.component.bounded(0.0).0 as f32);
            let own = chances[row * options..][..options].iter().copied().chain(means);
            values.iter_mut().zip(own).for_each(|(value, own)| *value -= own);
        }
        self.choices.draws.iter_mut().for_each(|draw| draw.noise = 0.0);
        self.find_derivatives(source, Shaping::default());
        let factor = size / self.size.max(1e-30);
        self.values.iter_mut().for_each(|value| *value *= factor as f32);
        self.pull_back(source, Shaping::default());
    }

    /// Finds the gradient that `values` give.
    pub(crate) fn pull_back(&mut self, source: &Source, shaping: Shaping) {
        self.find_derivatives(source, shaping);
        self.gradient.clear();
        source.layers.backward(&mut self.choices.tape, &mut self.gradient);
    }

    /// Writes its part by the policy's outputs.
    fn find_derivatives(&mut self, source: &Source, shaping: Shaping) {
        let policy = source.policy;
        let (count, width) = (policy.spaces.actions.count(), source.layers.width());
        let (options, components) = (policy.spaces.actions.options(), policy.deviation_count());
        let Choices { pairs, tape, draws, chances, .. } = &mut self.choices;
        if let Some(anchor) = shaping.anchor {
            Source::run(&anchor.layers, pairs, &mut self.anchor_tape);
        }
        self.by_deviation = vec![0.0; policy.deviation_count()];
        self.excess = 0.0;
        self.size = 0.0;
        let mut prior = vec![1.0; options];
        let free = || (0..components).filter(|&j| !policy.is_pinned(j));
        let of_choices: f64 = policy.spaces.actions.choices().map(|choice| (choice.len().max(2) as f64).ln()).sum();
        let unit = (of_choices + free().count() as f64).max(0.5);
        let rows = tape.outputs_and_derivatives().1.chunks_exact_mut(width).zip(self.values.chunks_exact(count));
        for (row, (derivatives, values)) in rows.enumerate() {
            let anchored = shaping.anchor.map(|anchor| (anchor, &self.anchor_tape.outputs()[row * width..][..width]));
            if let Some((_, outputs)) = anchored {
                policy.probabilities(outputs, source.mask(self.places[row]), &mut prior);
            }
            let mut divergence = 0.0;
            for choice in policy.spaces.actions.choices() {
                let own = &chances[row * options..][choice.clone()];
                divergence +=
                    softmax_derivatives(own, &prior[choice.clone()], &values[choice.clone()], shaping, &mut derivatives[choice]);
            }
            for j in free() {
                let draw = draws[row * components + j];
                let prior = anchored.map(|(anchor, outputs)| anchor.policy.component(&outputs[options..], j));
                let found = gaussian_derivatives(draw, prior, values[options + j].into(), shaping);
                derivatives[options + j] = found.by_mean as f32;
                if policy.gaussian == Gaussian::Squashed {
                    derivatives[count + j] = found.by_log_deviation as f32 * draw.component.gate;
                }
                self.by_deviation[j] += found.by_log_deviation;
                divergence += found.divergence;
            }
            self.size += f64::from(derivatives[..count].iter().map(|slope| slope.abs()).sum::<f32>());
            self.excess += match shaping.anchor {
                Some(anchor) => divergence / anchor.divergence.max(1e-9) - 1.0,
                None => (divergence + source.target_entropy(self.places[row])) / unit,
            };
        }
    }

    /// Adds the gradient to `total`, which is laid out as the policy's parameters are.
    pub(crate) fn add_to(&self, layers: &Mlp, total: &mut [f64]) {
        layers.add_gradient(&self.gradient, total);
        let first = total.len() - self.by_deviation.len();
        fitgrad_numerics::vector::add_scaled(&mut total[first..], 1.0, &self.by_deviation);
    }
}

/// Writes the derivatives by the logits of Σ p (value - temperature × log(p / prior)), and returns Σ p log(p / prior).
fn softmax_derivatives(probabilities: &[f32], prior: &[f64], values: &[f32], shaping: Shaping, derivatives: &mut [f32]) -> f64 {
    let (mut divergence, mut mean) = (0.0, 0.0);
    for (((slope, &p), &value), &prior) in derivatives.iter_mut().zip(probabilities).zip(values).zip(prior) {
        let log_ratio = if p > 0.0 { (p / (prior as f32).max(1e-30)).ln() } else { 0.0 };
        *slope = value - shaping.temperature as f32 * log_ratio;
        divergence += p * log_ratio;
        mean += p * *slope;
    }
    let mut total = 0.0;
    for (slope, &p) in derivatives.iter_mut().zip(probabilities) {
        *slope = if p > 0.0 { p.powf(1.0 - shaping.naturalness as f32) * (*slope - mean) } else { 0.0 };
        total += *slope;
    }
    // Moving all logits alike changes nothing, and would only let them drift.
    derivatives.iter_mut().zip(probabilities).for_each(|(slope, p)| *slope -= p * total);
    divergence.into()
}

struct GaussianDerivatives {
    by_mean: f64,
    by_log_deviation: f64,
    divergence: f64,
}

/// The derivatives of Q - temperature × divergence for one component, where Q has the slope `by_action` at the draw.
fn gaussian_derivatives(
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
        by_mean: by_raw - shaping.temperature * cost.by_mean - shaping.restraint * component.straying() * by_action.abs(),
        by_log_deviation: by_raw * deviation * noise - shaping.temperature * cost.by_log_deviation,
        divergence: cost.divergence,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::vector::softmax;

    const SHAPING: Shaping = Shaping { temperature: 0.3, anchor: None, naturalness: 0.0, restraint: 0.0 };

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
        softmax_derivatives(&probabilities(0, 0.0).map(|p| p as f32), &prior, &values, SHAPING, &mut derivatives);
        for (a, &slope) in derivatives.iter().enumerate() {
            let expected = (objective(probabilities(a, 1e-6)) - objective(probabilities(a, -1e-6))) / 2e-6;
            assert!((f64::from(slope) - expected).abs() < 1e-5, "{a}");
        }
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
