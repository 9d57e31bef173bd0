//! Where a table's search puts the wall of each limit, so that its policy will pass the test on fresh episodes.

use super::optimism::Optimism;
use crate::assessment::margin::{EFFICIENCY, Noise, Test};
use crate::markov::chain::Chain;
use crate::markov::evidence::{Evidence, of_episode};
use crate::problem::Problem;
use crate::utility::Limit;
use fitgrad_numerics::vector::dot;

/// What the fitted model says of one limit.
pub(super) struct Standing {
    /// The total that it limits.
    pub total: f64,
    pub noise: Noise,
    /// How far under the limit's value the *discounted* total should stay.
    pub margin: f64,
    /// The same with no room for error.
    pub bare_margin: f64,
}

fn noise(problem: &Problem, evidence: Evidence, chain: &Chain, limit: &Limit, test: &Test) -> Noise {
    let layout = &problem.cells.layout;
    let (shadow_reward, start) = (layout.only(limit.place, 1.0), &evidence.process.model.start);
    let values = chain.values(&evidence.process.rewards(&shadow_reward), &[]).states;
    let variances = evidence.variances(&shadow_reward, &values);
    let mean = dot(start, &values);
    let of_starts: f64 = start.iter().zip(&values).map(|(p, value)| p * (value - mean).powi(2)).sum();
    let (low, high) = test.ranges[limit.place - layout.pairs()].overall();
    // Each pair is given one more step at the end of the range, in case it has a rare cost that it has not shown.
    let with_rare: Vec<f64> =
        variances.iter().zip(&evidence.counts.tried).map(|(v, n)| v + (high - low).powi(2) / (n + 1.0)).collect();
    Noise {
        variance: dot(&chain.occupancy, &variances) + of_starts,
        steps: chain.mass().min(test.longest.into()) / if limit.per_episode { 1.0 } else { EFFICIENCY },
        error: (evidence.spread(&chain.occupancy, &with_rare) + of_starts / evidence.counts.episodes()).sqrt(),
        swing: evidence.swings(chain, &values)[1],
        spare: limit.value - chain.occupancy[limit.place],
    }
}

/// The standing of each limit under the policy of `chain`.
pub(super) fn standings(problem: &Problem, evidence: Evidence, chain: &Chain, test: &Test, optimism: &Optimism) -> Vec<Standing> {
    let of = |(position, limit): (usize, &Limit)| {
        let discounted = chain.occupancy[limit.place];
        let (total, noise, mass) = if limit.per_episode {
            let process = &evidence.process.under(of_episode(problem, test.longest));
            let own = Chain::new(process, chain.policy.clone());
            (own.occupancy[limit.place], noise(problem, Evidence { process, ..evidence }, &own, limit, test), own.mass())
        } else {
            (discounted, noise(problem, evidence, chain, limit, test), chain.mass())
        };
        // The search sees discounted totals alone, so an episode's is taken to move in proportion.
        let ratio = Some(discounted / total).filter(|ratio| *ratio > 0.0 && *ratio <= 1.0).unwrap_or(chain.mass() / mass);
        let bare_margin = limit.value - discounted - ratio * (limit.value - total);
        let margin = bare_margin + ratio * test.margin(problem, limit, noise) + optimism.of_limit(position, ratio * noise.error);
        Standing { total, noise, margin, bare_margin }
    };
    problem.goal.limits.iter().enumerate().map(of).collect()
}
