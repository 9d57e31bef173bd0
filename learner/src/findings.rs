//! What an update of either learner hands back.

use crate::assessment::margin::Noise;
use crate::progress::{Diagnostics, Stop};
use serde::{Deserialize, Serialize};

/// The result of an update.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub diagnostics: Diagnostics,
    /// Why a run with no budget could stop now.
    pub settled: Option<Stop>,
    /// Which limit the policy breaks, by the learner's own estimate.
    pub breach: Option<String>,
    /// The occupancy of the policy that would be written.
    pub occupancy: Vec<f64>,
    /// The noise of the total behind each limit.
    #[serde(default)]
    pub noises: Vec<Noise>,
    /// The mean return of the policy to write, if it has had trials of its own.
    #[serde(default)]
    pub trial_return: Option<f64>,
}
