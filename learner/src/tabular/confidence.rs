//! Confidence sets that hold after every number of samples at once.
//!
//! Each follows from Ville's inequality: a nonnegative martingale that starts at 1 ever reaches e^level with a chance of at
//! most e^-level.

use statrs::function::gamma::ln_gamma;

/// One way that a draw can turn out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    pub share: f64,
    /// How far its value is under that of the best outcome, seen or not.
    pub shortfall: f64,
}

/// The ε for which KL(q ‖ p) ≤ ε, where p is a true distribution and q has the shares of `counts`, less one from each.
///
/// The martingale is the likelihood ratio to p of a Dirichlet process with base αp. For k outcomes seen nₓ times in n draws it
/// is at least αᵏ Γ(α) Π Γ(nₓ) / Γ(n + α) / Π pₓ^(nₓ - 1), so the number of outcomes that were never seen plays no part.
pub(super) fn radius(counts: impl Iterator<Item = f64>, level: f64) -> f64 {
    /// Each α, with the most outcomes that it serves. The level pays for the choice.
    const CONCENTRATIONS: [(f64, f64); 3] = [(0.25, 3.0), (2.0, 24.0), (24.0, f64::INFINITY)];
    let (mut kinds, mut repeats, mut sum) = (0.0, 0.0, 0.0);
    for count in counts.filter(|count| *count > 0.0) {
        kinds += 1.0;
        repeats += count - 1.0;
        if count > 1.0 {
            sum += (count - 1.0) * (count - 1.0).ln() - ln_gamma(count);
        }
    }
    if repeats == 0.0 {
        return f64::INFINITY;
    }
    let alpha = CONCENTRATIONS.iter().find(|(_, most)| kinds <= *most).map_or(1.0, |(alpha, _)| *alpha);
    let regret = sum - repeats * repeats.ln() + ln_gamma(repeats + kinds + alpha) - ln_gamma(alpha) - kinds * alpha.ln();
    (level + (CONCENTRATIONS.len() as f64).ln() + regret) / repeats
}

/// The least mean shortfall of any p with KL(shares ‖ p) ≤ `radius`, as in KL-UCRL (Filippi, Cappé and Garivier, 2010).
///
/// The shares become that p. What they lack of 1 belongs to an outcome with no shortfall. For every s ≥ 0, the number
/// exp(Σ share × log(s + shortfall) - radius) - s is under the least, so an inexact s errs on the safe side.
pub(super) fn least_shortfall(outcomes: &mut [Outcome], radius: f64) -> f64 {
    const ITERATIONS: usize = 30;
    let mean: f64 = outcomes.iter().map(|outcome| outcome.share * outcome.shortfall).sum();
    if radius == f64::INFINITY || mean <= 0.0 {
        outcomes.iter_mut().for_each(|outcome| outcome.share *= f64::from(radius.is_finite()));
        return 0.0;
    }
    if let [only] = outcomes {
        only.share = (-radius).exp();
        return only.share * only.shortfall;
    }
    let variance: f64 = outcomes.iter().map(|outcome| outcome.share * (outcome.shortfall - mean).powi(2)).sum();
    let least = 1e-12 * mean;
    let mut shift = ((variance / (2.0 * radius)).sqrt() - mean).max(0.03 * variance.sqrt()).max(least);
    let (mut logarithm, mut inverse) = (0.0, 0.0);
    for iteration in 1..=ITERATIONS {
        // Sums are taken relative to s + mean, since their leading terms cancel.
        let (unit, mut squares) = (shift + mean, 0.0);
        (logarithm, inverse) = (0.0, 0.0);
        for outcome in outcomes.iter() {
            let ratio = unit / (shift + outcome.shortfall);
            logarithm -= outcome.share * ratio.ln();
            inverse += outcome.share * ratio;
            squares += outcome.share * ratio * ratio;
        }
        let divergence = (logarithm + inverse.ln()).max(1e-300);
        let excess = (divergence / radius).ln();
        if excess.abs() < 1e-3 || excess < 0.0 && shift == least || iteration == ITERATIONS {
            break;
        }
        // Newton's step for log divergence, in log s.
        let slope = ((squares / inverse - inverse) * shift / unit / divergence).max(1e-300);
        shift = (shift * (excess / slope).clamp(-30.0, 3.0).exp()).max(least);
    }
    let scale = (logarithm - radius).exp().min(inverse.recip()) * (shift + mean);
    outcomes.iter_mut().for_each(|outcome| outcome.share *= scale / (shift + outcome.shortfall));
    (mean + (shift + mean) * (logarithm - radius).exp_m1()).max(0.0)
}

/// A lower bound on the mean of a nonnegative number, from `count` draws with this `mean` and `variance`.
///
/// This is an empirical Bernstein bound. The martingale is the wealth of Cover's universal portfolio of bets on the number,
/// which is at least the best fixed bet's over 2√(n + 1) (Orabona and Jun, 2024). Of all draws with these two moments, those
/// on zero and one other point give a fixed bet the least.
pub(super) fn least_mean(count: f64, mean: f64, variance: f64, level: f64) -> f64 {
    if count == 0.0 || mean <= 0.0 {
        return 0.0;
    }
    let point = mean + variance / mean;
    let mut outcomes = [Outcome { share: mean / point, shortfall: point }, Outcome { share: 1.0 - mean / point, shortfall: 0.0 }];
    let kinds = if outcomes[1].share > 1e-12 { 2 } else { 1 };
    least_shortfall(&mut outcomes[..kinds], (level + (2.0 * (count + 1.0).sqrt()).ln()) / count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, choose, stream};
    use rand::RngExt;

    fn divergence(shares: &[f64], truth: &[f64]) -> f64 {
        shares.iter().zip(truth).filter(|(q, _)| **q > 0.0).map(|(q, p)| q * (q / p).ln()).sum()
    }

    #[test]
    fn the_least_shortfall_matches_a_search_of_the_simplex() {
        let mut random = stream(0, Purpose::Resample, 0);
        for case in 0..60 {
            let first: f64 = random.random_range(0.02..0.98);
            let (shares, radius) = ([first, 1.0 - first], 10f64.powf(random.random_range(-2.5..0.5)));
            let shortfalls = [if case % 3 == 0 { 0.0 } else { random.random() }, random.random::<f64>()];
            let grid = (1..=500).flat_map(|i| (1..=500 - i).map(move |j| [f64::from(i) / 500.0, f64::from(j) / 500.0]));
            let mean = |p: [f64; 2]| p[0] * shortfalls[0] + p[1] * shortfalls[1];
            let searched = grid.filter(|p| divergence(&shares, p) <= radius).map(mean).fold(f64::INFINITY, f64::min);
            let mut outcomes = [0, 1].map(|i| Outcome { share: shares[i], shortfall: shortfalls[i] });
            let found = least_shortfall(&mut outcomes, radius);
            assert!(found <= searched + 1e-12 && found > searched - 0.005, "{found}, not {searched}");
            assert!((mean(outcomes.map(|outcome| outcome.share)) - found).abs() < 1e-3);
        }
    }

    #[test]
    fn the_truth_ever_leaves_a_set_no_more_often_than_its_level_allows() {
        let (truth, values) = ([0.6, 0.3, 0.09, 0.008, 0.002], [0.0, 0.2, 1.0, 3.0, 40.0]);
        let (true_mean, level) = (fitgrad_numerics::vector::dot(&truth, &values), 10f64.ln());
        let (mut left_ball, mut passed_mean) = (0, 0);
        for run in 0..300 {
            let (mut random, mut counts) = (stream(run, Purpose::Episode, 0), [0.0; 5]);
            let (mut has_left, mut has_passed) = (false, false);
            for draws in (1..=600).map(f64::from) {
                counts[choose(&truth, &mut random)] += 1.0;
                let mut shares = counts.map(|count: f64| (count - 1.0).max(0.0));
                fitgrad_numerics::vector::normalise(&mut shares);
                has_left |= divergence(&shares, &truth) > radius(counts.into_iter(), level);
                let moment = |power: i32| counts.iter().zip(values).map(|(n, x)| n * x.powi(power)).sum::<f64>() / draws;
                has_passed |= least_mean(draws, moment(1), (moment(2) - moment(1).powi(2)).max(0.0), level) > true_mean;
            }
            left_ball += u32::from(has_left);
            passed_mean += u32::from(has_passed);
        }
        assert!(left_ball <= 30 && passed_mean <= 30, "{left_ball} and {passed_mean} of 300");
    }

    #[test]
    fn an_outcome_that_never_came_has_a_chance_of_a_few_over_n() {
        let unseen = [1.0 - (-radius([1e4].into_iter(), 3.0)).exp(), 1.0 - least_mean(1e4, 1.0, 0.0, 3.0)];
        assert!(unseen.iter().all(|chance| (3e-4..9e-4).contains(chance)), "{unseen:?}");
    }
}
