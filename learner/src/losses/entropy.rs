//! The entropy that a policy is held at, and the temperature that holds it there (Haarnoja and others, 2018).

use std::ops::Range;

/// The temperature stays within these, in the critics' unit of value. The least is above the noise of a critic that has seen no
/// difference between actions, so a policy with nothing to go by stays uniform, and does not settle on that noise.
const TEMPERATURES: (f64, f64) = (5e-6, 10.0);

/// The entropy that a policy should have.
#[derive(Clone, Copy, Default)]
pub(crate) struct EntropyTarget {
    /// That of a choice, as a share of a uniform choice's.
    pub share: f64,
    /// That of a real component, in nats.
    pub per_component: f64,
}

impl EntropyTarget {
    /// The target that lies this `share` of the way to `other`.
    pub(crate) fn towards(self, other: Self, share: f64) -> Self {
        let between = |own: f64, theirs: f64| own + share * (theirs - own);
        Self { share: between(self.share, other.share), per_component: between(self.per_component, other.per_component) }
    }

    /// The greater of each part of two targets.
    pub(crate) fn at_least(self, other: Self) -> Self {
        Self { share: self.share.max(other.share), per_component: self.per_component.max(other.per_component) }
    }

    /// The target for a whole action, with these `choices` and this many `components`. An empty `mask` allows every option.
    pub(crate) fn of(self, choices: impl Iterator<Item = Range<usize>>, mask: &[bool], components: usize) -> f64 {
        let of_uniform = |choice: Range<usize>| {
            let allowed = choice.len() - mask.get(choice).unwrap_or_default().iter().filter(|allowed| !**allowed).count();
            (allowed.max(1) as f64).ln()
        };
        self.share * choices.map(of_uniform).sum::<f64>() + self.per_component * components as f64
    }
}

/// The temperature after a step of its dual descent: its logarithm moves by `rate` × the `shortfall` of entropy, within ±1.
pub(crate) fn next_temperature(temperature: f64, shortfall: f64, rate: f64) -> f64 {
    if !shortfall.is_finite() {
        return temperature;
    }
    (temperature * (rate * shortfall.clamp(-1.0, 1.0)).exp()).clamp(TEMPERATURES.0, TEMPERATURES.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::vector::softmax;

    #[test]
    fn only_allowed_options_count_towards_the_target() {
        let target = EntropyTarget { share: 0.5, per_component: -1.0 };
        let of = |mask: &[bool]| target.of([0..2, 2..5].into_iter(), mask, 2);
        assert!((of(&[]) - (0.5 * 6f64.ln() - 2.0)).abs() < 1e-12);
        assert!((of(&[true, false, true, false, true]) - (0.5 * 2f64.ln() - 2.0)).abs() < 1e-12);
    }

    #[test]
    fn the_temperature_settles_where_a_softmax_has_the_target_entropy() {
        let entropy = |temperature: f64| {
            let mut probabilities = [0.0, 0.01, 0.03].map(|value| value / temperature);
            softmax(&mut probabilities);
            -probabilities.iter().map(|p| p * p.max(1e-300).ln()).sum::<f64>()
        };
        for first in [1e-6, 1.0] {
            let settled = (0..5000).fold(first, |temperature, _| next_temperature(temperature, 0.4 - entropy(temperature), 0.01));
            assert!((entropy(settled) - 0.4).abs() < 1e-3);
        }
    }
}
