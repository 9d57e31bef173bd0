//! What fresh episodes showed of a policy.

use super::background::Background;
use super::estimate::{Reading, Total};
use super::tally::Totals;
use crate::offline::estimate::Interval;
use crate::utility::Limit;
use serde::{Deserialize, Serialize};

/// All that is reported of a policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The utility, with its 95% interval.
    pub utility: Interval<f64>,
    /// The mean return, with its 95% interval. A run of an earlier release has none.
    #[serde(default)]
    pub returns: Option<Interval<f64>>,
    /// The episodes behind the utility, some of which may have been cut early.
    pub episodes: f64,
    /// The undiscounted totals of whole episodes.
    pub totals: Totals,
    /// The total behind each of the goal's limits.
    pub limits: Vec<Total>,
    /// What is lacking, a policy or evidence, unless every limit was shown to be kept.
    pub breach: Option<String>,
}

impl Total {
    /// Whether `limit` was shown to be kept.
    pub fn keeps(self, limit: &Limit) -> bool {
        self.upper <= limit.value
    }
}

impl Report {
    /// Reads a tally, in sight of the `background` of a run.
    pub fn new(reading: &Reading, background: &Background) -> Self {
        let limits = &reading.problem.goal.limits;
        let found: Vec<Total> = limits.iter().map(|limit| reading.total(limit)).collect();
        Self {
            utility: reading.utility(),
            returns: (reading.tally.totals.length.count > 0.0).then(|| reading.returns(background)),
            episodes: reading.tally.episodes as f64,
            totals: reading.tally.totals.clone(),
            breach: breach(limits, &found, reading.tally.totals.unfinished),
            limits: found,
        }
    }

    /// The greatest estimate of a limit's total, as its excess over the limit in units of that.
    pub(crate) fn excess(&self, limits: &[Limit]) -> f64 {
        let of = |(total, limit): (&Total, &Limit)| (total.estimate - limit.value) / (limit.value.abs() + 1e-9);
        self.limits.iter().zip(limits).map(of).fold(f64::NEG_INFINITY, f64::max)
    }
}

fn breach(limits: &[Limit], totals: &[Total], unfinished: f64) -> Option<String> {
    let unshown = || limits.iter().zip(totals).filter(|(limit, total)| !total.keeps(limit));
    if let Some((limit, total)) = unshown().find(|(limit, total)| total.lower > limit.value) {
        let others = if limits.len() > 1 { " along with the others" } else { "" };
        return Some(format!(
            "a policy is lacking: of those that were found, no policy can meet the {limit}{others}. The safest was written, and \
             has `{}` at {:.6}; raise the limit, or train for longer",
            limit.name, total.estimate
        ));
    }
    let (limit, total) = unshown().next()?;
    let found = match total.estimate {
        estimate if estimate.is_nan() => "no episode was left to try it".to_owned(),
        _ if limit.per_episode && unfinished > 0.0 => {
            format!("{unfinished} of its episodes did not end (--horizon would end them)")
        }
        estimate => format!("fresh episodes put `{}` at {estimate:.6}, but it could be {:.6}", limit.name, total.upper),
    };
    Some(format!("evidence is lacking that the {limit} is kept. The safest policy was written: {found}; give a larger budget"))
}
