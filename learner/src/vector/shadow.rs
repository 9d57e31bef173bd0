//! Shadow rewards from sampled occupancies: a running mean of them, and a price on each limit.

use crate::utility::{Goal, Utility};
use fitgrad_numerics::vector::{add_scaled, dot, shifted};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Shadow {
    /// The running mean of the rounds' occupancies.
    pub occupancy: Vec<f64>,
    pub slack: f64,
    /// For each limit, the integral of its excess, and its price.
    prices: Vec<(f64, f64)>,
    /// The largest size that the utility's returns have had.
    size: f64,
}

impl Shadow {
    /// Takes the occupancy of a round, and the deviation of one episode's total for each limit.
    pub(super) fn observe(&mut self, goal: &Goal, occupancy: &[f64], episodes: usize, deviations: &[f64]) {
        // A round of few episodes moves the mean little, or the shadow reward would chase its noise.
        let rate = if self.occupancy.is_empty() { 1.0 } else { (episodes as f64 / 40.0).clamp(0.15, 0.6) };
        self.occupancy.resize(occupancy.len(), 0.0);
        let towards = shifted(occupancy, -1.0, &self.occupancy);
        add_scaled(&mut self.occupancy, rate, &towards);
        let magnitudes = |values: &[f64]| values.iter().map(|x| x.abs()).collect::<Vec<f64>>();
        let size = dot(&magnitudes(&goal.tangent(&self.occupancy, self.slack).shadow_reward), &magnitudes(&self.occupancy));
        self.slack = 0.1 * size.min(goal.value(&self.occupancy).abs());
        self.size = self.size.max(size);
        self.prices.resize(goal.limits.len(), (0.0, 0.0));
        for (((integral, price), limit), deviation) in self.prices.iter_mut().zip(&goal.limits).zip(deviations) {
            // The aim lies inside the limit by enough that a few dozen episodes can show it to be met.
            let (total, scale) =
                (occupancy[limit.place], (limit.value.abs() + deviation).max(0.3 * occupancy[limit.place].abs()).max(1e-12));
            let excess = ((total + 0.05 * limit.value.abs() + 0.3 * deviation - limit.value) / scale).clamp(-1.0, 1.0);
            let unit = if self.size > 0.0 { self.size } else { 1.0 } / scale;
            *integral = (*integral + excess * (0.05 * unit + 0.2 * *integral)).max(0.0);
            *price = (*integral + excess * (0.1 * unit + 0.3 * *integral)).max(0.0);
        }
    }

    /// The goal's Lagrangian at the current prices.
    pub(super) fn priced(&self, goal: &Goal) -> Goal {
        goal.priced(self.prices.iter().map(|price| price.1))
    }
}
