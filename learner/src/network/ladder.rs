//! Improving a network for a cumulative reward from a log alone, as far as held-out episodes show a gain.
//!
//! Each half of the log trains a clone of the behaviour, and then policies with no noise that may stray further and further from it. The
//! other half says what each is worth beside the behaviour. The rung that is surest to gain is then trained on the whole log.

use super::offline::Apprentice;
use super::policies::sharpened;
use crate::estimate::learned::{CrossFit, Target};
use crate::estimate::{Asked, Estimate, Interval};
use crate::problem::Problem;
use crate::uncertainty::Gauges;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Network;

/// The policy to write, and what held-out episodes say of it.
pub(crate) struct Climbed {
    pub policy: Network,
    pub gauges: Gauges,
    /// Whether it is more than a clone.
    pub has_moved: bool,
    pub behaviour: f64,
    pub utility: Interval<f64>,
    pub gain: Interval<f64>,
}

pub(crate) fn climb(problem: &Problem, episodes: &Episodes, continues: &[bool], caution: f64, asked: Asked) -> Result<Climbed> {
    let (fit, learning) = (CrossFit::new(problem, episodes, continues)?, &problem.settings.learning);
    let behaviour = fit.estimate(Target::Logged, asked)?;
    let judge = |policies: [&Network; 2]| -> Result<(Estimate, Interval<f64>)> {
        let found = fit.of_folds(policies.map(Target::Network), false, asked)?;
        let gain = found.minus(&behaviour, asked);
        Ok((found, gain))
    };
    let apprentice = |fold: usize| Apprentice::new(problem, episodes.select(|episode| episode % 2 != fold));
    let (first, second) = rayon::join(|| apprentice(0), || apprentice(1));
    let mut halves = [first?, second?];
    let (mut best, mut rungs) = (judge([&halves[0].clone, &halves[1].clone])?, 0);
    // This is the gain at the low end of a one-sided 95% interval, for a caution of 1.
    let sure = |(found, gain): &(Estimate, Interval<f64>)| {
        let point = found.point - behaviour.point;
        point - caution * 0.84 * (point - gain.lower)
    };
    let climbed = |apprentice: &mut Apprentice, rung: u64| {
        let divergence = learning.first_divergence * learning.divergence_growth.powi(rung as i32 - 1);
        sharpened(if rung == 0 { apprentice.clone.clone() } else { apprentice.improve(divergence) }, learning.sharpness)
    };
    for rung in 0..=learning.offline_rungs {
        (asked.check)()?;
        let [first, second] = &mut halves;
        let policies = rayon::join(|| climbed(first, rung), || climbed(second, rung));
        let found = judge([&policies.0, &policies.1])?;
        if sure(&found) > if rungs > 0 { sure(&best) } else { 0.0 } {
            (best, rungs) = (found, rung + 1);
        } else if rung > 0 && (found.1.upper < 0.0 || found.0.reason.is_some() || rungs > 1) {
            break;
        }
    }
    drop(halves);
    let mut whole = Apprentice::new(problem, episodes.clone())?;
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
        utility: best.0.utility,
        gain: best.1,
    })
}
