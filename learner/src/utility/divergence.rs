//! Entropy and imitation, which are both -Σ d log(d/q).

use super::{Layout, Tangent, Utility};
use fitgrad_numerics::vector::{extent, normalise};

/// The weight of the uniform distribution in imitation's q.
pub(super) const UNIFORM_SHARE: f64 = 0.001;

/// F = -Σ d(x) log(d(x)/q(x)) over some cells and `done`.
pub struct Divergence {
    /// The cell of each pair.
    cells: Vec<u32>,
    /// log q of each cell, with `done` last.
    log_reference: Vec<f64>,
    total: f64,
}

impl Divergence {
    /// The entropy of the distribution over states and `done`.
    pub fn entropy(layout: &Layout) -> Self {
        Self::entropy_over(layout, &(0..layout.table.states.len() as u32).collect::<Vec<_>>())
    }

    /// The same over `groups`, which number the cell of each state.
    pub fn entropy_over(layout: &Layout, groups: &[u32]) -> Self {
        let cells = layout.table.pairs.iter().map(|pair| groups[pair.0 as usize]).collect();
        Self { cells, log_reference: vec![0.0; groups.iter().max().map_or(0, |&last| last as usize + 2)], total: layout.total }
    }

    /// Imitation over those `groups`, whatever the actions.
    pub fn imitation_over(layout: &Layout, groups: &[u32], demonstrated: &[f64]) -> Self {
        let over = Self::entropy_over(layout, groups);
        let mut masses = over.log_reference.clone();
        let cells = over.cells.iter().map(|&cell| cell as usize).chain([masses.len() - 1]);
        cells.zip(demonstrated).for_each(|(cell, mass)| masses[cell] += mass);
        Self { cells: over.cells, ..Self::imitation(layout, masses) }
    }

    /// -KL(d ‖ q) over pairs and `done`, where `demonstrated` is the discounted mass of each pair and then of `done`.
    pub fn imitation(layout: &Layout, mut demonstrated: Vec<f64>) -> Self {
        normalise(&mut demonstrated);
        let uniform = UNIFORM_SHARE / demonstrated.len() as f64;
        let log_reference = demonstrated.iter().map(|q| ((1.0 - UNIFORM_SHARE) * q + uniform).ln()).collect();
        Self { cells: (0..layout.pairs() as u32).collect(), log_reference, total: layout.total }
    }

    /// The share of each cell, and last what they lack of `whole`.
    fn shares(&self, occupancy: &[f64], whole: f64) -> Vec<f64> {
        let mut shares = vec![0.0; self.log_reference.len()];
        self.cells.iter().zip(occupancy).for_each(|(&cell, mass)| shares[cell as usize] += mass / self.total);
        shares[self.log_reference.len() - 1] = whole - shares.iter().sum::<f64>();
        shares
    }

    /// The distribution d, raised a little so that its logarithm is finite.
    fn floored(&self, occupancy: &[f64], slack: f64) -> Vec<f64> {
        let floor = (0.1 * slack.min(1.0) / self.log_reference.len() as f64).max(1e-13);
        self.shares(occupancy, 1.0).iter().map(|share| share.max(0.0) + floor).collect()
    }

    /// Spreads a slope by each cell's share over the pairs. Mass that a pair gains, `done` loses.
    fn by_pair(&self, derivatives: &[f64], length: usize) -> Vec<f64> {
        let mut result: Vec<f64> = self
            .cells
            .iter()
            .map(|&cell| (derivatives[cell as usize] - derivatives[derivatives.len() - 1]) / self.total)
            .collect();
        result.resize(length, 0.0);
        result
    }

    fn of(&self, shares: &[f64]) -> f64 {
        shares.iter().zip(&self.log_reference).filter(|(d, _)| **d > 0.0).map(|(d, log_q)| d * (log_q - d.ln())).sum()
    }
}

impl Utility for Divergence {
    fn value(&self, occupancy: &[f64]) -> f64 {
        self.of(&self.shares(occupancy, 1.0))
    }

    /// For any positive m, -Σ d log(d/q) ≤ Σ d log(q/m) + log Σ m, by Gibbs' inequality.
    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let shares = self.floored(occupancy, slack);
        let derivatives: Vec<f64> = shares.iter().zip(&self.log_reference).map(|(m, log_q)| log_q - m.ln()).collect();
        let conjugate = -derivatives[derivatives.len() - 1] - shares.iter().sum::<f64>().ln();
        Tangent { value: self.of(&shares), shadow_reward: self.by_pair(&derivatives, occupancy.len()), conjugate }
    }

    fn range(&self) -> (f64, f64) {
        (extent(self.log_reference.iter().copied()).0, self.log_reference.iter().map(|log_q| log_q.exp()).sum::<f64>().ln())
    }

    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        let changes: Vec<f64> =
            self.shares(direction, 0.0).iter().zip(self.floored(occupancy, slack)).map(|(change, m)| -change / m).collect();
        self.by_pair(&changes, occupancy.len())
    }
}
