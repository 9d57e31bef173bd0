//! Which network to write. It is the newest, unless another is safer or its own episodes show it to be better.

use crate::dual::calibration::{Measure, Targets};
use crate::problem::Problem;
use crate::utility::{Limit, Utility};
use fitgrad_common::policy::Network;
use fitgrad_numerics::vector::{add_scaled, mean_and_error, scaled, shifted};
use serde::{Deserialize, Serialize};

/// An older policy is written only if it beats the newest by this many standard errors.
pub(super) const DOUBT: f64 = 1.0;
/// The most policies that are kept to choose from.
const CANDIDATES: usize = 5;
/// Where only recent policies are kept, they are from this last share of the run.
const CANDIDATE_WINDOW: f64 = 0.25;
/// An earlier one stays while it beats all of those by this many standard errors.
const COLLAPSE: f64 = 2.0;
/// The variance of an episode's return is pooled over about this many episodes.
const NOISE_EPISODES: f64 = 10.0;

/// A policy that could be written, with what its own episodes have shown.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub policy: Network,
    /// The steps of the run when it was made.
    pub made: u64,
    pub episodes: f64,
    /// The mean occupancy of its episodes.
    pub occupancy: Vec<f64>,
    /// The smoothed utility of that occupancy.
    pub value: f64,
    /// Their mean undiscounted total of the shadow reward, unless they were run by a release that did not keep it.
    pub total: Option<f64>,
    /// Their mean of the total behind each limit.
    #[serde(default)]
    pub limited: Vec<f64>,
    /// Whether it is the clone that imitation started from. That stays, and is written unless another is shown to be better.
    #[serde(default)]
    pub is_clone: bool,
    /// The step at which some of its episodes were cut, if any were.
    #[serde(default)]
    pub cut_at: Option<u32>,
}

impl Candidate {
    /// The total behind `limit`, which has this `position` in its goal.
    pub(crate) fn limited(&self, position: usize, limit: &Limit) -> f64 {
        self.limited.get(position).copied().unwrap_or(self.occupancy[limit.place])
    }
}

/// What each episode of a round gave.
pub(crate) struct Outcomes {
    pub occupancy: Vec<f64>,
    /// The undiscounted and the discounted total of the shadow reward.
    pub totals: Vec<f64>,
    pub values: Vec<f64>,
    /// The total behind each limit, up to the cut.
    pub costs: Vec<Vec<f64>>,
    /// The mean of that, with what follows the cut.
    pub measure: Measure,
    pub mean_length: f64,
    /// The mean of γᵗ at the cut, and of Σ γᵗ from there on. Both are zero for an episode that terminated.
    pub beyond: [f64; 2],
    /// The step at which some of the episodes were cut, if any were.
    pub cut_at: Option<u32>,
}

/// The recent variance of something that each episode gives.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Noise {
    variance: f64,
    #[serde(default)]
    count: f64,
    last: Option<f64>,
}

impl Noise {
    /// Differences of successive episodes give a variance even from rounds of one, though that has the policy's drift in it.
    fn observe(&mut self, values: &[f64], memory: f64) {
        let count = values.len() as f64;
        let weight = if self.last.is_some() { memory.max(2.0 * count).min(self.count) } else { 0.0 };
        self.count += count;
        let found = match (values, self.last) {
            (&[only], last) => 0.5 * (only - last.unwrap_or(only)).powi(2),
            _ => count * mean_and_error(values).1.powi(2),
        };
        self.last = values.last().copied();
        self.variance = (weight * self.variance + count * found) / (weight + count);
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// Oldest first.
    pub candidates: Vec<Candidate>,
    of_totals: Noise,
    of_values: Noise,
    of_costs: Vec<Noise>,
    #[serde(default)]
    has_varied: bool,
    #[serde(default)]
    pub targets: Targets,
    /// The recent means of those of [`Outcomes`].
    #[serde(default)]
    pub mean_length: f64,
    #[serde(default)]
    pub beyond: [f64; 2],
}

impl Selection {
    /// The sampling error of a utility from this many `episodes`.
    pub(crate) fn error(&self, episodes: f64) -> f64 {
        (self.of_values.variance / episodes).sqrt()
    }

    /// The deviation of one episode's total for each limit.
    pub(crate) fn cost_deviations(&self) -> Vec<f64> {
        self.of_costs.iter().map(|noise| noise.variance.sqrt()).collect()
    }

    /// Forgets the noise of costs, most of which came from the swings of training.
    pub(crate) fn forget_cost_noise(&mut self) {
        self.of_costs.iter_mut().for_each(|noise| noise.count = 0.0);
    }

    /// Whether any two episodes have earned differently.
    pub(crate) fn has_varied(&self) -> bool {
        self.has_varied
    }

    /// Learns how noisy episodes are. The costs of a round of one count up to their `ceilings`.
    pub(crate) fn observe(&mut self, outcomes: &Outcomes, problem: &Problem, ceilings: &[f64]) {
        let learning = &problem.settings.learning;
        let memory = NOISE_EPISODES;
        self.has_varied |= outcomes.totals.iter().any(|&total| total != self.of_totals.last.unwrap_or(outcomes.totals[0]));
        self.of_totals.observe(&outcomes.totals, memory);
        self.of_values.observe(&outcomes.values, memory);
        self.of_costs.resize(outcomes.costs.len(), Noise::default());
        for ((noise, costs), ceiling) in self.of_costs.iter_mut().zip(&outcomes.costs).zip(ceilings) {
            let capped = [costs[0].min(*ceiling)];
            noise.observe(if costs.len() == 1 { &capped } else { costs }, learning.cost_noise_episodes);
        }
        let share = if self.mean_length > 0.0 { (outcomes.measure.episodes / memory).min(1.0) } else { 1.0 };
        self.mean_length += share * (outcomes.mean_length - self.mean_length);
        let towards = shifted(&outcomes.beyond, -1.0, &self.beyond);
        add_scaled(&mut self.beyond, share, &towards);
        self.beyond = self.beyond.map(|x| if x.is_nan() { f64::INFINITY } else { x });
    }

    /// Credits `policy` with its `outcomes`, after `steps` steps of the run.
    pub(crate) fn record(&mut self, problem: &Problem, slack: f64, policy: &Network, outcomes: &Outcomes, steps: u64) {
        let (learning, count) = (&problem.settings.learning, outcomes.totals.len() as f64);
        let known = self.candidates.iter().position(|candidate| candidate.policy == *policy).unwrap_or_else(|| {
            let occupancy = problem.cells.layout.zeros();
            self.candidates.push(Candidate {
                policy: policy.clone(),
                made: steps,
                episodes: 0.0,
                occupancy,
                value: 0.0,
                total: None,
                limited: Vec::new(),
                is_clone: false,
                cut_at: None,
            });
            self.candidates.len() - 1
        });
        let candidate = &mut self.candidates[known];
        candidate.episodes += count;
        candidate.cut_at = outcomes.cut_at.or(candidate.cut_at);
        let share = count / candidate.episodes;
        candidate.occupancy = scaled(1.0 - share, &candidate.occupancy);
        add_scaled(&mut candidate.occupancy, share, &outcomes.occupancy);
        candidate.limited.resize(outcomes.costs.len(), 0.0);
        candidate.limited = shifted(&scaled(1.0 - share, &candidate.limited), share, &outcomes.measure.totals);
        let total = outcomes.totals.iter().sum::<f64>() / count;
        candidate.total = Some(candidate.total.map_or(total, |earlier| earlier + share * (total - earlier)));
        self.candidates
            .iter_mut()
            .for_each(|candidate| candidate.value = problem.goal.tangent(&candidate.occupancy, slack).value);

        // An estimate that is far too high would keep an early policy for good.
        let has_outliers = problem.goal.sampled().any(|(_, utility)| utility.has_outliers());
        if problem.goal.is_cumulative() || has_outliers && problem.goal.is_of_distribution() && problem.goal.limits.is_empty() {
            let newest = self.candidates[self.candidates.len() - 1].made as f64;
            // The one before the newest always stays, and so does any that is far better than the later ones, in case those have collapsed.
            let old = self.candidates.iter().take_while(|candidate| (candidate.made as f64) < (1.0 - CANDIDATE_WINDOW) * newest);
            let old = old.count().min(self.candidates.len().saturating_sub(2));
            let later = self.candidates[old..].iter().map(|own| self.merit(problem, own, 0.0)).fold(f64::MIN, f64::max);
            for position in (0..old).rev() {
                if has_outliers || self.merit(problem, &self.candidates[position], -COLLAPSE) <= later {
                    self.candidates.remove(position);
                }
            }
        }
        while self.candidates.len() > CANDIDATES {
            // The two newest stay, so that luck alone cannot keep the old in their places.
            let rank = |i: usize| self.rank(problem, &self.candidates[i], learning.limit_errors, -DOUBT);
            let older = (0..self.candidates.len() - 2).filter(|&i| !self.candidates[i].is_clone);
            let worst = older.reduce(|worst, i| if rank(i) < rank(worst) { i } else { worst });
            self.candidates.remove(worst.expect("there are at least three candidates"));
        }
    }

    /// What candidates are compared by, plus `errors` standard errors.
    ///
    /// For a cumulative reward it is the undiscounted return. The candidates are all recent, and trained for the same
    /// discount, and the discounted return would hardly notice one that fails late in an episode.
    pub(crate) fn merit(&self, problem: &Problem, candidate: &Candidate, errors: f64) -> f64 {
        let (mean, noise) = match candidate.total.filter(|_| problem.goal.is_episodic()) {
            Some(total) => (total, self.of_totals),
            None => (candidate.value, self.of_values),
        };
        mean + errors * (noise.variance / candidate.episodes).sqrt()
    }

    /// By how much a candidate may miss the targets of the limits, allowing `errors` standard errors.
    fn excess(&self, problem: &Problem, candidate: &Candidate, errors: f64) -> f64 {
        let excess = |(position, (limit, noise)): (usize, (&Limit, &Noise))| {
            let total = candidate.limited(position, limit) + errors * (noise.variance / candidate.episodes).sqrt();
            (total - self.targets.totals.get(position).unwrap_or(&limit.value)).max(0.0) / (limit.value.abs() + 1e-9)
        };
        problem.goal.limits.iter().zip(&self.of_costs).enumerate().map(excess).sum()
    }

    /// Safety first, then merit.
    fn rank(&self, problem: &Problem, candidate: &Candidate, limit_errors: f64, errors: f64) -> (f64, f64) {
        (-self.excess(problem, candidate, limit_errors), self.merit(problem, candidate, errors))
    }

    /// The candidate of the highest `rank`, and the newest of equals.
    fn first(&self, rank: impl Fn(usize, &Candidate) -> (f64, f64)) -> Option<&Candidate> {
        let ranked = self.candidates.iter().enumerate().map(|(i, candidate)| (rank(i, candidate), candidate));
        ranked.reduce(|best, other| if other.0 >= best.0 { other } else { best }).map(|(_, candidate)| candidate)
    }

    /// The candidate to write. The newest has had the most training, so it alone gets the benefit of the doubt.
    pub(crate) fn best(&self, problem: &Problem) -> Option<&Candidate> {
        let learning = &problem.settings.learning;
        let rank = |candidate, errors| self.rank(problem, candidate, learning.limit_errors, errors);
        let best = self.first(|i, _| rank(&self.candidates[i], if i + 1 == self.candidates.len() { 0.0 } else { -DOUBT }))?;
        let clone = self.candidates.iter().find(|candidate| candidate.is_clone);
        clone.filter(|clone| rank(clone, learning.clone_doubt) > rank(best, -learning.clone_doubt)).or(Some(best))
    }

    /// Keeps only the candidate to write, for a utility that is now estimated another way. Its next episodes give it its value.
    pub(crate) fn carry_over(&mut self, problem: &Problem) -> Option<&Candidate> {
        let best = self.best(problem)?.clone();
        let occupancy = problem.cells.layout.carried_over(&best.occupancy, best.value);
        self.candidates = vec![Candidate { occupancy, episodes: 1e-9, ..best }];
        self.candidates.first()
    }

    /// The candidate that more episodes could most likely show to be the best.
    pub(crate) fn most_promising(&self, problem: &Problem) -> Option<&Candidate> {
        self.first(|_, candidate| self.rank(problem, candidate, 0.0, DOUBT))
    }
}
