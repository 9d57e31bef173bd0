//! What the log has not seen, and how much that could change an estimate.

use super::design::Weights;
use super::fit::{Fit, Sweeps, rewards};
use super::solver::moments;
use super::{Asked, Estimate, Interval, Study};
use crate::problem::Problem;
use fitgrad_common::error::listed;
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::dense::{eigen, product};
use fitgrad_numerics::vector::{add_scaled, dot, extent, largest};
use ndarray::{Axis, s};

/// The draws by which an allowance is carried to each component of the gradient.
const DRAWS: usize = 24;

/// The least and the most that `shadow_reward` can pay for a step.
pub(super) fn reward_range(problem: &Problem, shadow_reward: &[f64]) -> (f64, f64) {
    let (pairs, weights) = shadow_reward.split_at(problem.cells.layout.pairs());
    let (mut low, mut high) = if pairs.is_empty() { (0.0, 0.0) } else { extent(pairs.iter().copied()) };
    for (weight, signal) in weights.iter().zip(&problem.spec.signals) {
        let ends = extent(signal.range.into_iter().flat_map(|(low, high)| [weight * low, weight * high]));
        (low, high) = (low + ends.0, high + ends.1);
    }
    (low, high)
}

impl Study<'_> {
    /// The least and greatest Q that the signals' ranges allow under the fit's shadow reward.
    pub(super) fn value_range(&self, fit: &Fit) -> (f64, f64) {
        let (low, high) =
            self.problem.objective.value_range(reward_range(self.problem, &fit.tangent.shadow_reward), self.longest());
        (low.min(0.0), high.max(0.0))
    }

    /// How long an undiscounted episode is taken to last at most.
    fn longest(&self) -> f64 {
        2.0 * f64::from(self.design.lengths.iter().copied().max().unwrap_or(1))
    }

    /// Refuses a fit whose Q is not what any model with these rewards could give.
    pub(super) fn check_range(&self, weights: &Weights, fit: &Fit) -> Result<()> {
        let (design, (low, high)) = (&self.design, self.value_range(fit));
        let allowed = low - 0.25 * (high - low) - 1e-9..=high + 0.25 * (high - low) + 1e-9;
        let logged = design.regressions[0].clone().map(|k| (design.at(k, &fit.values), weights.transitions[k]));
        let wild: f64 = logged.clone().filter(|(value, _)| !allowed.contains(value)).map(|(_, weight)| weight).sum();
        let value = dot(&weights.starts, &fit.first_values);
        // Where fitted iteration would diverge, its fixed point has the policy spend a negative time.
        let is_unstable = dot(&weights.transitions, &fit.ratios) < 0.0;
        if is_unstable
            || !allowed.contains(&value)
            || wild > 0.02 * design.steps.len() as f64
            || !fit.occupancy.iter().all(|x| x.is_finite())
        {
            let (least, most) = extent(logged.map(|(value, _)| value));
            let remedy = match design.basis {
                Some(_) => "use a larger --ridge, other --features, a lower --discount or a --horizon",
                None => "in the log, the policy loops without ending; use a --discount under 1 or a --horizon",
            };
            refuse!(
                "the fit diverged: its Q runs from {least:.4e} to {most:.4e}, where the rewards allow {low:.4} to {high:.4}; {remedy}"
            );
        }
        Ok(())
    }

    /// Refuses a regressor's `value` that no model with these rewards could give.
    pub(super) fn check_value(&self, fit: &Fit, value: f64) -> Result<()> {
        let (low, high) = self.value_range(fit);
        if !(low - 0.25 * (high - low) - 1e-9..=high + 0.25 * (high - low) + 1e-9).contains(&value) {
            refuse!("the regressor diverged: its value is {value:.4e}, where the rewards allow {low:.4} to {high:.4}");
        }
        Ok(())
    }

    /// 1 for each head of a regression that the log has no evidence for, and 0 for the others.
    fn unknown(&self, weights: &Weights, regression: usize) -> Vec<f64> {
        let design = &self.design;
        let Some(basis) = &design.basis else {
            return design.scatter(regression, |k| weights.transitions[k]).iter().map(|&n| f64::from(n == 0.0)).collect();
        };
        // A head is unknown when its leverage is that of less than one step; or, for the user's own features, when
        // they leave the span of the logged ones. A continuous action is judged by its constant term.
        let (gram, width) = (moments(design, basis, &weights.transitions, regression, None), basis.features.ncols());
        let leverages = |slot: usize| {
            let (values, vectors) =
                eigen(&gram.slice(s![slot * width..(slot + 1) * width, slot * width..(slot + 1) * width]).to_owned());
            let ridge = (1e-12 * largest(&values)).max(if basis.trusted { 1e-100 } else { design.ridge.max(1e-100) });
            let whitening = vectors / &ndarray::Array1::from_iter(values.iter().map(|value| (value.max(0.0) + ridge).sqrt()));
            let rows = basis.features.axis_chunks_iter(Axis(0), 1024);
            rows.flat_map(|rows| product(rows, whitening.view()).mapv(|x| x * x).sum_axis(Axis(1)).to_vec()).collect::<Vec<f64>>()
        };
        let by_slot: Vec<Vec<f64>> = (0..if design.reach > 1 { 1 } else { basis.slots }).map(leverages).collect();
        let limit = if basis.trusted { 1e4 } else { 1.0 };
        let is_unknown = |(&node, &slot): (&u32, &u32)| by_slot.get(slot as usize).is_some_and(|all| all[node as usize] > limit);
        design.node.iter().zip(&basis.slot).map(|head| f64::from(is_unknown(head))).collect()
    }

    /// Finds `uncovered`, and widens the intervals to what the pairs behind it could be worth.
    pub(super) fn allow_for_unknown_pairs(&self, weights: &Weights, fit: &Fit, estimate: &mut Estimate) -> Result<()> {
        let (design, sweeps) = (&self.design, Sweeps::new(&self.design, weights, &self.expectations, Some(fit)));
        let unknown: Vec<Vec<f64>> = (0..design.regressions.len()).map(|regression| self.unknown(weights, regression)).collect();
        let mut lost = vec![0.0; design.node.len()];
        for (stage, visits) in fit.visits.iter().enumerate() {
            let masses = design.spread(&self.expectations[sweeps.layer(stage)..], visits);
            lost.iter_mut()
                .zip(masses)
                .zip(&unknown[design.regression(stage)])
                .for_each(|((lost, mass), unknown)| *lost += mass.abs() * unknown);
        }
        let uncovered = lost.iter().sum::<f64>().min(1.0);
        let mut heads: Vec<usize> = (0..lost.len()).filter(|&head| lost[head] > 1e-14).collect();
        heads.sort_by(|&a, &b| lost[b].total_cmp(&lost[a]));
        let names: Vec<String> = match self.policy {
            Policy::Tabular(policy) => heads.iter().take(100).map(|&head| policy.table.describe(head)).collect(),
            Policy::Network(_) => Vec::new(),
        };
        let (low, high) = self.value_range(fit);
        if uncovered > 1e-9 && low == high {
            refuse!(
                "the policy goes where the log has no evidence ({}), and the log's signals are all zero, so nothing says what \
                 that is worth; declare their range, as in --range reward=0:1",
                listed(&names)
            );
        }
        if uncovered > 0.0 {
            // With features the fit has given the unknown pairs some value of its own; a table has given them zero.
            let ends = if design.basis.is_some() { (low - high, high - low) } else { (low, high) };
            estimate.doubts.unknown =
                [estimate.doubts.unknown[0] - uncovered * ends.0, estimate.doubts.unknown[1] + uncovered * ends.1];
            estimate.utility.lower += uncovered * ends.0;
            estimate.utility.upper += uncovered * ends.1;
            let allowance = self.gradient_allowance(&sweeps, fit, &unknown, uncovered);
            add_scaled(&mut estimate.gradient.lower, low - high, &allowance);
            add_scaled(&mut estimate.gradient.upper, high - low, &allowance);
        }
        (estimate.uncovered, estimate.uncovered_pairs) = (uncovered, names);
        Ok(())
    }

    /// How much each component of the gradient could change if unknown pairs' values changed by 1.
    fn gradient_allowance(&self, sweeps: &Sweeps, fit: &Fit, unknown: &[Vec<f64>], uncovered: f64) -> Vec<f64> {
        let (design, Policy::Tabular(policy)) = (&self.design, self.policy) else {
            let visits = fit
                .visits
                .iter()
                .fold(vec![0.0; self.design.nodes], |sum, visits| fitgrad_numerics::vector::shifted(&sum, 1.0, visits));
            let (total, mut random) = (visits.iter().map(|x| x.abs()).sum::<f64>(), stream(0, Purpose::Resample, 0));
            let mut draw = || {
                self.gradient(
                    &self
                        .design
                        .node
                        .iter()
                        .map(|&node| normal(&mut random) * (visits[node as usize].abs() / total).sqrt())
                        .collect::<Vec<_>>(),
                )
            };
            let squares = super::errors::second_moments(&(0..DRAWS).map(|_| draw()).collect::<Vec<_>>(), Asked::default()).0;
            return squares.iter().map(|sum| 2.0 * uncovered * (sum / DRAWS as f64).sqrt()).collect();
        };
        // The chance of meeting an unknown pair from each pair, weighted by the visits.
        let (mut chances, mut exposed) = (vec![0.0; self.expectations.len()], vec![0.0; self.expectations.len()]);
        sweeps.backward(&vec![0.0; design.next.len()], Some(unknown), |stage, heads, _| {
            let heads: Vec<f64> = heads.iter().map(|chance| chance.abs().min(1.0)).collect();
            add_scaled(&mut exposed[sweeps.layer(stage)..], 1.0, &design.spread(&heads, &fit.visits[stage]));
            chances[sweeps.layer(stage)..][..heads.len()].copy_from_slice(&heads);
        });
        // After an unknown pair the chain may also be anywhere, for all the time that is left.
        let strayed = uncovered * self.problem.objective.total().min(self.longest());
        let (low, high) = self.value_range(fit);
        let mut advantages = fit.values.repeat(policy.layers());
        crate::markov::chain::centre(policy, &mut advantages);
        let mut allowance = Vec::new();
        for row in policy.rows() {
            let p = &policy.probabilities;
            let spread = |values: &[f64], i: usize| {
                (1.0 - 2.0 * p[i]) * values[i].abs() + row.clone().map(|j| p[j] * values[j].abs()).sum::<f64>()
            };
            allowance
                .extend(row.clone().map(|i| {
                    p[i] * (spread(&exposed, i) + strayed * (advantages[i].abs() / (high - low) + spread(&chances, i)))
                }));
        }
        allowance
    }

    /// A pair that always gave the same outcome shows no variance, however few its steps. So each pair's variance is
    /// raised to what one step with another of its state's outcomes would give. This fades as 1/n, the errors as 1/√n.
    ///
    /// Returns what each pair adds to the utility in that way.
    pub(super) fn allow_for_rare_outcomes(
        &self,
        weights: &Weights,
        fit: &Fit,
        all: &mut Interval<Vec<f64>>,
        asked: Asked,
    ) -> Vec<f64> {
        /// A state with fewer steps borrows the outcomes of the whole log.
        const FEW: f64 = 12.0;
        let sweeps = Sweeps::new(&self.design, weights, &self.expectations, None);
        let (design, weights, paid) = (&self.design, &weights.transitions, rewards(&self.design, &fit.tangent.shadow_reward));
        let target = |k: usize| paid[k] + design.after(k, &fit.first_values);
        let node = |k: usize| design.node[design.taken[k].0 as usize] as usize;
        let mut states = vec![(0.0, f64::INFINITY, f64::NEG_INFINITY); design.nodes];
        for k in (0..paid.len()).filter(|&k| weights[k] > 0.0) {
            let (steps, low, high) = states[node(k)];
            states[node(k)] = (steps + weights[k], low.min(target(k)), high.max(target(k)));
        }
        let (low, high) = extent(states.iter().flat_map(|&(steps, low, high)| (steps > 0.0).then_some([low, high])).flatten());
        let declared = self.problem.spec.signals.iter().zip(&fit.tangent.shadow_reward[design.layout.pairs()..]);
        let (mut of_signals, mut unlogged) = (0.0, 0.0);
        for (j, (signal, weight)) in declared.enumerate() {
            let (logged, (least, most)) =
                (extent((0..paid.len()).map(|k| design.signals_of(k)[j])), signal.range.unwrap_or_default());
            of_signals += weight.abs() * (most - least);
            unlogged += weight.abs() * ((most - least) - (logged.1 - logged.0));
        }
        // Where every step has had the same outcome, the one that could differ is an ending.
        let monotonous = high - low <= 1e-9 * high.abs();
        let widest = (high - low).max(of_signals).max(if monotonous { high.abs() } else { 0.0 });
        // A jackknife over few episodes misses much of the variance, and over one episode all of it.
        let unseen = (3.0 / design.lengths.len() as f64).min(1.0);
        // The deviation to add to the mean of each transition's pair.
        let mut deviations = vec![0.0; paid.len()];
        for (regression, transitions) in design.regressions.iter().enumerate() {
            let moment = |power: i32| design.scatter(regression, |k| weights[k] * target(k).powi(power));
            let (counts, sums, squares) = (moment(0), moment(1), moment(2));
            for k in transitions.clone().filter(|&k| weights[k] > 0.0) {
                let (head, (steps, least, most)) = (design.taken[k].0 as usize, states[node(k)]);
                let (n, span) = (counts[head], if steps < FEW || monotonous { widest } else { (most - least).max(unlogged) });
                let variance = squares[head] / n - (sums[head] / n).powi(2);
                deviations[k] = (((0.5 * span * span / (n + 1.0) - variance).max(0.0) + unseen * variance.max(0.0)) / n).sqrt();
            }
        }
        let (mut random, mut extra) = (stream(0, Purpose::Resample, 0), vec![0.0; all.estimate.len()]);
        for _ in 0..DRAWS {
            let mut noise = vec![0.0; paid.len()];
            for transitions in &design.regressions {
                let shocks: Vec<f64> = design.node.iter().map(|_| normal(&mut random)).collect();
                transitions.clone().for_each(|k| noise[k] = deviations[k] * design.at(k, &shocks));
            }
            let mut sensitivity = vec![0.0; self.expectations.len()];
            sweeps.backward(&noise, None, |stage, heads, _| {
                add_scaled(&mut sensitivity[sweeps.layer(stage)..], 1.0, &design.spread(heads, &fit.visits[stage]))
            });
            let value: f64 = (0..noise.len()).map(|k| weights[k] * fit.ratios[k] * noise[k]).sum();
            extra
                .iter_mut()
                .zip([value].into_iter().chain(self.gradient(&sensitivity)))
                .for_each(|(sum, x)| *sum += x * x / DRAWS as f64);
        }
        let of = |regression| design.scatter(regression, |k| weights[k] * fit.ratios[k] * deviations[k]);
        let of_pairs = (0..design.regressions.len()).flat_map(of).collect();
        let deviations = asked.deviations();
        for (i, extra) in extra.iter().enumerate().filter(|(_, extra)| **extra > 0.0) {
            let added = deviations * ((all.std_error[i].powi(2) + extra).sqrt() - all.std_error[i]);
            (all.lower[i], all.upper[i]) = (all.lower[i] - added, all.upper[i] + added);
        }
        of_pairs
    }
}
