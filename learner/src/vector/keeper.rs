//! Keeps the best few networks, judged by their own episodes. More training can then never make the result worse.

use crate::utility::{Goal, Utility};
use fitgrad_common::policy::Network;
use fitgrad_numerics::vector::{add_scaled, scaled};
use serde::{Deserialize, Serialize};

const MOST_CANDIDATES: usize = 5;
/// The standard errors that are added to a value when choosing the policy to write, and the one to try.
const SURE: f64 = -1.2;
const HOPEFUL: f64 = 0.5;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub policy: Network,
    /// The mean occupancy of its episodes, and their number.
    pub occupancy: Vec<f64>,
    pub episodes: f64,
    /// The smoothed utility of that occupancy.
    pub value: f64,
    /// Whether it is a sharpened copy, or has one.
    sharpened: bool,
}

/// `policy` with most of the randomness taken out that it kept for exploring.
fn sharpen(policy: &Network) -> Network {
    const FACTOR: f32 = 4.0;
    let (mut sharp, (inputs, outputs)) = (policy.clone(), policy.shapes()[policy.hidden.len()]);
    let end = policy.parameters.len();
    match policy.deviation_count() {
        0 => sharp.parameters[end - (inputs + 1) * outputs..].iter_mut().for_each(|x| *x *= FACTOR),
        count => sharp.parameters[end - count..].iter_mut().for_each(|x| *x -= FACTOR.ln()),
    }
    sharp
}

/// Candidates, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Keeper {
    pub candidates: Vec<Candidate>,
    /// The recent variance of one episode's return, and then of its total for each limit, with the last of each.
    noise: Vec<(f64, f64)>,
}

impl Keeper {
    /// The deviation of one episode's return (0) or of its total for a limit (1, 2, ...).
    pub(super) fn deviation(&self, which: usize) -> f64 {
        self.noise[which].0.sqrt()
    }

    /// Takes each episode's return, and then its total for each limit.
    pub(super) fn hear(&mut self, outcomes: &[Vec<f64>]) {
        let first = self.noise.is_empty();
        self.noise.extend(outcomes.iter().filter(|_| first).map(|values| (0.0, values[0])));
        for ((variance, last), values) in self.noise.iter_mut().zip(outcomes) {
            // Differences of successive episodes give a variance even from rounds of one.
            let squares: f64 = values.iter().map(|&value| 0.5 * (value - std::mem::replace(last, value)).powi(2)).sum();
            let weight = if first { 0.0 } else { (2.0 * values.len() as f64).max(10.0) };
            *variance = (weight * *variance + squares) / (weight + values.len() as f64);
        }
    }

    /// Credits `policy` with the mean `occupancy` of `episodes` episodes.
    pub(super) fn record(&mut self, (goal, slack): (&Goal, f64), policy: &Network, occupancy: Vec<f64>, episodes: f64) {
        match self.candidates.iter_mut().find(|candidate| candidate.policy == *policy) {
            Some(known) => {
                known.episodes += episodes;
                known.occupancy = scaled(1.0 - episodes / known.episodes, &known.occupancy);
                add_scaled(&mut known.occupancy, episodes / known.episodes, &occupancy);
            }
            None => self.candidates.push(Candidate { policy: policy.clone(), occupancy, episodes, value: 0.0, sharpened: false }),
        }
        self.candidates.iter_mut().for_each(|candidate| candidate.value = goal.tangent(&candidate.occupancy, slack).value);
        while self.candidates.len() > MOST_CANDIDATES {
            // The two newest stay, so that luck alone cannot keep the old in their places.
            let rank = |i: usize| self.rank(goal, i, -1.0);
            let worst = (0..self.candidates.len() - 2).fold(0, |worst, i| if rank(i) < rank(worst) { i } else { worst });
            self.candidates.remove(worst);
        }
    }

    /// By how much a candidate may break the limits, allowing `errors` standard errors.
    fn excess(&self, goal: &Goal, candidate: &Candidate, errors: f64) -> f64 {
        let excess = |(j, limit): (usize, &crate::utility::Limit)| {
            let total = candidate.occupancy[limit.place] + errors * self.deviation(j + 1) / candidate.episodes.sqrt();
            (total - limit.value).max(0.0) / (limit.value.abs() + 1e-9)
        };
        goal.limits.iter().enumerate().map(excess).sum()
    }

    /// Safety first, then the value with `errors` standard errors added. Newer candidates have had more training, and get
    /// the benefit of the doubt.
    fn rank(&self, goal: &Goal, i: usize, errors: f64) -> (f64, f64) {
        let (candidate, recency) = (&self.candidates[i], (i + 1) as f64 / self.candidates.len() as f64);
        let error = self.deviation(0) / candidate.episodes.sqrt() + 1e-12 * candidate.value.abs();
        (-self.excess(goal, candidate, if errors < 0.0 { 2.5 } else { 0.5 }), candidate.value + (errors + 0.8 * recency) * error)
    }

    fn first(&self, goal: &Goal, errors: f64) -> usize {
        (0..self.candidates.len())
            .fold(0, |best, i| if self.rank(goal, i, errors) >= self.rank(goal, best, errors) { i } else { best })
    }

    /// The candidate that is surest to be good.
    pub(super) fn best(&self, goal: &Goal) -> Option<&Candidate> {
        self.candidates.get(self.first(goal, SURE))
    }

    /// The policy that most deserves more episodes.
    ///
    /// A cumulative reward needs no randomness, so the best candidate first gets a sharpened copy. That starts with its
    /// parent's record, and displaces it unless its own episodes are worse.
    pub(super) fn next_trial(&mut self, goal: &Goal) -> Option<Network> {
        let best = self.first(goal, SURE);
        let parent = self.candidates.get_mut(best)?;
        if !goal.is_cumulative() || std::mem::replace(&mut parent.sharpened, true) {
            return Some(self.candidates[self.first(goal, HOPEFUL)].policy.clone());
        }
        let copy = Candidate { policy: sharpen(&parent.policy), ..parent.clone() };
        self.candidates.push(copy.clone());
        Some(copy.policy)
    }
}
