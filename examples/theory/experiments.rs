//! The experiments behind docs/theory.md. The tests run small versions of them.

use fitgrad::recipe;
use fitgrad_actor::environments::no_host;
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::work::{Order, Recipe};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::markov::chain::{Chain, Process};
use fitgrad_learner::markov::counts::Counts;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::offline::estimate::{Asked, Estimate, Study, importance, literal::Ridge};
use fitgrad_learner::on_policy::{NoCritic, Sampler, variational::Minimax};
use fitgrad_learner::problem::{Estimator, Problem, Settings};
use fitgrad_learner::tabular::exact;
use fitgrad_learner::tabular::first_order::{direct_gradient, projected};
use fitgrad_learner::training::Training;
use fitgrad_learner::utility::{Divergence, Goal, Linear, Tangent, Utility};
use fitgrad_numerics::vector::{dot, largest, mean_and_error, scaled, shifted};
use rayon::prelude::*;

/// An environment and a goal in it.
#[derive(Clone)]
pub struct World {
    pub recipe: Recipe,
    pub problem: Problem,
}

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

pub fn mean_over(seeds: u64, measure: impl Fn(u64) -> f64 + Send + Sync) -> f64 {
    mean_and_error(&(0..seeds).into_par_iter().map(measure).collect::<Vec<_>>()).0
}

/// The least-squares slope of log y on log x.
pub fn slope(points: &[(f64, f64)]) -> f64 {
    let (x, y): (Vec<f64>, Vec<f64>) = points.iter().map(|point| (point.0.ln(), point.1.ln())).unzip();
    let x = shifted(&x, -mean_and_error(&x).0, &vec![1.0; x.len()]);
    dot(&x, &y) / dot(&x, &x)
}

/// F = the reward - ‖λ‖²/2T, which is strongly concave.
pub struct Penalised(pub f64, pub usize);

impl Utility for Penalised {
    fn value(&self, occupancy: &[f64]) -> f64 {
        occupancy[self.1] - 0.5 * dot(&occupancy[..self.1], occupancy) / self.0
    }

    fn tangent(&self, occupancy: &[f64], _slack: f64) -> Tangent {
        let mut shadow_reward = scaled(-1.0 / self.0, &occupancy[..self.1]);
        shadow_reward.extend((self.1..occupancy.len()).map(|place| f64::from(place == self.1)));
        Tangent::touching(occupancy, self.value(occupancy), shadow_reward)
    }
}

impl World {
    /// The reward, or the entropy, in a built-in or one of the reference models.
    pub fn new(env: &str, discount: f64, entropy: bool) -> Self {
        let file = format!("{}/tests/reference/models/{env}.csv", env!("CARGO_MANIFEST_DIR"));
        let recipe = recipe(env).or_else(|_| recipe(&file)).unwrap();
        let (spec, objective) =
            (Rollouts::new(&recipe, 0, no_host).unwrap().spec().clone(), Objective::new(discount, None).unwrap());
        let cells = Cells::new(&spec, objective);
        let reward = Linear { place: cells.layout.signal(0), weight: 1.0 };
        let goal = if entropy { Goal::of(Divergence::entropy(&cells.layout)) } else { Goal::of(reward) };
        Self { recipe, problem: Problem { spec, objective, cells, goal, settings: Settings::default() } }
    }

    pub fn truth(&self) -> Process {
        let Recipe::Model(model) = &self.recipe else { panic!("the model is not known") };
        Process::new(model.clone(), self.problem.objective)
    }

    pub fn uniform(&self) -> Tabular {
        Tabular::uniform(self.problem.cells.layout.table.clone(), 1)
    }

    pub fn reference_policy(&self, name: &str) -> Tabular {
        let path = format!("{}/tests/reference/policies/{name}.csv", env!("CARGO_MANIFEST_DIR"));
        fitgrad_files::policy_table::read(path.as_ref(), &[])
            .and_then(|(policy, ..)| policy.adapt(&self.uniform().table))
            .unwrap()
    }

    /// A policy with standard normal logits.
    pub fn random_policy(&self, seed: u64) -> Tabular {
        let (uniform, mut random) = (self.uniform(), stream(seed, Purpose::Parameters, 0));
        Tabular::from_weights(uniform.table, uniform.probabilities.iter().map(|_| normal(&mut random).exp()).collect())
    }

    pub fn rollouts(&self, seed: u64, policy: Policy) -> Rollouts {
        let mut rollouts = Rollouts::new(&self.recipe, seed, no_host).unwrap();
        rollouts.follow(policy, false);
        rollouts
    }

    pub fn log(&self, behaviour: &Tabular, count: u32, seed: u64) -> Episodes {
        let order = Order::new(0, count, self.problem.objective.cut(self.problem.spec.time_limit));
        self.rollouts(seed, Policy::Tabular(behaviour.clone())).run(order).unwrap()
    }

    /// The utility and its gradient on `process`.
    pub fn evaluate(&self, process: &Process, policy: &Tabular) -> (f64, Vec<f64>) {
        let (chain, goal) = (Chain::new(process, policy.clone()), &self.problem.goal);
        (goal.value(&chain.occupancy), chain.policy_gradient(&goal.tangent(&chain.occupancy, 0.0).shadow_reward))
    }

    pub fn fitted(&self, policy: &Tabular, log: &Episodes) -> Vec<f64> {
        let policy = Policy::Tabular(policy.clone());
        let study = Study::new(&self.problem, &policy, log).unwrap();
        study.gradient(&study.fit(&study.design.weigh(|_| 1.0), None).sensitivity)
    }

    pub fn estimate(&self, policy: &Tabular, log: &Episodes) -> Estimate {
        Study::new(&self.problem, &Policy::Tabular(policy.clone()), log)
            .and_then(|mut study| study.estimate(Asked::default()))
            .unwrap()
    }

    pub fn importance(&self, policy: &Tabular, behaviour: &Tabular, log: &Episodes) -> Vec<f64> {
        let steps = log.table();
        let logged: Vec<f64> = steps.outcomes.iter().map(|&i| behaviour.probabilities[steps.pair[i as usize] as usize]).collect();
        importance::estimate(&self.problem, &Policy::Tabular(policy.clone()), log, &logged, Asked::default())
            .unwrap()
            .gradient
            .estimate
    }

    /// How far the literal iteration's gradient, and that of the two solves, are from the plug-in model's.
    pub fn plug_in_distances(&self, policy: &Tabular, episodes: u32) -> [f64; 2] {
        let (log, problem) = (self.log(&self.uniform(), episodes, 0), &self.problem);
        let mut counts = Counts::new(policy.table.clone(), problem.spec.signals.len());
        counts.add(&log);
        let plug_in = self.evaluate(&counts.fit(&problem.spec, problem.objective, &problem.goal), policy).1;
        let (wrapped, reward) =
            (Policy::Tabular(policy.clone()), problem.goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward);
        let times = vec![1.0; spans(&log.lengths).count()];
        let literal =
            Study::new(problem, &wrapped, &log).and_then(|study| study.iterate(&mut Ridge::new(0.0), &reward, &times, 1e-14));
        [&literal.unwrap()[1..], &self.fitted(policy, &log)].map(|found| largest(&shifted(found, -1.0, &plug_in)))
    }

    /// FPG's mean squared error on logs of `behaviour`.
    pub fn fitted_error(&self, policy: &Tabular, behaviour: &Tabular, episodes: u32, logs: u64) -> f64 {
        let truth = self.evaluate(&self.truth(), policy).1;
        mean_over(logs, |seed| squared_distance(&self.fitted(policy, &self.log(behaviour, episodes, seed)), &truth))
    }

    /// Importance sampling's mean squared error on the same logs.
    pub fn importance_error(&self, policy: &Tabular, behaviour: &Tabular, episodes: u32, logs: u64) -> f64 {
        let truth = self.evaluate(&self.truth(), policy).1;
        mean_over(logs, |seed| {
            squared_distance(&self.importance(policy, behaviour, &self.log(behaviour, episodes, seed)), &truth)
        })
    }

    /// The trace of Λ, from the true model alone: the delta method on each multinomial that a log of `behaviour` samples.
    pub fn cramer_rao(&self, policy: &Tabular, behaviour: &Tabular) -> f64 {
        const STEP: f64 = 1e-6;
        let (truth, objective) = (self.truth(), self.problem.objective);
        let window = Objective { discount: 1.0, horizon: Some(objective.cut(self.problem.spec.time_limit)) };
        let visits = Chain::new(&Process::new(truth.model.clone(), window), behaviour.clone()).occupancy;
        let (model, gradient) = (&truth.model, self.evaluate(&truth, policy).1);
        let influence = |pair: Option<usize>, outcome: usize| {
            let mut moved = (**model).clone();
            let row = pair.map_or(&mut moved.start[..], |pair| &mut moved.probability[model.entries(pair)]);
            let chance = row[outcome];
            row.iter_mut().enumerate().for_each(|(i, p)| *p += STEP * (f64::from(i == outcome) - *p));
            chance * squared_distance(&self.evaluate(&Process::new(moved.into(), objective), policy).1, &gradient) / (STEP * STEP)
        };
        let of_pair = |pair: usize| (0..model.entries(pair).len()).map(|i| influence(Some(pair), i)).sum::<f64>() / visits[pair];
        (0..model.start.len()).map(|state| influence(None, state)).chain((0..model.table.pairs.len()).map(of_pair)).sum()
    }

    /// The minimax iteration's gradient, with no critic.
    pub fn variational(&self, policy: &Tabular, log: &Episodes, delta: f64, passes: usize) -> Vec<f64> {
        let sampler = Sampler { problem: &self.problem, policy: &Policy::Tabular(policy.clone()) };
        Minimax { delta, bound: 1e6, parts: 4, passes }.solve(&sampler, &NoCritic, log, (&self.problem.goal, 0.0)).gradient
    }

    pub fn variational_error(&self, policy: &Tabular, episodes: u32, logs: u64) -> f64 {
        let truth = self.evaluate(&self.truth(), policy).1;
        mean_over(logs, |seed| squared_distance(&self.variational(policy, &self.log(policy, episodes, seed), 1e-3, 1), &truth))
    }

    /// The worst gap over random starts, after each step of exact projected ascent with a constant `length`.
    pub fn ascent_gaps(&self, starts: u64, steps: usize, length: f64) -> Vec<f64> {
        let (truth, goal, uniform) = (self.truth(), &self.problem.goal, self.uniform());
        let optimum = exact::solve(&truth, goal, 1e10).unwrap().optimum;
        let climb = |seed| {
            let mut chain = Chain::new(&truth, self.random_policy(seed));
            let step = |_| {
                let advantages = chain.values(&truth.rewards(&goal.tangent(&chain.occupancy, 0.0).shadow_reward), &[]).advantages;
                chain = Chain::new(&truth, projected(&chain.policy, &uniform, &direct_gradient(&chain, &advantages), length));
                optimum - goal.value(&chain.occupancy)
            };
            (0..steps).map(step).collect::<Vec<f64>>()
        };
        (0..starts)
            .into_par_iter()
            .map(climb)
            .reduce(|| vec![0.0; steps], |a, b| a.iter().zip(b).map(|(a, b)| a.max(b)).collect())
    }

    /// The mean true gap of the policy that training writes after this many episodes.
    pub fn trained_gap(&self, estimator: Estimator, episodes: u64, seeds: u64) -> f64 {
        let truth = self.truth();
        let optimum = exact::solve(&truth, &self.problem.goal, 1e10).unwrap().optimum;
        mean_over(seeds, |seed| {
            let mut problem = self.problem.clone();
            (problem.settings.estimator, problem.settings.seed, problem.settings.budget.episodes) =
                (estimator, seed, Some(episodes));
            let (mut training, mut rollouts) =
                (Training::new(&problem).unwrap(), self.rollouts(seed, Policy::Tabular(self.uniform())));
            while training.stop(&problem).is_none() {
                let round = training.round(&problem);
                rollouts.follow(round.policy, false);
                training.learn(&problem, &rollouts.run(round.order).unwrap()).unwrap();
            }
            let Policy::Tabular(policy) = training.policy(&problem) else { unreachable!("tables give tabular policies") };
            optimum - self.evaluate(&truth, &policy).0
        })
    }

    /// The share of the 95% intervals that hold the truth: for the utility, and for the gradient's components.
    pub fn coverage(&self, policy: &Tabular, behaviour: &Tabular, episodes: u32, logs: u64) -> (f64, f64) {
        let (value, gradient) = self.evaluate(&self.truth(), policy);
        let all: Vec<Estimate> =
            (0..logs).into_par_iter().map(|seed| self.estimate(policy, &self.log(behaviour, episodes, seed))).collect();
        let holds = |found: &Estimate, i: usize| (found.gradient.lower[i]..=found.gradient.upper[i]).contains(&gradient[i]);
        let of_gradient = all.iter().map(|found| (0..gradient.len()).filter(|&i| holds(found, i)).count()).sum::<usize>();
        let of_utility = all.iter().filter(|found| (found.utility.lower..=found.utility.upper).contains(&value)).count();
        (of_utility as f64 / logs as f64, of_gradient as f64 / (logs as usize * gradient.len()) as f64)
    }
}
