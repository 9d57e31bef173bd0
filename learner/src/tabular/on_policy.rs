//! The on-policy estimators' update of a table. The counts serve them as a critic.

use super::learner::{Improved, TableLearner};
use super::margins::standings;
use super::search::{SOFT_WALLS, Search, moved};
use crate::assessment::margin::Test;
use crate::markov::chain::{Chain, centre};
use crate::markov::evidence::Evidence;
use crate::on_policy::variational::{Minimax, Saddle};
use crate::on_policy::{Critic, Sampler};
use crate::optimizer::Optimizer;
use crate::problem::{Estimator, Problem};
use crate::progress::Clock;
use crate::uncertainty::{Gauges, discounting, variance_of_mean};
use crate::utility::Utility;
use fitgrad_common::episodes::{DONE, Episodes, spans};
use fitgrad_common::policy::Policy;
use fitgrad_numerics::vector::{add_scaled, extent, norm, shifted};
use std::collections::BTreeMap;

/// The longest step, as a root mean square of the logits. It bounds the variance-reduced estimator's importance weights.
fn radius(estimator: Estimator) -> f64 {
    if estimator == Estimator::VarianceReduced { 0.25 } else { 0.7 }
}

impl Critic for Chain<'_> {
    fn tail(&self, episodes: &Episodes, weights: &[f64]) -> Vec<f64> {
        let (steps, table, objective) = (episodes.table(), self.process.table(), self.process.objective);
        let mut cuts = BTreeMap::<usize, Vec<(usize, f64)>>::new();
        for span in spans(&episodes.lengths) {
            let next = steps.next[steps.outcomes[span.end - 1] as usize];
            if next != DONE {
                let stage = if objective.horizon.is_some() { span.len() } else { 0 };
                cuts.entry(stage).or_default().push((next as usize, objective.discount * weights[span.end - 1]));
            }
        }
        let inject = |stage: usize, masses: &mut [f64]| {
            for &(state, weight) in cuts.get(&stage).into_iter().flatten() {
                add_scaled(&mut masses[table.pairs_of(state)], weight, &self.policy.at(stage)[table.pairs_of(state)]);
            }
        };
        self.process.occupancy(self.forward(vec![0.0; table.states.len()], inject).1)
    }

    fn state_values(&self, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        let (steps, table) = (episodes.table(), self.process.table());
        let values = self.values(&self.process.rewards(shadow_reward), &[]).states;
        let stride = if self.process.objective.horizon.is_some() { table.states.len() } else { 0 };
        let value = |step: usize, state: usize| *values.get(step * stride + state).unwrap_or(&0.0);
        let mut all = Vec::with_capacity(steps.outcomes.len() + episodes.lengths.len());
        for span in spans(&episodes.lengths) {
            let outcomes = &steps.outcomes[span];
            all.extend(
                outcomes.iter().enumerate().map(|(t, &outcome)| value(t, table.state_of(steps.pair[outcome as usize] as usize))),
            );
            all.push(value(outcomes.len(), steps.next[outcomes[outcomes.len() - 1] as usize] as usize));
        }
        all
    }

    /// The talk's Σ γᵏ Σₐ Q(sₖ, a; z) ∇π(a|sₖ), over the sampled states and those that follow the cuts.
    fn gradient(&self, sampler: &Sampler, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        let advantages = self.values(&self.process.rewards(shadow_reward), &[]).advantages;
        self.sampled_usage(sampler, episodes).iter().zip(advantages).map(|(usage, advantage)| usage * advantage).collect()
    }
}

impl Chain<'_> {
    /// The Fisher weights at the sampled states: their discounted visits, times each of the policy's probabilities.
    fn sampled_usage(&self, sampler: &Sampler, episodes: &Episodes) -> Vec<f64> {
        let (table, steps, layers) = (self.process.table(), episodes.table(), self.policy.layers());
        let visits = if layers == 1 {
            table.state_sums(&sampler.occupancy(self, episodes, None))
        } else {
            let mut visits = vec![0.0; layers * table.states.len()];
            for span in spans(&episodes.lengths) {
                for ((t, &outcome), power) in steps.outcomes[span].iter().enumerate().zip(self.process.objective.weights()) {
                    let state = table.state_of(steps.pair[outcome as usize] as usize);
                    visits[t.min(layers - 1) * table.states.len() + state] += power / episodes.lengths.len() as f64;
                }
            }
            visits
        };
        let rows = self.policy.rows().zip(visits);
        rows.flat_map(|(row, visits)| self.policy.probabilities[row].iter().map(move |p| visits * p)).collect()
    }

    /// The natural gradient F⁻¹x. A state that the round did not reach has no x, and takes the critic's advantages.
    fn natural_gradient(&self, sampler: &Sampler, episodes: &Episodes, saddle: &Saddle) -> Vec<f64> {
        let mut direction = self.values(&self.process.rewards(&saddle.tangent.shadow_reward), &[]).advantages;
        for ((component, usage), x) in direction.iter_mut().zip(self.sampled_usage(sampler, episodes)).zip(&saddle.gradient) {
            if usage > f64::MIN_POSITIVE {
                *component = x / usage;
            }
        }
        direction
    }
}

impl TableLearner {
    /// One step from the policy that made `episodes`.
    pub(super) fn improve_on_policy<'a>(
        &mut self,
        problem: &Problem,
        clock: Clock,
        evidence: Evidence<'a>,
        test: &Test,
        episodes: &Episodes,
    ) -> Improved<'a> {
        let (Evidence { counts, process }, goal, estimator) = (evidence, &problem.goal, problem.settings.estimator);
        let (prior, policy) = (counts.open_policy(problem.layers()), &self.behaviour.clone());
        let critic = Chain::new(process, moved(policy, &prior, &prior.probabilities, 0.0));
        let acting = Policy::Tabular(policy.clone());
        let sampler = Sampler { problem, policy: &acting };
        let count = episodes.lengths.len() as f64;
        for (margin, standing) in self.margins.iter_mut().zip(standings(problem, evidence, &critic, test, &self.optimism)) {
            // The policy also gathers the data, so early margins must leave it room to explore.
            let early =
                problem.settings.budget.spent(clock.steps, clock.episodes).map_or(clock.steps < 50_000, |spent| spent < 0.5);
            *margin = if early { standing.bare_margin } else { 0.5 * (*margin + standing.margin) };
        }
        let mut search = Search::new(process, goal, &prior, (&self.margins, SOFT_WALLS));
        // The smoothing stays above the noise of one round's occupancy.
        let noise = if goal.is_cumulative() { 0.2 } else { 0.5 } / count.sqrt();
        self.slack = (0.9 * self.slack).min(0.3 * search.reach).max(noise * search.scale(&critic, self.slack.min(search.reach)));
        // One round is too noisy a guide to a limit, so the critic gives the limits' part of the shadow reward.
        let [walled, bare] = [&search.walled, goal].map(|goal| goal.tangent(&critic.occupancy, self.slack).shadow_reward);
        let (charges, smoothed) = (shifted(&walled, -1.0, &bare), (goal as &dyn Utility, self.slack));
        // Dividing a sampled gradient by the model's Fisher weights, damped where a pair is rare and it is mostly noise.
        let damped = |gradient: &[f64]| gradient.iter().zip(critic.usage()).map(|(g, usage)| g / (usage + 1.0 / count)).collect();
        let (occupancy, mut sampled, length, variance): (_, Vec<f64>, _, _) = if estimator == Estimator::Variational {
            let saddle = Minimax::of(problem).solve(&sampler, &critic, episodes, smoothed);
            let is_natural = problem.optimizer() == Optimizer::Natural;
            let sampled =
                if is_natural { critic.natural_gradient(&sampler, episodes, &saddle) } else { damped(&saddle.gradient) };
            (saddle.occupancy, sampled, norm(&saddle.gradient), variance_of_mean(&saddle.parts).unwrap_or(f64::NAN))
        } else {
            self.recursion.update(&sampler, &critic, episodes, smoothed);
            let recursion = &self.recursion;
            (recursion.occupancy.clone(), damped(&recursion.gradient), norm(&recursion.gradient), recursion.variance)
        };
        search.offset = shifted(&occupancy, -1.0, &critic.occupancy);
        goal.limits.iter().for_each(|limit| search.offset[limit.place] = 0.0);
        // These estimators cannot act apart from their policy, so its own critic must make little-tried pairs worth a try.
        let own = shifted(&goal.tangent(&occupancy, self.slack).shadow_reward, 1.0, &charges);
        let rewards = process.rewards(&own);
        let (best, values) = (extent(rewards.iter().copied()).1, critic.values(&rewards, &[]).states);
        let (variances, span) = (evidence.variances(&own, &values), evidence.span(&own, &counts.seen, &values));

        let bonus = |pair: usize| match counts.tried[pair] {
            0.0 => best - rewards[pair],
            n => 0.5 * (variances[pair] / n).sqrt() + 0.3 * span / n,
        };
        search.penalty = (0..rewards.len()).map(|pair| -bonus(pair)).collect();
        centre(&critic.policy, &mut sampled);
        add_scaled(&mut sampled, 1.0, &critic.values(&process.rewards(&charges), &[]).advantages);
        let stepped = if problem.optimizer() == Optimizer::Natural {
            let mut point = search.point(critic, self.slack);
            let advantages = shifted(&search.advantages(&point, &vec![0.0; rewards.len()]), 1.0, &sampled);
            search.solves.set(200);
            search.step(&mut point, &advantages, radius(estimator));
            point.chain.policy
        } else {
            let value = |moved: &[f64]| search.walled.tangent(&shifted(moved, 1.0, &search.offset), self.slack).value;
            self.first_order.step(problem.optimizer(), critic, &prior, &sampled, value).policy
        };
        let (chain, chi_square) = (Chain::new(process, stepped), discounting(problem, episodes).chi_square);
        Improved {
            tangent: search.walled.tangent(&chain.occupancy, self.slack),
            chain,
            sampled: Some((policy.clone(), Gauges { norm: length, variance, chi_square })),
        }
    }
}
