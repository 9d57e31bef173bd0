//! From a [`Tally`] to a utility with its interval.
//!
//! An interval has three parts. Sampling error gives Student's t. An outcome that n episodes have not shown may have a chance
//! of 3/n, and be at either end of a step's range, or lead to the best or worst known state of a table; that is added in quadrature. What follows a cut may be anything that the
//! ranges allow, and is added on top.

use super::background::Background;
use super::tally::{Mean, Sums, Tally};
use crate::markov::chain::Chain;
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::markov::evidence::swings;
use crate::offline::estimate::Interval;
use crate::problem::Problem;
use crate::uncertainty::{NORMAL_95, UNSEEN, student};
use crate::utility::{Limit, Linear, Tangent, Utility};
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::signals::Ranges;
use fitgrad_numerics::vector::{dot, mean_and_error, scaled, shifted};
use serde::{Deserialize, Serialize};

/// A table's own model serves if under [`THIN_SHARE`] of its occupancy is on pairs with fewer steps than this.
const FEW_STEPS: f64 = 8.0;
const THIN_SHARE: f64 = 0.1;
/// Its estimate must also lie in the episodes' own interval, each end of which holds with this chance.
const AGREEMENT: f64 = 0.995;
/// The perturbations of that model behind the bias of a utility that is not linear.
const BIAS_DRAWS: usize = 8;

/// The values that a limited signal can take. One that has never varied, and has no declared range, may still rise by 1.
pub(super) fn limited_ranges(problem: &Problem, limit: &Limit, ranges: &[Ranges]) -> Ranges {
    let signal = limit.place - problem.cells.layout.pairs();
    let (mut own, (low, high)) = (ranges[signal], ranges[signal].overall());
    if low >= high && problem.spec.signals[signal].range.is_none() {
        own.include(high.max(0.0) + 1.0, false);
    }
    own
}

/// What fresh episodes say of a limit's total. Each end holds with 95% confidence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    /// The estimate.
    pub estimate: f64,
    /// The least that it could be.
    pub lower: f64,
    /// The most.
    pub upper: f64,
}

/// An estimate, and all that could be wrong with it.
struct Found {
    value: f64,
    /// Standard errors, each with the number of episodes that it rests on.
    errors: Vec<(f64, f64)>,
    /// What the curvature of the utility could add or take away.
    bias: f64,
    tangent: Tangent,
    /// ⟨λ, z⟩, and Σ λ.
    paid: f64,
    mass: f64,
    /// The episodes that the steps are worth.
    episodes: f64,
    /// What no episode reached: its part of ⟨λ, z⟩, the weight of a last step in it, and its time.
    beyond: [f64; 3],
    /// Whether real episodes could go there, which they cannot past a time limit.
    is_beyond_open: bool,
}

impl Found {
    /// How far sampling and curvature may have moved the estimate one way, with this `chance` of having moved it no further.
    fn sampling(&self, chance: f64) -> f64 {
        let squares = self.errors.iter().map(|&(error, count)| match student(count, chance) {
            f64::INFINITY => f64::INFINITY,
            deviations => (deviations * error).powi(2),
        });
        (squares.sum::<f64>() + self.bias * self.bias).sqrt()
    }

    /// How far under and over the estimate the truth may be, each with this `chance` of being no further.
    fn reach(&self, rewards: Ranges, swings: [f64; 2], chance: f64) -> [f64; 2] {
        let sampling = self.sampling(chance);
        let (usual, (low, high)) = (self.paid / self.mass, rewards.overall());
        // An end that comes early takes what the episode would have earned.
        let ending = if rewards.can_end() { [self.paid - rewards.last.0, rewards.last.1 - self.paid] } else { [0.0; 2] };
        let jumps = [(usual - low).max(ending[0]).max(swings[0]), (high - usual).max(ending[1]).max(swings[1])];
        jumps.map(|jump| sampling.hypot(UNSEEN * jump / self.episodes))
    }

    /// How much less and more than was assumed may lie where no episode reached.
    fn unreached(&self, rewards: Ranges) -> [f64; 2] {
        let [assumed, weight, time] = self.beyond;
        let (least, most) = rewards.of_total(time, weight);
        [(assumed - least).max(0.0), (most - assumed).max(0.0)]
    }
}

/// A tally, with what is needed to read it.
pub struct Reading<'a> {
    /// The problem.
    pub problem: &'a Problem,
    /// The policy that made the episodes.
    pub policy: &'a Policy,
    /// The episodes.
    pub tally: &'a Tally,
    /// What each signal can be.
    ranges: Vec<Ranges>,
    same_starts: f64,
    /// The most steps of an episode that no budget cuts short.
    longest: u32,
    /// All that is known of a table's states.
    known: Option<&'a Counts>,
}

impl<'a> Reading<'a> {
    /// Reads `tally` with the ranges that are declared or were `seen`.
    pub fn new(problem: &'a Problem, policy: &'a Policy, tally: &'a Tally, seen: &super::Seen) -> Self {
        let (ranges, same_starts, longest) = (seen.ranges(&problem.spec), seen.same_starts(), seen.longest(problem.cut()));
        Self { problem, policy, tally, ranges, same_starts, longest, known: tally.counts.as_ref() }
    }

    /// The same, in sight of the `counts` of a whole run, which may know of states that the fresh episodes missed.
    pub(crate) fn knowing(self, counts: Option<&'a Counts>) -> Self {
        Self { known: counts.or(self.known), ..self }
    }

    fn swings(&self, shadow_reward: &[f64], per_episode: bool) -> [f64; 2] {
        match (self.policy, self.known) {
            (Policy::Tabular(policy), Some(counts)) if self.tally.episodes > 0 => {
                swings(self.problem, counts, policy, shadow_reward, per_episode.then_some(self.longest))
            }
            _ => [0.0; 2],
        }
    }

    /// The goal's utility with its 95% interval. The standard error is the interval's own, so it has all three parts.
    pub fn utility(&self) -> Interval<f64> {
        let Some(mut found) = self.find(&self.problem.goal) else {
            return Interval { estimate: f64::NAN, std_error: f64::NAN, lower: f64::NAN, upper: f64::NAN };
        };
        let rewards = self.problem.cells.layout.reward_ranges(&found.tangent.shadow_reward, &self.ranges);
        let [below, above] = found.reach(rewards, self.swings(&found.tangent.shadow_reward, false), 0.975);
        let [less, more] = found.unreached(rewards);
        // The errors of sampled terms may go with the others', so they are added on top.
        let mut of_samples = 0.0;
        for (term, (weight, utility)) in self.problem.goal.sampled().enumerate() {
            let (value, reach) = self.tally.samples.get(term).map_or((f64::NAN, f64::NAN), |samples| samples.read(utility));
            found.value += weight * value;
            of_samples += weight * reach;
        }
        let (lower, upper) = (found.value - below - less - of_samples, found.value + above + more + of_samples);
        let (goal, std_error) = (&self.problem.goal, (upper - lower) / (2.0 * NORMAL_95));
        let (least, most) = if goal.is_linear() { rewards.of_total(self.problem.objective.total(), 1.0) } else { goal.range() };
        let estimate = if goal.is_linear() { found.value } else { found.value.clamp(least, most) };
        Interval {
            estimate,
            std_error: if std_error.is_finite() { std_error } else { f64::NAN },
            lower: lower.max(least).min(estimate),
            upper: upper.min(most).max(estimate),
        }
    }

    /// The 95% interval of the mean return, in sight of the `background` of a run.
    pub fn returns(&self, background: &Background) -> Interval<f64> {
        background.interval(&self.tally.totals, self.ranges[0], self.longest.max(self.tally.cut()))
    }

    /// The total behind `limit`. Past a time limit, where no episode goes, it is taken to go on as before.
    pub fn total(&self, limit: &Limit) -> Total {
        let rewards = limited_ranges(self.problem, limit, &self.ranges);
        let swings = self.swings(&self.problem.cells.layout.only(limit.place, 1.0), limit.per_episode);
        let (estimate, reach, unreached) = if limit.per_episode {
            let own = self.tally.totals.of(limit.place - self.problem.cells.layout.pairs());
            let share = self.tally.totals.unfinished / own.count;
            let (least, most) = rewards.of_total(if share > 0.0 { f64::INFINITY } else { 0.0 }, share);
            (own.mean(), self.reach_of_episodes(own, rewards, swings), [-least, most])
        } else if let Some(found) = self.find(&Linear { place: limit.place, weight: 1.0 }) {
            (
                found.value,
                found.reach(rewards, swings, 0.95),
                if found.is_beyond_open { found.unreached(rewards) } else { [0.0; 2] },
            )
        } else {
            (f64::NAN, [f64::NAN; 2], [0.0; 2])
        };
        let timed = self.problem.spec.time_limit.or(self.problem.objective.horizon).map_or(f64::INFINITY, f64::from);
        let (least, most) = rewards.of_total(if limit.per_episode { timed } else { self.problem.objective.total() }, 1.0);
        Total {
            estimate,
            lower: (estimate - reach[0] - unreached[0]).max(least),
            upper: (estimate + reach[1] + unreached[1]).min(most),
        }
    }

    fn reach_of_episodes(&self, own: Mean, rewards: Ranges, swings: [f64; 2]) -> [f64; 2] {
        let (usual, (low, high)) = (own.mean() / self.tally.totals.length.mean(), rewards.overall());
        let sampling = if own.count > 1.0 { student(own.count, 0.95) * own.std_error() } else { f64::INFINITY };
        let jumps = [(usual - low).max(swings[0]), (high - usual).max(own.greatest() - own.mean()).max(swings[1])];
        jumps.map(|jump| sampling.hypot(UNSEEN * jump / own.count))
    }

    fn find(&self, utility: &dyn Utility) -> Option<Found> {
        if self.tally.groups.is_empty() {
            return None;
        }
        let on_model = match (self.policy, &self.tally.counts) {
            (Policy::Tabular(policy), Some(counts)) => self.on_model(utility, policy, counts),
            _ => None,
        };
        // A model rests on the Markov assumption, so it gives way where the episodes themselves contradict it.
        let by_episodes = self.by_episodes(utility);
        let rewards = self.problem.cells.layout.reward_ranges(&by_episodes.tangent.shadow_reward, &self.ranges);
        let [less, more] = by_episodes.unreached(rewards);
        let doubt = by_episodes.sampling(AGREEMENT) + 1e-9 * by_episodes.value.abs();
        let contradicts =
            |model: &Found| model.value < by_episodes.value - doubt - less || model.value > by_episodes.value + doubt + more;
        Some(on_model.filter(|model| !contradicts(model)).unwrap_or(by_episodes))
    }

    /// By the model of the fresh counts, which also knows what follows a cut.
    fn on_model(&self, utility: &dyn Utility, policy: &Tabular, counts: &Counts) -> Option<Found> {
        let problem = self.problem;
        let process = counts.fit(&problem.spec, problem.objective, &problem.goal);
        let (evidence, chain) = (Evidence { counts, process: &process }, Chain::new(&process, policy.clone()));
        let mass_where = |is_chosen: fn(f64) -> bool| -> f64 {
            counts.tried.iter().zip(&chain.occupancy).filter(|(n, _)| is_chosen(**n)).map(|(_, mass)| mass).sum()
        };
        let is_covered = mass_where(|n| n < FEW_STEPS) < THIN_SHARE * chain.mass() && chain.mass() < 1e9;
        if !is_covered {
            return None;
        }
        let (value, tangent) = (utility.value(&chain.occupancy), utility.tangent(&chain.occupancy, 0.0));
        let rewards = process.rewards(&tangent.shadow_reward);
        let values = chain.values(&rewards, &[]).states;
        let of_steps = evidence.spread(&chain.occupancy, &evidence.variances(&tangent.shadow_reward, &values));
        let (starts, states) = (counts.episodes().max(self.same_starts), counts.starts.len());
        // A few starts can agree by chance, so one more is imagined among the states that the policy visits.
        let visited = variance(&scaled(chain.visits[..states].iter().sum::<f64>().recip(), &chain.visits[..states]), &values);
        let of_starts = (variance(&process.model.start, &values) + visited / starts) / (starts - 1.0).max(1.0);

        let mut random = stream(problem.settings.seed, Purpose::Resample, u64::MAX);
        let mut loss = |_| {
            let error = evidence.perturbed(&chain, &mut random, |moved| shifted(&moved.occupancy, -1.0, &chain.occupancy));
            value - [1.0, -1.0].map(|sign| 0.5 * utility.value(&shifted(&chain.occupancy, sign, &error))).iter().sum::<f64>()
        };
        let draws = if utility.is_linear() { 0 } else { BIAS_DRAWS };
        let bias = (0..draws).map(&mut loss).filter(|loss| loss.is_finite()).sum::<f64>() / BIAS_DRAWS as f64;
        let untried = mass_where(|n| n == 0.0);
        let assumed =
            (0..rewards.len()).filter(|&pair| counts.tried[pair] == 0.0).map(|pair| chain.occupancy[pair] * rewards[pair]);
        Some(Found {
            value: value + bias,
            errors: vec![(of_steps.sqrt(), counts.steps()), (of_starts.sqrt(), starts)],
            bias,
            paid: dot(&chain.occupancy, &tangent.shadow_reward),
            tangent,
            mass: chain.mass(),
            episodes: chain.mass() / evidence.spread(&chain.occupancy, &vec![1.0; rewards.len()]),
            beyond: [assumed.sum(), untried.min(1.0), untried],
            is_beyond_open: true,
        })
    }

    /// By the episodes' mean occupancy, with the jackknife over their groups.
    fn by_episodes(&self, utility: &dyn Utility) -> Found {
        let (tally, all) = (self.tally, self.tally.sums());
        let whole = |kept: Vec<f64>| [vec![0.0; tally.skipped], kept, vec![0.0; self.problem.cells.layout.estimated]].concat();
        let without = |group: &Sums| {
            let mut rest = all.clone();
            rest.add(-1.0, group);
            rest.occupancy()
        };
        let (occupancy, groups) = (whole(all.occupancy()), tally.groups.len() as f64);
        let (value, tangent) = (utility.value(&occupancy), utility.tangent(&occupancy, 0.0));
        let others: Vec<Vec<f64>> = tally.groups.iter().map(without).collect();
        let paid: Vec<f64> = others.iter().map(|rest| dot(rest, &tangent.shadow_reward[tally.skipped..])).collect();
        let error = (groups - 1.0) * mean_and_error(&paid).1;

        // By concavity the estimate is low on average. The tangent from the other groups, at each group, is high on average.
        let excess = |slack: f64| {
            let crossed = others.iter().map(|rest| {
                let rest = whole(rest.clone());
                let plane = utility.tangent(&rest, slack);
                dot(&shifted(&scaled(groups, &occupancy), 1.0 - groups, &rest), &plane.shadow_reward) - plane.conjugate
            });
            (crossed.sum::<f64>() / groups - value).max(0.0)
        };
        let is_curved = !utility.is_linear() && error.is_finite() && value.is_finite();
        let unsmoothed = if is_curved { excess(0.0) } else { 0.0 };
        let bias = 0.5 * if unsmoothed > 0.0 { unsmoothed.min(excess(unsmoothed)) } else { 0.0 };

        let (tail, objective) = (all.tail(), self.problem.objective);
        let weights = [0].iter().chain(&tally.cuts).map(|&start| objective.discount.powi(start as i32));
        let whole_episodes = tally.totals.length;
        Found {
            value: value + bias,
            errors: vec![(error, if whole_episodes.count > 1.0 { groups } else { 1.0 })],
            bias,
            paid: dot(&occupancy, &tangent.shadow_reward),
            mass: objective.weights().take(whole_episodes.mean().ceil() as usize).sum::<f64>()
                + if tail.time.is_finite() { tail.time } else { 0.0 },
            episodes: all.strata.iter().zip(weights).map(|(stratum, weight)| stratum.episodes / weight).fold(f64::MAX, f64::min),
            beyond: [dot(&tail.occupancy, &tangent.shadow_reward[tally.skipped..]), tail.weight, tail.time],
            is_beyond_open: tally.cut() < self.longest,
            tangent,
        }
    }
}

/// The variance of `values` under `chances`.
fn variance(chances: &[f64], values: &[f64]) -> f64 {
    let mean = dot(chances, values);
    chances.iter().zip(values).map(|(chance, value)| chance * (value - mean).powi(2)).sum()
}
