//! Shadow rewards from sampled occupancies: a running mean of them, and a Lagrange multiplier on each limit.
//!
//! A multiplier is a proportional-integral controller of its limit's excess (Stooke, Achiam and Abbeel, 2020).

use crate::learning::Learning;
use crate::utility::{Goal, Utility};
use fitgrad_numerics::vector::{add_scaled, largest, shifted};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Multiplier {
    pub integral: f64,
    pub price: f64,
    /// The recent mean of the integral, which itself swings.
    #[serde(default)]
    pub usual: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Multipliers {
    /// The running mean of the rounds' occupancies.
    pub occupancy: Vec<f64>,
    pub slack: f64,
    pub of_limits: Vec<Multiplier>,
    /// The largest size that the utility's returns have had.
    pub size: f64,
    /// The mean of all rounds' occupancies, and their number.
    #[serde(default)]
    pub history: (Vec<f64>, f64),
}

/// What a round showed of one limit.
#[derive(Clone, Copy)]
pub(crate) struct Aim {
    pub total: f64,
    /// Where the total should be.
    pub target: f64,
    /// The deviation of one episode's total.
    pub deviation: f64,
    pub gains: Gains,
}

/// The share of the full gains that a multiplier takes. While a total is far over its limit, which is no noise, it takes the root.
#[derive(Clone, Copy)]
pub(crate) enum Gains {
    /// Of an excess that is measured against its noise.
    Share(f64),
    /// Of one that is measured against the limit, and must be greater to count as far.
    Patient(f64),
}

impl Multipliers {
    /// Takes the occupancy of a round, and what it showed of each limit.
    pub(crate) fn observe(&mut self, goal: &Goal, occupancy: &[f64], episodes: f64, aims: &[Aim], learning: &Learning) {
        // A round of few episodes moves the mean little, or the shadow reward would chase its noise.
        let rate = (episodes / learning.occupancy_episodes).max(learning.least_occupancy_rate).min(learning.most_occupancy_rate);
        let rate = if self.occupancy.is_empty() { 1.0 } else { rate };
        self.occupancy.resize(occupancy.len(), 0.0);
        let towards = shifted(occupancy, -1.0, &self.occupancy);
        add_scaled(&mut self.occupancy, rate, &towards);
        let (mean, rounds) = &mut self.history;
        *rounds += 1.0;
        mean.resize(occupancy.len(), 0.0);
        mean.iter_mut().zip(occupancy).for_each(|(mean, x)| *mean += (x - *mean) / *rounds);
        let shadow_reward = goal.tangent(&self.occupancy, self.slack).shadow_reward;
        let size: f64 = shadow_reward.iter().zip(&self.occupancy).map(|(reward, mass)| (reward * mass).abs()).sum();
        self.slack = learning.smoothing * size.min(goal.value(&self.occupancy).abs());
        self.size = self.size.max(size);
        self.of_limits.resize(goal.limits.len(), Multiplier::default());
        for ((Multiplier { integral, price, usual }, limit), aim) in self.of_limits.iter_mut().zip(&goal.limits).zip(aims) {
            let (scale, gain) = match aim.gains {
                // A limit of zero has no size of its own, so the total lends it one.
                Gains::Share(share) => ((limit.value.abs() + aim.deviation).max(0.3 * aim.total.abs()).max(1e-12), share),
                Gains::Patient(share) => (limit.value.abs(), share),
            };
            // A rare cost comes as a few large excesses among many small shortfalls, so a tight cap would hide it.
            let excess = (aim.total - aim.target) / scale;
            let is_far = excess >= if let Gains::Patient(_) = aim.gains { learning.patient_excess } else { 3.0 };
            let excess = excess.clamp(-1.0, 3.0) * if is_far { gain.sqrt() } else { gain };
            let unit = if self.size > 0.0 { self.size } else { 1.0 } / scale.max(limit.value.abs() + aim.deviation);
            *integral = (*integral + excess * (learning.integral_gain * unit + learning.integral_growth * *integral)).max(0.0);
            *usual += learning.least_occupancy_rate * (*integral - *usual);
            *price =
                (*integral + excess * (learning.proportional_gain * unit + learning.proportional_growth * *integral)).max(0.0);
        }
    }

    /// The goal's Lagrangian at the current prices.
    pub(crate) fn priced(&self, goal: &Goal) -> Goal {
        goal.priced(self.of_limits.iter().map(|multiplier| multiplier.price))
    }

    /// The Lagrangian's shadow reward at the running occupancy.
    ///
    /// At a kink that would swing from side to side, and the policy after it. There z descends instead, by dual averaging
    /// (Nesterov, 2009): it is the tangent at the mean of all rounds, smoothed less with each.
    pub(crate) fn shadow_reward(&self, goal: &Goal, learning: &Learning) -> Vec<f64> {
        let (mean, rounds) = &self.history;
        let (kinked, terms) =
            self.priced(goal).terms.into_iter().partition::<Vec<_>, _>(|term| term.1.has_kinks() && *rounds > 0.0);
        let mut sum = Goal { terms, limits: Vec::new() }.tangent(&self.occupancy, self.slack).shadow_reward;
        for (weight, utility) in kinked {
            let even = utility.tangent(mean, 1e6 * largest(mean)).shadow_reward;
            let size: f64 = even.iter().zip(mean).map(|(share, total)| (share * total).abs()).sum();
            let ahead = shifted(mean, learning.dual_lead / rounds, &self.occupancy);
            add_scaled(&mut sum, weight, &utility.tangent(&ahead, size / (learning.dual_rate * rounds)).shadow_reward);
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::utility::{Limit, Linear};

    /// The price and the cost after this many `rounds` against a policy that answers a price p by being bold with probability
    /// 1 / (1 + e^(4 (p × `cost` - 1))). A bold policy earns 100, and costs 100 × `cost`.
    fn settled(cost: f64, limit: f64, gains: Gains, rounds: usize) -> (f64, f64) {
        let mut goal = Goal::of(Linear { place: 0, weight: 1.0 });
        goal.limits.push(Limit { name: "cost".into(), place: 1, value: limit, per_episode: false });
        let (mut multipliers, mut found) = (Multipliers::default(), (0.0, 0.0));
        for _ in 0..rounds {
            let bold = 100.0 / (1.0 + (4.0 * (found.0 * cost - 1.0f64)).exp());
            let aim = Aim { total: bold * cost, target: limit, deviation: 0.1 * limit, gains };
            multipliers.observe(&goal, &[bold, bold * cost], 4.0, &[aim], &Learning::default());
            found = (multipliers.of_limits[0].price, aim.total);
        }
        found
    }

    #[test]
    fn a_price_of_any_size_settles_where_its_limit_binds() {
        for cost in [1e-6, 0.02, 1.0, 1e6] {
            for (gains, rounds) in [(Gains::Share(0.3), 300), (Gains::Patient(0.03), 3000)] {
                let (price, total) = settled(cost, 25.0 * cost, gains, rounds);
                let expected = 1.0 + 3f64.ln() / 4.0;
                assert!(
                    (price * cost / expected - 1.0).abs() < 0.01 && (total / cost - 25.0).abs() < 0.5,
                    "{cost}: {price}, {total}"
                );
            }
        }
    }

    #[test]
    fn a_limit_that_does_not_bind_has_no_price() {
        assert_eq!(settled(1.0, 200.0, Gains::Share(1.0), 50).0, 0.0);
    }
}
