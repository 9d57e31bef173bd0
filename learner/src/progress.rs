//! What a learner knows about its own progress.

use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use serde::{Deserialize, Serialize};

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// The steps that actors have taken.
    pub steps: u64,
    /// Their episodes.
    pub episodes: u64,
    /// The updates so far.
    pub updates: u64,
}

/// Why a run stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stop {
    /// The budget of steps is spent.
    Steps,
    /// The budget of episodes is spent.
    Episodes,
    /// The suboptimality bound is under the tolerance.
    Tolerance,
    /// Fresh episodes showed the target return.
    Target,
    /// A valid bound leaves next to nothing to gain.
    Converged,
    /// More data have stopped helping.
    Stalled,
    /// A signal asked for it.
    Interrupted,
    /// An error ended it.
    Failed,
}

/// What one update found, about the policy that would be written now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnostics {
    /// The estimated utility.
    pub utility: f64,
    /// Its standard error.
    pub std_error: f64,
    /// The length of the gradient.
    pub gradient_norm: f64,
    /// The trace of the gradient's covariance, Λ/K.
    pub gradient_variance: f64,
    /// For a table, the mean variance of its advantages, which does not vanish as the policy becomes deterministic.
    #[serde(default)]
    pub advantage_variance: Option<f64>,
    /// For a network's critic, the mean squared error of its values against their one-step targets, in units of the return.
    #[serde(default)]
    pub critic_loss: Option<f64>,
    /// The mean entropy of the policy that is being trained, in nats.
    #[serde(default)]
    pub policy_entropy: Option<f64>,
    /// The χ² shift from the data to the policy.
    pub chi_square: f64,
    /// A bound on the distance from the optimum, where one holds.
    pub suboptimality_bound: Option<f64>,
    /// With function approximation, an estimate of that distance.
    pub suboptimality_estimate: Option<f64>,
}

/// The episodes of an order.
#[derive(Clone, Debug, PartialEq)]
pub struct Collected {
    /// All that were asked for.
    pub episodes: Episodes,
    /// The numbers of those that failed on every try, and that others stand in for.
    pub failed: Vec<u64>,
}

/// The episodes of a run that failed on every try.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Failures {
    /// How many.
    pub count: u64,
    /// The seeds that the simulator was reset with in the first of them.
    pub seeds: Vec<u32>,
}

impl Failures {
    const MOST_SEEDS: usize = 100;

    /// Adds these `episodes` of the run with this `seed`.
    pub(crate) fn add(&mut self, seed: u64, episodes: &[u64]) {
        self.count += episodes.len() as u64;
        self.seeds.extend(episodes.iter().map(|&episode| fitgrad_common::work::episode_stream(seed, episode).1));
        self.seeds.truncate(Self::MOST_SEEDS);
    }
}

/// The round that a learner would like next.
pub(crate) struct Request {
    pub policy: Policy,
    pub steps: u64,
    /// The fewest episodes that it needs.
    pub episodes: u64,
    /// A cut shorter than the usual one.
    pub cut: Option<u32>,
    /// The share of the budget that the round should leave for later ones.
    pub reserve: f64,
    /// For how many steps a network should keep its noise.
    pub hold: u32,
    /// Whether a [probe](crate::ends) may take its place.
    pub allows_probe: bool,
}
