//! What a user asks for: a weighted sum of utilities, under limits.

use super::sampled::{Imitation, Sampled};
use super::{Linear, Tangent, Utility};
use fitgrad_common::Result;
use fitgrad_numerics::vector::add_scaled;
use std::sync::Arc;

/// A bound on the expected total of a signal.
#[derive(Clone, Debug)]
pub struct Limit {
    /// The signal's name.
    pub name: String,
    /// The place of its total in an occupancy.
    pub place: usize,
    /// The most that the total may be.
    pub value: f64,
    /// Whether the total is that of an episode, with no discount.
    pub per_episode: bool,
}

impl std::fmt::Display for Limit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}limit {}={}", if self.per_episode { "episode " } else { "" }, self.name, self.value)
    }
}

impl Limit {
    /// Words for a policy whose estimated `total` is over it.
    pub(crate) fn broken(&self, total: f64) -> String {
        format!("the policy has `{}` at about {total:.6}, over the {self}", self.name)
    }
}

/// A sum of utilities with positive weights, which is itself a utility, and the limits on it.
#[derive(Clone, Default)]
pub struct Goal {
    /// Each utility and its weight.
    pub terms: Vec<(f64, Arc<dyn Utility>)>,
    /// The limits. [`Utility::value`] ignores them.
    pub limits: Vec<Limit>,
}

impl Goal {
    /// One utility, with no limits.
    pub fn of(utility: impl Utility + 'static) -> Self {
        Self { terms: vec![(1.0, Arc::new(utility))], limits: Vec::new() }
    }

    /// The Lagrangian, with a price on each limit's total.
    pub(crate) fn priced(&self, prices: impl Iterator<Item = f64>) -> Self {
        let charge = |(limit, price): (&Limit, f64)| (1.0, Arc::new(Linear { place: limit.place, weight: -price }) as _);
        Self { terms: self.terms.iter().cloned().chain(self.limits.iter().zip(prices).map(charge)).collect(), limits: Vec::new() }
    }

    /// Its [`Sampled`] terms with their weights, in the order of their places.
    pub fn sampled(&self) -> impl Iterator<Item = (f64, &dyn Sampled)> {
        self.terms.iter().filter_map(|(weight, utility)| Some((*weight, utility.sampled()?)))
    }

    /// The one of those that imitates.
    pub fn imitation(&self) -> Option<&Imitation> {
        self.sampled().find_map(|(_, utility)| utility.imitation())
    }

    /// Whether a term needs several episodes to show anything of its shadow reward. Sampled ones keep their own memory.
    pub fn is_curved(&self) -> bool {
        self.terms.iter().any(|(_, utility)| !utility.is_linear() && utility.sampled().is_none())
    }

    /// Whether it has a sampled term, and imitates nothing.
    pub(crate) fn is_of_distribution(&self) -> bool {
        self.sampled().next().is_some() && self.imitation().is_none()
    }

    /// Whether the total at `place` should be low.
    pub(crate) fn is_cost(&self, place: usize) -> bool {
        self.limits.iter().any(|limit| limit.place == place)
    }

    /// Whether it is a cumulative reward, under no limits but those on whole episodes.
    pub(crate) fn is_episodic(&self) -> bool {
        self.is_linear() && self.limits.iter().all(|limit| limit.per_episode)
    }

    /// Whether the goal is an ordinary cumulative reward.
    pub fn is_cumulative(&self) -> bool {
        self.is_linear() && self.limits.is_empty()
    }
}

impl Utility for Goal {
    fn value(&self, occupancy: &[f64]) -> f64 {
        self.terms.iter().map(|(weight, utility)| weight * utility.value(occupancy)).sum()
    }

    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let mut sum = Tangent { value: 0.0, shadow_reward: vec![0.0; occupancy.len()], conjugate: 0.0 };
        for (weight, utility) in &self.terms {
            let term = utility.tangent(occupancy, slack / weight);
            sum.value += weight * term.value;
            sum.conjugate += weight * term.conjugate;
            add_scaled(&mut sum.shadow_reward, *weight, &term.shadow_reward);
        }
        sum
    }

    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        let mut sum = vec![0.0; occupancy.len()];
        for (weight, utility) in self.terms.iter().filter(|term| !term.1.is_linear()) {
            add_scaled(&mut sum, *weight, &utility.curvature(occupancy, slack / weight, direction));
        }
        sum
    }

    fn is_linear(&self) -> bool {
        self.terms.iter().all(|term| term.1.is_linear())
    }

    fn has_kinks(&self) -> bool {
        self.terms.iter().any(|term| term.1.has_kinks())
    }

    fn is_of_totals(&self) -> bool {
        self.terms.iter().all(|term| term.1.is_of_totals())
    }

    fn range(&self) -> (f64, f64) {
        let ranges = self.terms.iter().map(|(weight, utility)| (weight, utility.range()));
        ranges.fold((0.0, 0.0), |sum, (weight, range)| (sum.0 + weight * range.0, sum.1 + weight * range.1))
    }

    fn check(&self) -> Result<()> {
        self.terms.iter().try_for_each(|term| term.1.check())
    }
}
