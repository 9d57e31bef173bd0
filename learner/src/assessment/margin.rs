//! How far inside a limit a learner must aim, so that the assessment will show the limit to be kept.

use super::estimate::limited_ranges;
use crate::problem::Problem;
use crate::uncertainty::UNSEEN;
use crate::utility::Limit;
use fitgrad_common::signals::Ranges;
use serde::{Deserialize, Serialize};

/// The standard errors of the test, which is one-sided at 95%, with a little for Student's t.
const TEST_ERRORS: f64 = 1.7;
/// The assessment gets steps until its noise costs no more than this share of a limit.
const AFFORDABLE: f64 = 0.03;
/// Strata of one weight each are this efficient, beside a cut at every step.
pub(crate) const EFFICIENCY: f64 = 0.8;

/// How noisy the total behind a limit is, under the policy that would be written.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Noise {
    /// The variance of the estimate from one fresh episode.
    pub variance: f64,
    /// The steps that this episode takes.
    pub steps: f64,
    /// The standard error of the learner's own estimate.
    pub error: f64,
    /// The most that a step could add by the state that it leads to. Only a table knows that.
    #[serde(default)]
    pub swing: f64,
    /// The room under the limit that the policy has no use for.
    pub spare: f64,
}

/// The test that the written policy will face.
#[derive(Clone)]
pub(crate) struct Test {
    /// Its fresh steps.
    pub steps: f64,
    /// The most steps of one of its episodes.
    pub longest: u32,
    /// What each signal can be.
    pub ranges: Vec<Ranges>,
    /// The standard errors by which the policy should pass.
    pub assurance: f64,
    /// Whether a run with no budget may stop for it. If not, waiting would give it the steps that rare costs call for.
    pub is_ripe: bool,
}

impl Test {
    /// The most that a rare step can add to the total behind `limit`.
    pub(crate) fn jump(&self, problem: &Problem, limit: &Limit) -> f64 {
        let (low, high) = limited_ranges(problem, limit, &self.ranges).overall();
        (high - low).max(0.0)
    }

    /// The allowance for rare steps, times the number of episodes.
    fn unseen(&self, problem: &Problem, limit: &Limit, noise: Noise) -> f64 {
        UNSEEN * self.jump(problem, limit).max(noise.swing)
    }

    pub(crate) fn margin(&self, problem: &Problem, limit: &Limit, noise: Noise) -> f64 {
        let episodes = (self.steps / noise.steps).max(1.0);
        let error = (noise.variance / episodes).sqrt();
        (TEST_ERRORS * error).hypot(self.unseen(problem, limit, noise) / episodes) + self.assurance * error.hypot(noise.error)
    }

    /// The steps at which rare costs alone would take a third of `limit`.
    pub(crate) fn steps_needed(&self, problem: &Problem, limit: &Limit, noise: Noise) -> f64 {
        noise.steps * self.unseen(problem, limit, noise) / (limit.value.abs() / 3.0)
    }

    /// The steps at which the test's part of the margin would be affordable.
    pub(crate) fn steps_wanted(&self, problem: &Problem, limit: &Limit, noise: Noise) -> f64 {
        let room = (AFFORDABLE * limit.value.abs()).max(noise.spare / 3.0).max(1e-300);
        let for_noise = noise.variance * ((TEST_ERRORS + self.assurance) / room).powi(2);
        noise.steps * for_noise.max(self.unseen(problem, limit, noise) / room)
    }
}
