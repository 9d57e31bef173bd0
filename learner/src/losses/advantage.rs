//! Generalised advantage estimation (Schulman and others, 2016). A step's advantage is its λ-return less its value.

/// Writes the λ-return of each step of one episode: Gₜ = rₜ + γ ((1 - λ) Vₜ₊₁ + λ Gₜ₊₁).
///
/// `values` has V at each step, and `after` is the return that follows the last one.
pub(crate) fn write_lambda_returns(rewards: &[f64], values: &[f64], after: f64, discount: f64, lambda: f64, returns: &mut [f64]) {
    let mut later = after;
    for step in (0..rewards.len()).rev() {
        returns[step] = rewards[step] + discount * later;
        later = (1.0 - lambda) * values[step] + lambda * returns[step];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advantage_is_the_discounted_sum_of_temporal_differences() {
        let (rewards, values) = ([1.0, -2.0, 0.5, 3.0], [0.3, 1.0, -1.0, 2.0, 0.7]);
        for lambda in [0.0, 0.6, 1.0] {
            let mut returns = [0.0; 4];
            write_lambda_returns(&rewards, &values, values[4], 0.9, lambda, &mut returns);
            let difference = |step: usize| rewards[step] + 0.9 * values[step + 1] - values[step];
            for first in 0..4 {
                let advantage: f64 = (first..4).map(|step| (0.9 * lambda).powi((step - first) as i32) * difference(step)).sum();
                assert!((returns[first] - values[first] - advantage).abs() < 1e-12);
            }
        }
    }
}
