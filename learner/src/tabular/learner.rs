//! Training a tabular policy: what all three estimators share.

use super::bound::Bound;
use super::explore::Explorer;
use super::first_order::FirstOrder;
use super::margins::standings;
use super::optimism::Optimism;
use super::settling::Settling;
use crate::assessment::margin::Test;
use crate::findings::Findings;
use crate::markov::chain::Chain;
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::on_policy::variance_reduced::Recursion;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Request};
use crate::sections::{self, Archive};
use crate::uncertainty::Gauges;
use crate::utility::{Tangent, Utility};
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_numerics::vector::{scaled, shifted};

/// A round's steps are held in memory, so rounds stop growing here.
const LARGEST_ROUND: u64 = 1 << 21;

#[derive(Clone)]
pub(crate) struct TableLearner {
    pub counts: Counts,
    /// The policy to write.
    pub policy: Tabular,
    /// The policy of the next round.
    pub(super) behaviour: Tabular,
    /// The smoothing that the last update ended with.
    pub(super) slack: f64,
    /// How far inside each limit the policy stays.
    pub(super) margins: Vec<f64>,
    pub(super) first_order: FirstOrder,
    pub(super) recursion: Recursion,
    /// The values of the last plan.
    pub(super) guess: Vec<f64>,
    explorer: Explorer,
    bound: Bound,
    pub(super) optimism: Optimism,
    pub(super) settling: Settling,
    /// The steps when a new state was last found.
    discovery: u64,
}

/// An improved policy, on the fitted model.
pub(super) struct Improved<'a> {
    pub chain: Chain<'a>,
    /// The utility's tangent there, with the limits' multipliers.
    pub tangent: Tangent,
    /// The policy at which an on-policy estimator sampled its gradient, and the gauges of that sample.
    pub sampled: Option<(Tabular, Gauges)>,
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
            discovery: 0,
            policy,
            slack: f64::INFINITY,
            margins: vec![0.0; problem.goal.limits.len()],
            first_order: FirstOrder::default(),
            recursion: Recursion::default(),
            guess: Vec::new(),
            explorer: Explorer::default(),
            bound: Bound::default(),
            optimism: Optimism::default(),
            settling: Settling::default(),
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
        archive.section(sections::GUESS, &mut self.guess)?;
        archive.section(sections::EXPLORER, &mut self.explorer)?;
        archive.section(sections::BOUND, &mut self.bound)?;
        archive.section(sections::OPTIMISM, &mut self.optimism)?;
        archive.section(sections::SETTLING, &mut self.settling)?;
        archive.section(sections::DISCOVERY, &mut self.discovery).map(drop)
    }

    /// The next round. Steps that the discount leaves nothing of would only take the place of fresh starts, so just a probe has those.
    pub(crate) fn request(&self, problem: &Problem, clock: Clock) -> Request {
        let (policy, cost) = (Policy::Tabular(self.behaviour.clone()), self.counts.solve_cost(problem.objective));
        if problem.settings.estimator != Estimator::Fitted {
            let size = self.recursion.relative_size(problem);
            let steps = (clock.steps / if problem.settings.estimator == Estimator::Variational { 50 } else { 150 })
                .max(500)
                .max(cost / 50)
                .min(LARGEST_ROUND / 4);
            return Request {
                policy,
                steps: steps * size,
                episodes: 8 * size,
                cut: Some(problem.cut()),
                reserve: 0.0,
                hold: 1,
                allows_probe: true,
            };
        }
        // While there are pairs to find, each round can only push the frontier a little, so rounds stay many and short.
        let known = self.counts.known_states() as u64;
        let finding = known < self.counts.starts.len() as u64 && clock.steps < 4 * self.discovery;
        let pushing = (finding || self.counts.has_frontier()) && problem.goal.is_cumulative() && cost < 100_000;
        let steps = (clock.steps / if pushing { 60 } else { 6 }).max(60).max(cost / 150).min(LARGEST_ROUND);

        Request {
            policy,
            steps,
            episodes: 1,
            cut: Some((steps / 4).max(60 + 2 * known).min(problem.cut().into()) as u32),
            reserve: 0.0,
            hold: 1,
            allows_probe: true,
        }
    }

    /// Counts `episodes`, and leaves the policy as it is.
    pub(crate) fn absorb(&mut self, episodes: &Episodes) {
        self.counts.add(episodes);
    }

    /// Runs `work` on the fitted model. It may change the learner, so the counts step out meanwhile.
    fn on_model<T>(&mut self, problem: &Problem, work: impl FnOnce(&mut Self, Evidence) -> T) -> T {
        let counts = std::mem::replace(&mut self.counts, Counts::new(Default::default(), 0));
        let process = counts.fit(&problem.spec, problem.objective, &problem.goal);
        let result = work(self, Evidence { counts: &counts, process: &process });
        self.counts = counts;
        result
    }

    /// Learns from a round, for a policy that will face `test`.
    pub(crate) fn learn(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes, test: &Test, is_last: bool) -> Findings {
        let known = self.counts.known_states();
        self.absorb(episodes);
        if self.counts.known_states() > known {
            self.discovery = clock.steps;
        }
        self.on_model(problem, |this, evidence| {
            let is_fitted = problem.settings.estimator == Estimator::Fitted;
            this.optimism.observe(problem, evidence.process, &this.policy, evidence.counts.steps());
            let improved = if is_fitted {
                this.improve_fitted(problem, evidence, test, is_last)
            } else {
                this.improve_on_policy(problem, clock, evidence, test, episodes)
            };
            let mut findings = this.diagnose(problem, clock, evidence, &improved, test);
            let Improved { chain, tangent, .. } = improved;
            findings.settled =
                this.settling.verdict(problem, evidence, &chain, &findings.diagnostics, this.discovery).filter(|_| test.is_ripe);
            this.optimism.remember(problem, &chain, evidence.counts.steps());
            this.behaviour = match is_fitted {
                true => this.explorer.behaviour(clock.updates, evidence, &chain, &tangent.shadow_reward, (problem, &this.bound)),
                false => chain.policy.clone(),
            };
            // A step that overflowed is dropped, so that nothing but numbers reaches the actors or the user.
            if is_finite(&chain.policy) {
                this.policy = chain.policy;
            }
            if !is_finite(&this.behaviour) {
                this.behaviour = evidence.counts.open_policy(1);
            }
            findings
        })
    }

    /// A policy that is made for `test`, after the last one has failed its own. `findings` becomes its.
    pub(crate) fn retreat(&mut self, problem: &Problem, clock: Clock, test: &Test, findings: &mut Findings) -> Option<Policy> {
        self.on_model(problem, |this, evidence| {
            let before = Chain::new(evidence.process, this.policy.clone()).occupancy;
            let improved = this.improve_fitted(problem, evidence, test, true);
            let is_lower = |place: usize| improved.chain.occupancy[place] < before[place] - 1e-4 * before[place].abs() - 1e-12;
            if !is_finite(&improved.chain.policy) || !problem.goal.limits.iter().any(|limit| is_lower(limit.place)) {
                return None;
            }
            *findings = this.diagnose(problem, clock, evidence, &improved, test);
            this.policy = improved.chain.policy;
            Some(Policy::Tabular(this.policy.clone()))
        })
    }

    /// The bound on the suboptimality of `policy`, from all the counts.
    pub(crate) fn final_bound(&mut self, problem: &Problem, policy: Tabular) -> Option<f64> {
        self.on_model(problem, |this, evidence| {
            let chain = Chain::new(evidence.process, policy);
            this.bound.find(problem, evidence.counts, &chain, (None, this.slack), true)
        })
    }

    fn diagnose(&mut self, problem: &Problem, clock: Clock, evidence: Evidence, improved: &Improved, test: &Test) -> Findings {
        let (goal, slack, chain) = (&problem.goal, self.slack, &improved.chain);
        let draws = (20_000 / evidence.counts.solve_cost(problem.objective)).clamp(1, 8) as usize;
        let mut random = stream(problem.settings.seed, Purpose::Resample, clock.updates);
        let tangent = goal.tangent(&chain.occupancy, slack);
        // The limits' part of the shadow reward is taken as fixed: the search moves it, and the data do not.
        let charges = shifted(&improved.tangent.shadow_reward, -1.0, &tangent.shadow_reward);
        let shadow_reward = |occupancy: &[f64]| shifted(&goal.tangent(occupancy, slack).shadow_reward, 1.0, &charges);
        // The variational gradient takes its advantages from the counts, so it has their error too.
        let of_critic = improved.sampled.as_ref().filter(|_| problem.settings.estimator == Estimator::Variational);
        let critic = of_critic.map(|(policy, _)| Chain::new(evidence.process, policy.clone()));
        let (of_model, advantage_variance) = evidence.gauges(critic.as_ref().unwrap_or(chain), shadow_reward, draws, &mut random);
        let mut gauges = improved.sampled.as_ref().map_or(of_model, |sampled| sampled.1);
        gauges.variance += critic.map_or(0.0, |_| of_model.variance);
        let (error, unseen) = evidence.error(chain, &tangent.shadow_reward, &test.ranges);
        let optimism = self.optimism.of_utility(error);

        let standings = standings(problem, evidence, chain, test, &self.optimism);
        let mut limits = goal.limits.iter().zip(&standings);
        let breach = limits.find(|(limit, standing)| standing.total > limit.value + 1e-6 * limit.value.abs().max(1e-2));
        // The multiplier of a limit on episodes is that of a stand-in, which proves nothing.
        let priced =
            Some(&improved.tangent).filter(|_| !goal.limits.is_empty() && goal.limits.iter().all(|limit| !limit.per_episode));
        let bound = self.bound.find(problem, evidence.counts, chain, (priced, slack), false);
        let diagnostics = Diagnostics {
            utility: goal.value(&chain.occupancy) - optimism,
            std_error: error.hypot(unseen).hypot(0.7 * optimism),
            advantage_variance: Some(advantage_variance),
            policy_entropy: Some(entropy(chain)),
            // A policy outside the limits can beat the optimum, so its distance from that says nothing.
            suboptimality_bound: bound.filter(|_| breach.is_none()),
            ..gauges.into()
        };
        Findings {
            diagnostics,
            settled: None,
            breach: breach.map(|(limit, standing)| limit.broken(standing.total)),
            occupancy: chain.occupancy.clone(),
            noises: standings.iter().map(|standing| standing.noise).collect(),
            trial_return: None,
        }
    }
}

/// The mean entropy of a policy's first layer, over the states that it visits.
fn entropy(chain: &Chain) -> f64 {
    let pairs = chain.policy.at(0).iter().zip(&chain.occupancy).filter(|(probability, _)| **probability > 0.0);
    pairs.map(|(probability, mass)| -mass * probability.ln()).sum::<f64>() / chain.mass()
}

fn is_finite(policy: &Tabular) -> bool {
    policy.probabilities.iter().all(|p| p.is_finite())
}
