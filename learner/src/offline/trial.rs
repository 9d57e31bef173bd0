//! What one half of a log says of a policy from the other.

/// A policy learned from one half of a log, judged on the other.
pub(crate) struct Trial {
    /// The occupancy of the logged behaviour.
    pub behaviour: Vec<f64>,
    /// The occupancy of the policy.
    pub candidate: Vec<f64>,
    /// The standard error of the gain in utility.
    pub error: f64,
    /// The standard error of the policy's utility.
    pub utility_error: f64,
}
