//! Finds how large the useful actions are, where bounds may be far wider.
//!
//! Acting at random over such bounds gives rewards so wild that no critic could resolve the ones that matter. So before
//! learning, ever narrower ranges are tried for as long as the range itself is what makes the rewards low and unsteady.

use fitgrad_common::policy::Network;
use fitgrad_common::policy::network::Unit;
use fitgrad_common::spaces::unit_scale;
use serde::{Deserialize, Serialize};

/// Bounds further than this from their centre may be far wider than the useful actions.
const WIDE_BOUNDS: f64 = 10.0;
/// A narrower range is kept if its rewards are higher, and their spread is smaller by this factor.
const STEADYING: f64 = 2.3;
/// Each range is narrower than the last by this factor.
const NARROWING: f64 = 5.0;

/// The steps for which each range is tried.
pub(crate) const TRIAL_STEPS: u64 = 200;
/// No component gets a smaller unit than this.
const LEAST_SIZE: f64 = 0.01;

/// What the rewards of one range were like.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Rewards {
    mean: f64,
    /// Their mean distance from that.
    spread: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Narrowing {
    /// The share of the bounds that is on trial.
    share: f64,
    /// The best share so far.
    best: Option<(f64, Rewards)>,
}

/// The wide components of `policy`, each with its bounds.
fn wide(policy: &Network) -> impl Iterator<Item = (usize, (f32, f32))> {
    let bounds = policy.spaces.actions.bounds().iter().enumerate();
    bounds.filter_map(|(j, &bounds)| bounds.filter(|_| unit_scale(bounds).1 > WIDE_BOUNDS).map(|bounds| (j, bounds)))
}

/// Gives the wide components this `share` of their bounds, around the point nearest to zero. They can still grow out of it.
fn narrow(policy: &mut Network, share: f64) {
    let mut units = policy.units.clone();
    units.resize(policy.deviation_count(), None);
    for (j, (low, high)) in wide(policy) {
        let centre = 0f32.clamp(low, high);
        let size = (share * f64::from(high - low) / 2.0).max(LEAST_SIZE).max(1e-4 * f64::from(centre.abs())) as f32;
        units[j] = Some(Unit { centre, size }).filter(|_| share < 1.0);
    }
    policy.units = if units.iter().any(Option::is_some) { units } else { Vec::new() };
}

impl Narrowing {
    /// A search for a new `policy`, if it has wide bounds.
    pub(crate) fn new(policy: &Network) -> Option<Self> {
        wide(policy).next().map(|_| Self { share: 1.0, best: None })
    }

    /// Takes the `rewards` of `policy`'s steps. Gives it the next range to try, or the best if the search is over or `is_late`.
    pub(crate) fn next(self, policy: &mut Network, rewards: &[f64], is_late: bool) -> Option<Self> {
        let mean = rewards.iter().sum::<f64>() / rewards.len() as f64;
        let found =
            Rewards { mean, spread: rewards.iter().map(|reward| (reward - mean).abs()).sum::<f64>() / rewards.len() as f64 };
        let is_better = |best: Rewards| found.mean > best.mean && STEADYING * found.spread < best.spread;
        if let Some((share, _)) = self.best.filter(|(_, best)| !is_better(*best)) {
            narrow(policy, share);
            return None;
        }
        let share = if is_late { self.share } else { self.share / NARROWING };
        narrow(policy, share);
        Some(Self { share, best: Some((self.share, found)) }).filter(|_| !is_late)
    }
}
