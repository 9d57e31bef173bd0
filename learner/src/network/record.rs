//! How a run ends: which network is written, when it has no more to gain, and the assessment that follows.

pub(crate) mod ending;
pub(crate) mod selection;

use crate::problem::{Estimator, Problem};
use crate::progress::Stop;
use crate::utility::Utility;
use fitgrad_common::signals::Ranges;
use selection::Selection;
use serde::{Deserialize, Serialize};

/// The greatest utility that the declared ranges allow, for a cumulative reward.
fn ceiling(problem: &Problem) -> Option<f64> {
    let layout = &problem.cells.layout;
    let shadow_reward = problem.goal.is_cumulative().then(|| problem.goal.tangent(&layout.zeros(), 0.0).shadow_reward)?;
    let anything = Ranges { ongoing: (f64::NEG_INFINITY, f64::INFINITY), last: (f64::NEG_INFINITY, f64::INFINITY) };
    let ranges: Vec<Ranges> = problem.spec.signals.iter().map(|signal| signal.ranges().unwrap_or(anything)).collect();
    Some(layout.pay_ranges(&shadow_reward, &ranges).of_total(layout.total, 1.0).1).filter(|ceiling| ceiling.is_finite())
}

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
