//! Where a table should act differently. Its gradient by a logit is the probability times the gain, so that hides a better
//! action which the policy never takes.

use super::{Asked, Estimate, Interval, Study, tried};
use fitgrad_common::Result;
use fitgrad_common::policy::{Policy, Tabular};
use serde::Serialize;

/// Every logged action is given at least this probability, at which its gradient shows its gain.
const LEAST_PROBABILITY: f64 = 1e-3;

/// A decision that seems to be better than the policy's.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// The state, and the step if the policy depends on that; or a region of states.
    pub state: String,
    /// The action to take more often.
    pub action: String,
    /// The derivative of the utility by the share of the state's decisions that go to it.
    pub gain: Interval<f64>,
}

impl Advice {
    /// The `most` of `all` that gain most. Those that the log is sure of come first.
    pub(super) fn best(all: impl Iterator<Item = Self>, most: usize) -> Vec<Self> {
        let mut best: Vec<Self> = Vec::new();
        let rank = |own: &Self| (own.gain.lower > 0.0, own.gain.estimate);
        for advice in all.filter(|advice| advice.gain.estimate > 0.0) {
            best.insert(best.partition_point(|known| rank(known) >= rank(&advice)), advice);
            best.truncate(most);
        }
        best
    }
}

impl Study<'_> {
    /// The `most` decisions of a table that would gain most, given its `estimate`.
    pub fn advice(&self, estimate: &Estimate, most: usize, asked: Asked) -> Result<Vec<Advice>> {
        let Policy::Tabular(policy) = self.policy else { return Ok(Vec::new()) };
        let (table, steps) = (&policy.table, tried(&policy.table, self.episodes));
        let is_logged = |place: usize| steps[place % steps.len()] > 0.0;
        let raised = |(place, &p): (usize, &f64)| if is_logged(place) { p.max(LEAST_PROBABILITY) } else { p };
        let weights: Vec<f64> = policy.probabilities.iter().enumerate().map(raised).collect();
        let (own, softer) = (weights == policy.probabilities, Tabular::from_weights(table.clone(), weights));
        let gradient = if own {
            estimate.gradient.clone()
        } else {
            let policy = Policy::Tabular(softer.clone());
            let mut study = Study::new(self.problem, &policy, self.episodes)?.in_blocks(&self.design.continues);
            study.estimate(Asked { covariance: false, ..asked })?.gradient
        };
        let gain = |place: usize| {
            let of = |values: &[f64]| values[place] / softer.probabilities[place];
            Interval {
                estimate: of(&gradient.estimate),
                std_error: of(&gradient.std_error),
                lower: of(&gradient.lower),
                upper: of(&gradient.upper),
            }
        };
        let is_open = |place: usize| is_logged(place) && policy.probabilities[place] < 1.0 - LEAST_PROBABILITY;
        let advice = |place: usize| {
            let [state, action] = policy.words_for(place);
            Advice { state, action, gain: gain(place) }
        };
        Ok(Advice::best((0..softer.probabilities.len()).filter(|&place| is_open(place)).map(advice), most))
    }
}
