//! PPO's clipped surrogate (Schulman and others, 2017): min(ρ A, clamp(ρ, 1 - ε, 1 + ε) A), where ρ = π / π_old.

/// A greater ρ counts as this much, so that one step with a negative advantage cannot swamp a minibatch.
const GREATEST_RATIO: f64 = 3.0;

/// The weight of ∇ log π in the surrogate's gradient, which is ρ A. Where the clip holds there is none.
#[inline]
pub(crate) fn clipped_score_weight(ratio: f64, advantage: f64, clip: f64) -> Option<f64> {
    ((ratio - 1.0) * advantage.signum() < clip).then(|| ratio.min(GREATEST_RATIO) * advantage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weight_is_the_derivative_of_the_surrogate_by_the_log_probability() {
        for (ratio, advantage) in [0.5, 0.9, 1.1, 2.0].into_iter().flat_map(|ratio| [(ratio, 1.5), (ratio, -0.7)]) {
            let surrogate = |change: f64| {
                let moved: f64 = ratio * change.exp();
                (moved * advantage).min(moved.clamp(0.8, 1.2) * advantage)
            };
            let expected = (surrogate(1e-6) - surrogate(-1e-6)) / 2e-6;
            assert!((clipped_score_weight(ratio, advantage, 0.2).unwrap_or(0.0) - expected).abs() < 1e-6);
        }
    }
}
