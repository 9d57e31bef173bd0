//! When a network has no more to gain.

use super::selection::Selection;
use crate::ending::ceiling;
use crate::problem::{Estimator, Problem};
use crate::progress::Stop;
use serde::{Deserialize, Serialize};

/// The best merit at the last real gain, and the steps then.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record(Option<(f64, u64)>);

impl Record {
    /// Why a run with no budget could stop, after `steps` steps. `Converged` is only a claim, for the assessment to test.
    pub(crate) fn verdict(&mut self, problem: &Problem, selection: &Selection, steps: u64) -> Option<Stop> {
        let (learning, best) = (&problem.settings.learning, selection.best(problem)?);
        let merit = selection.merit(problem, best, -learning.doubt);
        if self.0.is_none_or(|(record, _)| merit > record + learning.stall_gain * record.abs()) {
            self.0 = Some((merit, steps));
        }
        let least = learning.stall_steps * if problem.settings.estimator == Estimator::Fitted { 1 } else { 10 };
        // While every episode has earned the same, learning has not begun, and it gets ten times as long.
        let least = if selection.has_varied() { least } else { 10 * least };
        let stalled = self.0.filter(|&(_, then)| steps >= least.max(2 * then)).map(|_| Stop::Stalled);
        let is_at_ceiling = ceiling(problem).is_some_and(|ceiling| ceiling - best.value <= learning.converged_gap * ceiling);
        stalled.or(is_at_ceiling.then_some(Stop::Converged))
    }
}
