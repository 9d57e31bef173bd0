//! Brings a network to the edge of its limits.
//!
//! A multiplier makes the policy swing about a limit, and never rests on it. So the last rounds search the line through
//! networks from both sides, by stochastic approximation (Robbins and Monro, 1951), for the one that just keeps it.

use fitgrad_common::policy::Network;
use fitgrad_numerics::vector::{add_scaled, scaled};
use serde::{Deserialize, Serialize};

/// The line may bend by this share of its rise, so a trial says less of a position the further away it was.
const BENDING: f64 = 0.4;
/// A search has not arrived while all its trials are this many standard errors over a target.
const STRAYING: f64 = 3.0;

/// What the episodes of one network gave for each limit.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Measure {
    pub totals: Vec<f64>,
    pub episodes: f64,
}

/// Where each limit's total should be, and the deviation of one episode's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Targets {
    pub totals: Vec<f64>,
    pub deviations: Vec<f64>,
    /// Whether each limit allows for several steps' cost, so that a few episodes under it are no luck.
    #[serde(default, alias = "is_roomy")]
    pub is_loose: Vec<bool>,
}

impl Targets {
    /// The greatest excess of `measure`, in deviations of an episode.
    pub(crate) fn excess(&self, measure: &Measure) -> f64 {
        let all = measure.totals.iter().zip(&self.totals).zip(&self.deviations);
        all.map(|((total, target), deviation)| (total - target) / deviation).fold(f64::NEG_INFINITY, f64::max)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub policy: Network,
    pub measure: Measure,
    /// The steps of the run when it was measured.
    pub made: u64,
}

/// The networks of training that a line could be drawn through.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Anchors {
    /// The newest that was clearly over a target, and the newest that was clearly under all.
    pub bold: Option<Anchor>,
    pub safe: Option<Anchor>,
    pub safest: Option<Anchor>,
}

impl Anchors {
    pub(crate) fn observe(&mut self, policy: &Network, measure: Measure, targets: &Targets, steps: u64) {
        let (excess, error) = (targets.excess(&measure), measure.episodes.sqrt().recip());
        let anchor = || Some(Anchor { policy: policy.clone(), measure: measure.clone(), made: steps });
        if excess > error {
            self.bold = anchor();
        } else if excess < -error {
            self.safe = anchor();
        }
        if self.safest.as_ref().is_none_or(|safest| excess <= targets.excess(&safest.measure)) {
            self.safest = anchor();
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// The networks at the positions 0, 1 and 2, from the safest to the boldest.
    pub line: [Network; 3],
    /// Whether the first was trained for safety alone.
    pub is_trained: bool,
    trials: Vec<(f64, Measure)>,
    position: f64,
    /// The mean occupancy of the recent trials, and their episodes.
    pub occupancy: Vec<f64>,
    pub episodes: f64,
    /// The steps of the run when it began.
    pub began: u64,
    /// Whether a trial of its own was not clearly over the targets.
    #[serde(default)]
    pub has_arrived: bool,
}

fn between(from: &Network, to: &Network, share: f64) -> Network {
    let mix = |from: f32, to: f32| from + share as f32 * (to - from);
    let mut network = from.clone();
    network.parameters.iter_mut().zip(&to.parameters).for_each(|(own, &other)| *own = mix(*own, other));
    network.scaling.scale.iter_mut().zip(&to.scaling.scale).for_each(|(own, &other)| *own = mix(*own, other));
    network.scaling.shift.iter_mut().zip(&to.scaling.shift).for_each(|(own, other)| *own += share * (other - *own));
    network
}

impl Calibration {
    /// `known` has what was measured at the last two networks of `line`.
    pub(crate) fn new(line: [Network; 3], is_trained: bool, known: [Option<Measure>; 2], targets: &Targets, began: u64) -> Self {
        let trials: Vec<_> = [1.0, 2.0].into_iter().zip(known).filter_map(|(position, known)| Some((position, known?))).collect();
        let position = if trials.len() == 2 { 1.5 } else { 1.0 };
        let mut calibration =
            Self { line, is_trained, trials, position, occupancy: Vec::new(), episodes: 0.0, began, has_arrived: false };
        if position > 1.0 {
            calibration.aim(targets);
        }
        calibration
    }

    pub(crate) fn policy(&self) -> Network {
        let first = usize::from(self.position > 1.0);
        between(&self.line[first], &self.line[first + 1], self.position - first as f64)
    }

    pub(crate) fn is_at_safest(&self) -> bool {
        self.position == 0.0
    }

    /// Takes a trial of [`Calibration::policy`].
    pub(crate) fn record(&mut self, measure: Measure) {
        self.trials.push((self.position, measure));
    }

    /// Takes the occupancy of a trial. The early ones fade, since they were further from the end.
    pub(crate) fn average(&mut self, occupancy: &[f64], episodes: f64) {
        self.episodes = 0.85 * self.episodes + episodes;
        self.occupancy = scaled(1.0 - episodes / self.episodes, &self.occupancy);
        self.occupancy.resize(occupancy.len(), 0.0);
        add_scaled(&mut self.occupancy, episodes / self.episodes, occupancy);
    }

    /// Moves to where a local linear regression of the trials meets the first of `targets`.
    pub(crate) fn aim(&mut self, targets: &Targets) {
        let newest = self.trials.last().filter(|_| self.episodes > 0.0);
        self.has_arrived |= newest.is_some_and(|(_, measure)| targets.excess(measure) * measure.episodes.sqrt() <= STRAYING);
        let mut nearest = f64::INFINITY;
        for (limit, (target, deviation)) in targets.totals.iter().zip(&targets.deviations).enumerate() {
            let excess = |measure: &Measure| (measure.totals[limit] - target) / deviation;
            let (slope, _) = self.regress(excess, 0.0);
            let (local, level) = self.regress(excess, BENDING * slope.abs());
            // A line that does not rise gives no length for a step, so that is a quarter, for a large excess.
            let floor = (0.3 * slope).max(4.0 * level.abs().max(0.5) * f64::from(slope <= 0.0));
            nearest = nearest.min(self.position - (level / local.max(floor)).clamp(-0.5, 0.5));
        }
        self.position = nearest.clamp(0.0, 2.0);
    }

    /// The slope of `excess` and its level at the position, when a trial at a distance of 1 may be off by `bending`.
    fn regress(&self, excess: impl Fn(&Measure) -> f64, bending: f64) -> (f64, f64) {
        let mut sums = [0.0; 5];
        for (position, measure) in &self.trials {
            let (x, y) = (position - self.position, excess(measure));
            let weight = (measure.episodes.recip() + (bending * x).powi(2)).recip();
            add_scaled(&mut sums, weight, &[1.0, x, y, x * x, x * y]);
        }
        let [_, x, y, squares, products] = sums.map(|sum| sum / sums[0]);
        let slope = if squares - x * x > 1e-12 { (products - x * y) / (squares - x * x) } else { 0.0 };
        (slope, y - slope.max(0.0) * x)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, normal, stream};
    use fitgrad_common::spaces::{Actions, Axis, VectorSpaces};

    #[test]
    fn a_curved_total_is_met_nearly_as_well_as_its_noise_allows() {
        let spaces = VectorSpaces::new(vec![Axis::Real(None)], Actions::numbered(0, 2));
        let at = |logit: f32| Network { parameters: vec![logit; 4], ..Network::new(spaces.clone(), &[], 0) };
        let total = |network: &Network| 20.0 / (1.0 + (-f64::from(network.parameters[0])).exp());
        let targets = Targets { totals: vec![4.5], deviations: vec![1.5], ..Targets::default() };
        let squares = (0..100).map(|seed| {
            let mut random = stream(seed, Purpose::Episode, 0);
            let mut measure =
                |network: &Network| Measure { totals: vec![total(network) + 0.75 * normal(&mut random)], episodes: 4.0 };
            let line = [at(-8.0), at(-3.0), at(3.0)];
            let known = [Some(measure(&line[1])), Some(measure(&line[2]))];
            let mut calibration = Calibration::new(line, false, known, &targets, 0);
            for _ in 0..25 {
                calibration.record(measure(&calibration.policy()));
                calibration.aim(&targets);
            }
            (total(&calibration.policy()) - 4.5).powi(2)
        });
        let error = (squares.sum::<f64>() / 100.0).sqrt();
        assert!(error < 1.4 * 0.15, "{error}, where 100 episodes at the answer would give 0.15");
    }
}
