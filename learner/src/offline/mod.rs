//! Improving a policy from a log alone.
//!
//! The log is cut in two. A policy is learned from each half, pessimistically, and its gain over the logged behaviour is
//! measured on the other half, so that the figure is not inflated by the optimisation. Only if that gain stands out is
//! a policy learned from the whole log; otherwise the logged behaviour is the answer.

pub mod estimate;
pub(crate) mod heads;
mod ladder;
mod network;
pub(crate) mod trial;

use crate::offline::estimate::learned::CrossFit;
use crate::offline::estimate::{Asked, Interval};
use crate::offline::ladder::Climbed;
use crate::offline::trial::Trial;
use crate::problem::Problem;
use crate::progress::Diagnostics;
use crate::uncertainty::NORMAL_95;
use crate::utility::{Limit, Utility};
use crate::{markov, tabular};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::Spaces;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::{quantile, shifted};
use rand::seq::SliceRandom;

/// A table is cheap to learn, so its log is cut in this many ways, which evens out the luck of the cut.
const SPLITS: u64 = 4;

/// The result of training on a log.
pub struct Improvement {
    /// The policy to write.
    pub policy: Policy,
    /// Its utility, and the gauges of the gradient that led to it.
    pub diagnostics: Diagnostics,
    /// Whether it differs from the logged behaviour.
    pub moved: bool,
    /// The utility of the logged behaviour.
    pub behaviour: f64,
    /// The policy's utility on held-out episodes.
    pub utility: Interval<f64>,
    /// Its held-out gain over the logged behaviour.
    pub gain: Interval<f64>,
    /// The held-out occupancy of the policy.
    pub occupancy: Vec<f64>,
    /// Why the policy does not meet the limits, if it does not.
    pub breach: Option<String>,
}

/// Why the least `total` that a log supports will not do, if it breaks `limit`.
fn breach(limit: &Limit, total: f64) -> Option<String> {
    let Limit { name, value, .. } = limit;
    (total > value + 1e-9).then(|| {
        format!(
            "the log supports no policy that meets the limit {name}={value}: the least `{name}` that it supports is {total:.6}"
        )
    })
}

/// Learns from `episodes`. `caution` is the number of standard errors by which each value, and the gain, is marked down; at zero the
/// policy is the fitted model's optimum. `check` is called between stages, and can end the work.
/// The episodes that `continues` marks are later blocks of a long one.
pub fn improve(
    problem: &Problem,
    episodes: &Episodes,
    continues: &[bool],
    caution: f64,
    check: &dyn Fn() -> Result<()>,
) -> Result<Improvement> {
    if episodes.lengths.len() < 2 {
        refuse!("the log has one short episode, and training needs a second to test on, or one of at least 100 steps");
    }
    if problem.goal.limits.iter().any(|limit| limit.per_episode) {
        refuse!("--episode-limit needs fresh episodes, so it needs an --env; with a log alone use --limit");
    }
    if problem.is_tabular() {
        markov::check_size(problem.cells.layout.pairs(), problem.objective)?;
    } else if matches!(problem.spec.spaces, Spaces::Table(_)) {
        refuse!("the log's states are labels, so its policy is a table; leave out --policy");
    }
    if CrossFit::suits(problem) {
        let Climbed { policy, gauges, has_moved, behaviour, utility, gain, limited } =
            ladder::climb(problem, episodes, continues, caution, Asked { check, ..Asked::default() })?;
        let diagnostics = Diagnostics { utility: utility.estimate, std_error: utility.std_error, ..gauges.into() };
        let breach = problem.goal.limits.iter().zip(limited).find_map(|(limit, total)| breach(limit, total));
        let (policy, occupancy) = (Policy::Network(policy), Vec::new());
        return Ok(Improvement { policy, diagnostics, moved: has_moved, behaviour, utility, gain, occupancy, breach });
    }
    let starts = (problem.is_tabular() && continues.contains(&true)).then(|| episodes.select(|episode| !continues[episode]));
    let (mut trials, goal) = (Vec::new(), &problem.goal);
    for split in 0..if problem.is_tabular() { SPLITS } else { 1 } {
        let mut first: Vec<bool> = (0..episodes.lengths.len()).map(|episode| episode % 2 == 0).collect();
        first.shuffle(&mut stream(problem.settings.seed, Purpose::Resample, u64::MAX - split));
        let [a, b] = [true, false].map(|which| episodes.select(|episode| first[episode] == which));
        for (training, test) in [(&a, &b), (&b, &a)] {
            check()?;
            trials.push(match problem.is_tabular() {
                true => tabular::offline::trial(problem, [training, test], starts.as_ref(), caution),
                false => network::trial(problem, training, test, caution)?,
            });
        }
    }

    let share = 1.0 / trials.len() as f64;
    let mean =
        |of: fn(&Trial) -> &[f64]| trials.iter().fold(problem.cells.layout.zeros(), |sum, trial| shifted(&sum, share, of(trial)));
    let (behaviour, candidate) = (mean(|trial| &trial.behaviour), mean(|trial| &trial.candidate));
    // Each half trains the policy that the other tests, so their errors are neither independent (0.71) nor the same (1).
    let joint = |of: fn(&Trial) -> f64| 0.85 * quantile(&trials.iter().map(of).collect::<Vec<_>>(), 0.5);
    let gain = (goal.value(&candidate) - goal.value(&behaviour), joint(|trial| trial.error));
    let breaks = |occupancy: &[f64]| goal.limits.iter().find(|limit| occupancy[limit.place] > limit.value + 1e-9);
    let moved = caution == 0.0 || breaks(&behaviour).is_some() || gain.0 > caution * gain.1 && breaks(&candidate).is_none();
    check()?;
    let caution = moved.then_some(caution);
    let (policy, gauges) = if problem.is_tabular() {
        let (table, gauges) = tabular::offline::learn(problem, episodes, starts.as_ref(), caution);
        (Policy::Tabular(table), gauges)
    } else {
        let (network, gauges) = network::learn(problem, episodes, caution)?;
        (Policy::Network(network), gauges.into())
    };
    let behaviour_value = goal.value(&behaviour);
    let occupancy = if moved { candidate } else { behaviour };
    let breach = goal.limits.iter().find_map(|limit| breach(limit, occupancy[limit.place]));
    let utility = (goal.value(&occupancy), joint(|trial| trial.utility_error));
    problem.goal.check()?;
    let diagnostics = Diagnostics { utility: utility.0, std_error: utility.1, ..gauges };
    let interval = |(estimate, std_error): (f64, f64)| Interval {
        estimate,
        std_error,
        lower: estimate - NORMAL_95 * std_error,
        upper: estimate + NORMAL_95 * std_error,
    };
    let (utility, gain) = (interval(utility), interval(if moved { gain } else { (0.0, 0.0) }));
    Ok(Improvement { policy, diagnostics, moved, behaviour: behaviour_value, utility, gain, occupancy, breach })
}
