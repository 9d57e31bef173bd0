//! The readable result of `estimate`.

use crate::terminal::{number, table};
use fitgrad_common::error::listed;
use fitgrad_learner::offline::estimate::{Advice, Estimate, Interval};

/// The most decisions that are named.
pub(super) const MOST_ADVICE: usize = 8;

pub(super) struct Findings<'a> {
    pub estimate: &'a Estimate,
    pub difference: Option<&'a Interval<f64>>,
    /// With the heading of its states.
    pub advice: Option<(&'a [Advice], String)>,
    pub confidence: f64,
}

impl Findings<'_> {
    pub(super) fn describe(&self) -> String {
        let (found, level) = (self.estimate, format!("{}% interval", (1000.0 * self.confidence).round() / 10.0));
        let between = |interval: &Interval<f64>| format!("{} to {}", number(interval.lower), number(interval.upper));
        let figure = |interval: &Interval<f64>| match interval.estimate {
            estimate if estimate.is_nan() => format!("no estimate, {level} {}", between(interval)),
            estimate => {
                format!("{} ± {} (standard error), {level} {}", number(estimate), number(interval.std_error), between(interval))
            }
        };
        let mut rows = vec![["utility".into(), figure(&found.utility)]];
        rows.extend(found.reason.iter().map(|reason| ["because".into(), reason.clone()]));
        rows.extend(self.difference.map(|difference| ["over the baseline".into(), figure(difference)]));
        rows.push(["log".into(), format!("{} episodes, {} steps", found.episodes, found.steps)]);
        if found.chi_square.is_finite() {
            let worth = found.effective_sample_size;
            rows.push([
                "shift".into(),
                format!("χ² {}, so the log is worth {worth:.0} steps of this policy", number(found.chi_square)),
            ]);
        }
        rows.push(["uncovered".into(), number(found.uncovered)]);
        if !found.uncovered_pairs.is_empty() {
            rows.push(["no evidence for".into(), listed(&found.uncovered_pairs)]);
        }
        let Interval { estimate, lower, upper, .. } = &found.gradient;
        if self.advice.is_none() && !estimate.is_empty() {
            let clear = lower.iter().zip(upper).filter(|(low, high)| **low > 0.0 || **high < 0.0).count();
            let length = number(fitgrad_numerics::vector::norm(estimate));
            rows.push([
                "gradient".into(),
                format!("length {length}; the log gives the sign of {clear} of {} components", estimate.len()),
            ]);
        }
        let Some((advice, columns)) = &self.advice else { return table(&rows) };
        let mut decisions =
            vec![[&format!("in {columns}"), "take more often", "gain", &level, "can the log tell?"].map(String::from)];
        decisions.extend(advice.iter().map(|Advice { state, action, gain }| {
            let verdict = if gain.lower > 0.0 { "yes" } else { "no" };
            [state.clone(), action.clone(), number(gain.estimate), between(gain), verdict.into()]
        }));
        let ending = if advice.is_empty() { "No other logged action seems to do better.\n".into() } else { table(&decisions) };
        table(&rows) + "\n" + &ending
    }
}
