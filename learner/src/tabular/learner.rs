//! Training a tabular policy: what all three estimators share.

use super::chain::Chain;
use super::counts::Counts;
use super::exact::thriftiest;
use super::explore::Explorer;
use super::first_order::FirstOrder;
use super::uncertainty::Evidence;
use crate::estimator::variance_reduced::Recursion;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Lesson, Stop, Wish};
use crate::stored::sections::{self, Archive};
use crate::utility::{Tangent, Utility};
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_numerics::vector::{norm, scaled, shifted};

/// A round's steps are held in memory, so rounds stop growing here.
const LARGEST_ROUND: u64 = 1 << 21;

#[derive(Clone)]
pub(crate) struct TableLearner {
    pub(super) counts: Counts,
    /// The policy to write.
    pub policy: Tabular,
    /// The policy of the next round.
    behaviour: Tabular,
    /// The smoothing that the last update ended with.
    pub(super) slack: f64,
    /// How far inside each limit the policy stays.
    pub(super) margins: Vec<f64>,
    pub(super) first_order: FirstOrder,
    pub(super) recursion: Recursion,
    /// The values of the last plans, for the policy and for the bound.
    pub(super) guesses: [Vec<f64>; 2],
    explorer: Explorer,
    /// The policy when the data were half as many, and their steps then.
    snapshot: (Tabular, f64),
    /// The steps when a new state was last found.
    discovery: u64,
}

/// An improved policy, on the fitted model.
pub(super) struct Improved<'a> {
    pub chain: Chain<'a>,
    /// The utility's tangent there, with the limits' multipliers.
    pub tangent: Tangent,
    /// The variance of the gradient, where the estimator has its own.
    pub gradient_variance: Option<f64>,
}

impl TableLearner {
    pub(crate) fn new(problem: &Problem) -> Self {
        let table = problem.cells.layout.table.clone();
        let uniform = Tabular::uniform(table.clone(), problem.layers());
        let policy = match &problem.settings.start {
            Some(Policy::Tabular(start)) => Tabular {
                table: table.clone(),
                probabilities: (0..problem.layers()).flat_map(|step| start.at(step)).copied().collect(),
            },
            _ => uniform.clone(),
        };
        Self {
            counts: Counts::new(table.clone(), problem.spec.signals.len()),
            behaviour: Tabular::from_weights(table, shifted(&scaled(0.95, &policy.probabilities), 0.05, &uniform.probabilities)),
            snapshot: (policy.clone(), 0.0),
            discovery: 0,
            policy,
            slack: f64::INFINITY,
            margins: vec![0.0; problem.goal.limits.len()],
            first_order: FirstOrder::default(),
            recursion: Recursion::default(),
            guesses: Default::default(),
            explorer: Explorer::default(),
        }
    }

    /// Saves or restores the learner. Without the sections of its searches, they start afresh from the policy.
    pub(crate) fn archive(&mut self, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::COUNTS, &mut self.counts)?;
        archive.section(sections::TABLE, &mut self.policy)?;
        archive.section(sections::BEHAVIOUR, &mut self.behaviour)?;
        archive.section(sections::SLACK, &mut self.slack)?;
        archive.section(sections::MARGINS, &mut self.margins)?;
        archive.section(sections::FIRST_ORDER, &mut self.first_order)?;
        archive.section(sections::RECURSION, &mut self.recursion)?;
        archive.section(sections::GUESSES, &mut self.guesses)?;
        archive.section(sections::EXPLORER, &mut self.explorer)?;
        archive.section(sections::SNAPSHOT, &mut self.snapshot)?;
        archive.section(sections::DISCOVERY, &mut self.discovery).map(drop)
    }

    pub(crate) fn wish(&self, problem: &Problem, clock: Clock) -> Wish {
        let (policy, cost) = (Policy::Tabular(self.behaviour.clone()), self.counts.solve_cost(problem.objective));
        if problem.settings.estimator != Estimator::Fitted {
            let size = self.recursion.relative_size(problem);
            let steps = (clock.steps / if problem.settings.estimator == Estimator::Variational { 50 } else { 150 })
                .max(500)
                .max(cost / 50)
                .min(LARGEST_ROUND / 4);
            return Wish { policy, steps: steps * size, episodes: 8 * size, cut: None, reserve: 0.0, hold: 1 };
        }
        // While there are pairs to find, each round can only push the frontier a little, so rounds stay many and short.
        let known = self.counts.known_states() as u64;
        let finding = known < self.counts.starts.len() as u64 && clock.steps < 4 * self.discovery;
        let pushing = (finding || self.counts.has_frontier()) && problem.goal.is_cumulative() && cost < 100_000;
        let steps = (clock.steps / if pushing { 60 } else { 6 }).max(60).max(cost / 150).min(LARGEST_ROUND);

        Wish {
            policy,
            steps,
            episodes: 1,
            cut: Some((steps / 4).max(60 + 2 * known).min(u32::MAX.into()) as u32),
            reserve: 0.0,
            hold: 1,
        }
    }

    pub(crate) fn learn(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes, last: bool) -> Lesson {
        // The estimators change the learner while they read the counts, so the counts step out for the update.
        let mut counts = std::mem::replace(&mut self.counts, Counts::new(Default::default(), 0));
        let known = counts.known_states();
        counts.add(episodes);
        if counts.known_states() > known {
            self.discovery = clock.steps;
        }
        let process = counts.fit(&problem.spec, problem.objective, &problem.goal);
        let evidence = Evidence { counts: &counts, process: &process };
        let fitted = problem.settings.estimator == Estimator::Fitted;
        let Improved { chain, tangent, gradient_variance } = if fitted {
            self.improve_fitted(problem, evidence, last)
        } else {
            self.improve_on_policy(problem, clock, evidence, &self.behaviour.clone(), episodes)
        };
        let mut lesson = self.diagnose(problem, clock, evidence, (&chain, &tangent), gradient_variance);
        lesson.breach = breach(problem, evidence, &chain);
        // A policy outside the limits can beat the optimum, so its distance from that says nothing.
        lesson.diagnostics.suboptimality_bound.take_if(|_| lesson.breach.is_some());
        lesson.settled = self.settled(problem, evidence, &chain, &lesson.diagnostics);
        self.behaviour = match fitted {
            true => self.explorer.behaviour(
                clock.updates,
                evidence,
                &chain,
                (&tangent.shadow_reward, problem.goal.is_cumulative()),
                &problem.spec.signals,
            ),
            false => chain.policy.clone(),
        };
        // A step that overflowed is dropped, so that nothing but numbers reaches the actors or the user.
        let is_finite = |policy: &Tabular| policy.probabilities.iter().all(|p| p.is_finite());
        if is_finite(&chain.policy) {
            self.policy = chain.policy;
        }
        if !is_finite(&self.behaviour) {
            self.behaviour = counts.open_policy(1);
        }
        self.counts = counts;
        lesson
    }

    fn diagnose(
        &mut self,
        problem: &Problem,
        clock: Clock,
        evidence: Evidence,
        (chain, tangent): (&Chain, &Tangent),
        variance: Option<f64>,
    ) -> Lesson {
        let (goal, slack) = (&problem.goal, self.slack);
        let shadow_reward = goal.tangent(&chain.occupancy, slack).shadow_reward;
        let gradient = chain.policy_gradient(&shadow_reward);
        let draws = (20_000 / evidence.counts.solve_cost(problem.objective)).clamp(1, 8) as usize;
        let mut random = stream(problem.settings.seed, Purpose::Resample, clock.updates);
        let diagnostics = Diagnostics {
            utility: goal.value(&chain.occupancy),
            std_error: evidence.error(chain, &shadow_reward).0,
            gradient_norm: norm(&gradient),
            gradient_variance: variance
                .unwrap_or_else(|| evidence.gradient_variance(chain, (goal, slack), &gradient, draws, &mut random)),
            chi_square: evidence.chi_square(chain),
            suboptimality_bound: evidence.suboptimality_bound(
                chain,
                goal,
                (tangent, slack),
                &problem.spec.signals,
                &mut self.guesses[1],
            ),
            suboptimality_estimate: None,
        };
        Lesson { diagnostics, occupancy: chain.occupancy.clone(), ..Lesson::default() }
    }

    pub(super) fn has_doubled(&self, counts: &Counts) -> bool {
        counts.tried.iter().sum::<f64>() >= 2.0 * self.snapshot.1
    }

    /// Each time the data double, asks whether the policy has improved on the one from half the data.
    fn settled(&mut self, problem: &Problem, evidence: Evidence, chain: &Chain, found: &Diagnostics) -> Option<Stop> {
        let counts = evidence.counts;
        let steps: f64 = counts.tried.iter().sum();
        if !self.has_doubled(counts) {
            return None;
        }
        let value = |policy: Tabular| problem.goal.value(&Chain::new(evidence.process, policy).occupancy);
        let (earlier, _) = std::mem::replace(&mut self.snapshot, (chain.policy.clone(), steps));
        let scale = (found.utility - value(counts.open_policy(1))).abs().min(found.utility.abs().max(10.0 * found.std_error));
        // Enough is a thousand steps for each pair, and more for the estimators that learn from each round alone.
        let pairs = counts.tried.iter().filter(|n| **n > 0.0).count() as f64;
        let enough = (1000.0 * pairs).clamp(1e5, 2e7) * if problem.settings.estimator == Estimator::Fitted { 1.0 } else { 3.0 };
        let still = (found.utility - value(earlier)).abs() <= 2e-3 * scale && !counts.has_frontier();
        match found.suboptimality_bound {
            Some(bound) if bound <= 0.01 * scale && steps >= 1000.0 => Some(Stop::Converged),
            _ if counts.known_states() < counts.starts.len() && steps < (8.0 * self.discovery as f64).min(1e8) => None,
            _ => (steps >= enough && still || steps >= (8.0 * enough).min(1e8)).then_some(Stop::Stalled),
        }
    }
}

/// Why the policy of `chain` does not meet the limits, if it does not.
pub(super) fn breach(problem: &Problem, evidence: Evidence, chain: &Chain) -> Option<String> {
    let is_over = |total: f64, limit: f64| total > limit + 1e-6 * limit.abs().max(1e-2);
    let limit = problem.goal.limits.iter().find(|limit| is_over(chain.occupancy[limit.place], limit.value))?;
    let least = 0.0 - thriftiest(evidence.process, limit, &evidence.counts.tried_policy(1)).value;
    Some(if is_over(least, limit.value) {
        limit.unmet(least, &format!(", as estimated from {} episodes", evidence.counts.episodes())).to_string()
    } else {
        let total = chain.occupancy[limit.place];
        format!(
            "the policy has `{}` at {total:.6}, over its limit of {}; the limits may conflict, or need more steps",
            limit.name, limit.value
        )
    })
}
