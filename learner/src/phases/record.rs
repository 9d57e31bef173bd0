//! When a network has no more to gain.

use super::selection::{DOUBT, Selection};
use crate::ending::ceiling;
use crate::problem::{Estimator, Problem};
use crate::progress::Stop;
use serde::{Deserialize, Serialize};

/// A run has stalled if doubling its steps has gained less than this share.
const STALL_GAIN: f64 = 0.005;
/// The fewest steps before `fitted` can stall. The on-policy estimators get ten times as many.
const STALL_STEPS: u64 = 50_000;
/// Convergence is tested once the policy seems within this share of the most that the declared ranges allow.
const CONVERGED_GAP: f64 = 1e-4;

/// The best merit at the last real gain, and the steps then.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record(Option<(f64, u64)>);

impl Record {
    /// Why a run with no budget could stop, after `steps` steps. `Converged` is only a claim, for the assessment to test.
    pub(crate) fn verdict(&mut self, problem: &Problem, selection: &Selection, steps: u64) -> Option<Stop> {
        let best = selection.best(problem)?;
        let merit = selection.merit(problem, best, -DOUBT);
        if self.0.is_none_or(|(record, _)| merit > record + STALL_GAIN * record.abs()) {
            self.0 = Some((merit, steps));
        }
        let least = STALL_STEPS * if problem.settings.estimator == Estimator::Fitted { 1 } else { 10 };
        // While every episode has earned the same, learning has not begun, and it gets ten times as long.
        let least = if selection.has_varied() { least } else { 10 * least };
        let stalled = self.0.filter(|&(_, then)| steps >= least.max(2 * then)).map(|_| Stop::Stalled);
        let is_at_ceiling = ceiling(problem).is_some_and(|ceiling| ceiling - best.value <= CONVERGED_GAP * ceiling);
        stalled.or(is_at_ceiling.then_some(Stop::Converged))
    }
}
