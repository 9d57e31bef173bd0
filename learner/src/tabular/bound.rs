//! Optimistic planning, and the bound on suboptimality that duality makes of it.
//!
//! For any shadow reward z, F(λ\*) ≤ V\*(z) - F\*(z). V\*(z) is planned on the fitted model with a bonus for sampling error.

use super::chain::Chain;
use super::exact::ENDLESS;
use super::plan::Plan;
use super::uncertainty::Evidence;
use crate::utility::{Goal, Tangent, Utility};
use fitgrad_common::spaces::Signal;
use fitgrad_numerics::vector::extent;

/// How much to add to each pair's reward: `deviations` standard errors, and `surprises` unseen outcomes of the widest span.
#[derive(Clone, Copy)]
pub(crate) struct Optimism {
    pub deviations: f64,
    pub surprises: f64,
    /// The least that the span is taken to be.
    pub leap: f64,
}

impl Evidence<'_> {
    /// The most that `shadow_reward` can pay for a step, with signals in `ranges`.
    fn best_pay(self, shadow_reward: &[f64], ranges: &[(f64, f64)]) -> f64 {
        let (pairs, weights) = shadow_reward.split_at(self.counts.tried.len());
        let of_signals =
            weights.iter().zip(ranges).filter(|(weight, _)| **weight != 0.0).map(|(w, (low, high))| (w * low).max(w * high));
        extent(pairs.iter().copied()).1 + of_signals.sum::<f64>()
    }

    /// Plans with bonuses that are sized from `values`, and with untried pairs worth the most that `ranges` allow.
    pub(crate) fn optimistic_plan(
        self,
        shadow_reward: &[f64],
        ranges: &[(f64, f64)],
        optimism: Optimism,
        (values, guess): (&[f64], &[f64]),
        iterations: usize,
    ) -> Plan {
        let (best, total) = (self.best_pay(shadow_reward, ranges), self.process.objective.total());
        // An untried pair stays where it is for the whole of T, or ends at once where T is infinite.
        let untried = if total.is_finite() { best.max(best / total) } else { best.max(best * self.counts.mean_length()) };
        let (variances, span) =
            (self.variances(shadow_reward, values), self.span(shadow_reward, ranges, values).max(optimism.leap));
        let mut rewards = self.process.rewards(shadow_reward);
        for (pair, (reward, &n)) in rewards.iter_mut().zip(&self.counts.tried).enumerate() {
            *reward = match n {
                0.0 if self.counts.is_open(pair) => untried,
                0.0 => f64::NEG_INFINITY,
                _ => *reward + optimism.deviations * (variances[pair] / n).sqrt() + optimism.surprises * span / n,
            };
        }
        // A state whose every action a mask has barred was never entered; it still needs a value.
        for row in self.counts.table.rows().filter(|row| !row.clone().any(|pair| self.counts.is_open(pair))) {
            rewards[row].fill(untried);
        }
        Plan::new(self.process, &rewards, guess, iterations)
    }

    /// How far the policy of `chain` may be from the optimum, or none while the declared `signals` allow no bound.
    /// `guess` carries the optimistic values from one call to the next.
    pub(crate) fn suboptimality_bound(
        self,
        chain: &Chain,
        goal: &Goal,
        (tangent, slack): (&Tangent, f64),
        signals: &[Signal],
        guess: &mut Vec<f64>,
    ) -> Option<f64> {
        let (shadow_reward, objective) = (&tangent.shadow_reward, self.process.objective);
        let weights = &shadow_reward[self.counts.tried.len()..];
        let ranges: Vec<(f64, f64)> =
            signals.iter().zip(&self.counts.seen).map(|(signal, seen)| signal.range.unwrap_or(*seen)).collect();
        let best = self.best_pay(shadow_reward, &ranges);
        let declared = signals.iter().zip(weights).all(|(signal, weight)| signal.range.is_some() || *weight == 0.0);
        let ceiling = if declared { objective.value_range((best, best), f64::INFINITY).1 } else { f64::INFINITY };
        // A fitted policy that never ends has only not yet seen its way out.

        if ceiling.is_infinite() && self.counts.has_untried() || chain.mass() > ENDLESS {
            return None;
        }
        let values = chain.values(&self.process.rewards(shadow_reward), &[]).states;
        // An outcome that n steps have not shown has a chance under 3/n. It may lead to a state that none has entered.
        let unknown_state = self.counts.known_states() < self.counts.starts.len();
        let leap = if unknown_state { ceiling - extent(values.iter().copied()).0.min(0.0) } else { 0.0 };
        let optimism = Optimism { deviations: 2.0, surprises: 3.0, leap };
        let plan = self.optimistic_plan(shadow_reward, &ranges, optimism, (&values, guess), 20);
        // A start that was never drawn could be worth more than any that was.
        let (low, high) = extent(plan.states.iter().zip(&self.counts.starts).filter(|(_, n)| **n > 0.0).map(|(value, _)| *value));
        let best = (plan.value + (high - low) / self.counts.episodes().sqrt()).min(ceiling) - tangent.conjugate;
        *guess = plan.states;
        let (error, unseen) = self.error(chain, &goal.tangent(&chain.occupancy, slack).shadow_reward);
        Some((best - goal.value(&chain.occupancy) + 2.0 * error + unseen).max(0.0))
            .filter(|bound| bound.is_finite() && *bound < 1e9 * (1.0 + unseen + error))
    }
}
