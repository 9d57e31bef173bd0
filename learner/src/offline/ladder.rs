//! Improving a network for the totals of signals from a log alone, as far as held-out episodes show a gain.
//!
//! Each half of the log trains a clone of the behaviour, and then policies with no noise that may stray further and further from it. The
//! other half says what each is worth beside the behaviour. Of the rungs that keep any limits, the surest to gain is then trained on the whole log.

use super::network::OfflineLearner;
use crate::offline::estimate::learned::{CrossFit, Target};
use crate::offline::estimate::{Asked, Estimate, Interval};
use crate::policy::networks::sharpened;
use crate::problem::Problem;
use crate::uncertainty::Gauges;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Network;
use fitgrad_numerics::threads::pooled;

/// The policy to write, and what held-out episodes say of it.
pub(crate) struct Climbed {
    pub policy: Network,
    pub gauges: Gauges,
    /// Whether it is more than a clone.
    pub has_moved: bool,
    pub behaviour: f64,
    pub utility: Interval<f64>,
    pub gain: Interval<f64>,
    /// The total behind each limit.
    pub limited: Vec<f64>,
}

/// What the halves say of each other's policies.
struct Verdict {
    found: Estimate,
    gain: Interval<f64>,
    limited: Vec<f64>,
    /// By how much those totals exceed their limits, each as a share of it.
    excess: f64,
}

pub(crate) fn climb(problem: &Problem, episodes: &Episodes, continues: &[bool], caution: f64, asked: Asked) -> Result<Climbed> {
    let (fit, learning) = (CrossFit::new(problem, episodes, continues)?, &problem.settings.learning);
    let behaviour = fit.of_folds([Target::Logged; 2], asked)?;
    let judge = |policies: [&Network; 2]| -> Result<Verdict> {
        let (targets, limits) = (policies.map(Target::Network), &problem.goal.limits);
        let found = fit.of_folds(targets, asked)?;
        // A total that the log cannot tell is taken at its worst.
        let known = |total: Estimate| if total.reason.is_some() { total.utility.upper } else { total.point };
        let limited = limits.iter().map(|limit| fit.total(limit.place, targets, asked).map(known)).collect::<Result<Vec<_>>>()?;
        let excess =
            limits.iter().zip(&limited).map(|(limit, total)| (total - limit.value).max(0.0) / (limit.value.abs() + 1e-9));
        Ok(Verdict { gain: found.minus(&behaviour, asked), found, excess: excess.sum(), limited })
    };
    let learner = |fold: usize| OfflineLearner::new(problem, episodes.select(|episode| episode % 2 != fold));
    let (first, second) = pooled(|| rayon::join(|| learner(0), || learner(1)));
    let mut halves = [first?, second?];
    let (mut best, mut rungs) = (judge([&halves[0].clone, &halves[1].clone])?, 0);
    // This is the gain at the low end of a one-sided 95% interval, for a caution of 1.
    let sure = |verdict: &Verdict| {
        let point = verdict.found.point - behaviour.point;
        point - caution * 0.84 * (point - verdict.gain.lower)
    };
    // Only a cumulative reward has a best policy that needs no chance.
    let sharpness = if problem.goal.is_cumulative() { learning.sharpness } else { 1.0 };
    let climbed = |learner: &mut OfflineLearner, rung: u64| {
        let divergence = learning.first_divergence * learning.divergence_growth.powi(rung as i32 - 1);
        sharpened(if rung == 0 { learner.clone.clone() } else { learner.improve(divergence) }, sharpness)
    };
    for rung in u64::from(sharpness == 1.0)..=learning.offline_rungs {
        (asked.check)()?;
        let [first, second] = &mut halves;
        let policies = pooled(|| rayon::join(|| climbed(first, rung), || climbed(second, rung)));
        let next = judge([&policies.0, &policies.1])?;
        if (-next.excess, sure(&next)) > (-best.excess, if rungs > 0 { sure(&best) } else { 0.0 }) {
            (best, rungs) = (next, rung + 1);
        } else if rung > 0 && best.excess == 0.0 && (next.gain.upper < 0.0 || next.found.reason.is_some() || rungs > 1) {
            break;
        }
    }
    drop(halves);
    let mut whole = OfflineLearner::new(problem, episodes.clone())?;
    let mut policy = whole.clone.clone();
    for rung in 0..rungs {
        (asked.check)()?;
        policy = climbed(&mut whole, rung);
    }
    Ok(Climbed {
        policy,
        gauges: whole.gauges,
        has_moved: rungs > 0,
        behaviour: behaviour.point,
        utility: best.found.utility,
        gain: best.gain,
        limited: best.limited,
    })
}
