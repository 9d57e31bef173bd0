//! The policy's steps: a gradient on each minibatch, and what the optimiser makes of it.

use crate::agent::Task;
use crate::critic::Regression;
use crate::occupancy::Occupancy;
use crate::optimizer::Optimizer;
use crate::optimizer::adam::Adam;
use crate::optimizer::soap::{Pace, Soap};
use crate::policy::gradient::{Shaping, Shard};
use crate::policy::steps::{hold_deviations, trust_region_step};
use crate::problem::Problem;
use crate::replay::batch::Source;
use crate::replay::joined;
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_numerics::layers::{Gradient, Mlp};
use fitgrad_numerics::vector::add_scaled;
use rand::{Rng, RngExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The temperature stays within these, so that it can come back quickly from a target that it cannot reach.
const TEMPERATURES: (f64, f64) = (1e-7, 10.0);

/// The policy's side: its optimiser, its temperature and its running average.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ascent {
    optimizer: Soap,
    /// The optimiser of a clipped Gaussian's deviations.
    of_deviations: Adam,
    pub temperature: f64,
    pub average: Mlp,
    steps: u64,
    #[serde(skip)]
    shards: Vec<Shard>,
}

impl Ascent {
    pub(crate) fn new(problem: &Problem, policy: &Network) -> Self {
        let learning = &problem.settings.learning;
        let average = policy.mlp();
        Self {
            optimizer: Soap::new(&average, if problem.optimizer() == Optimizer::Soap { learning.widest_rotation } else { 0 }),
            of_deviations: Adam::default(),
            temperature: learning.temperature,
            average,
            steps: 0,
            shards: Vec::new(),
        }
    }

    /// Finds the gradient on a minibatch, and moves the temperature towards the divergence's target.
    pub(crate) fn find_gradient(
        &mut self,
        source: &Source,
        regression: &dyn Regression,
        occupancy: &Occupancy,
        task: Task,
        random: &mut Random,
    ) {
        let (learning, anchor) = (&source.problem.settings.learning, task.anchor);
        let is_first_order = matches!(source.problem.optimizer(), Optimizer::Soap | Optimizer::Adam);
        let naturalness = if is_first_order { learning.naturalness } else { 0.0 };
        let shaping = Shaping { temperature: self.temperature, anchor, naturalness, restraint: learning.restraint };
        let batch = learning.batch_for(source.policy);
        let (seed, sizes) = (random.next_u64(), learning.shard_sizes(source.policy));
        self.shards.resize_with(sizes.len(), Shard::default);
        self.shards.par_iter_mut().zip(sizes).enumerate().for_each(|(number, (shard, rows))| {
            let mut random = stream(seed, Purpose::Update, number as u64);
            shard.places = (0..rows).map(|_| occupancy.draw(source, &mut random)).collect();
            shard.evaluate(source, regression, &mut random);
            shard.pull_back(source, shaping);
        });
        let excess = self.shards.iter().map(|shard| shard.excess).sum::<f64>() / batch as f64;
        let is_discrete = source.policy.spaces.actions.options() > 0;
        let rate = if is_discrete || anchor.is_some() { learning.discrete_temperature_rate } else { learning.temperature_rate };
        if excess.is_finite() {
            self.temperature = (self.temperature * (rate * excess.clamp(-1.0, 1.0)).exp()).clamp(TEMPERATURES.0, TEMPERATURES.1);
        }
        if let Some(replay) = task.shown {
            // The pull is sized by the gradient that it joins, and is gone by the end unless imitation is the whole goal.
            let is_alone = task.problem.goal.terms.len() == 1 && task.problem.goal.limits.is_empty();
            let strength = learning.demonstration_pull * if is_alone { 1.0 } else { (1.0 - 2.0 * task.progress).max(0.0) };
            let size = strength * self.shards.iter().map(|shard| shard.size).sum::<f64>();
            let mut shard = Shard::default();
            shard.places = (0..learning.shard).map(|_| replay.place(random.random_range(0..replay.step_count()))).collect();
            shard.follow(&Source { replay, ..*source }, size, random);
            self.shards.push(shard);
        }
    }

    /// One step of SOAP or Adam.
    pub(crate) fn step(&mut self, task: Task, policy: &mut Network, layers: &mut Mlp) {
        let learning = &task.problem.settings.learning;
        self.steps += 1;
        let rate = learning.fading(task.progress)
            * learning.policy_rate
            * if policy.hidden.is_empty() { learning.linear_gain } else { 1.0 };
        let pace = Pace { rate, following: (1.0 + learning.averaging * self.steps as f64).recip(), ridge: 0.0 };
        let parts: Vec<&Gradient> = self.shards.iter().map(|shard| &shard.gradient).collect();
        self.optimizer.step(layers, &mut self.average, &parts, pace, learning);
        if policy.gaussian == Gaussian::Clipped && policy.deviation_count() > 0 {
            let mut gradient = vec![0.0; policy.deviation_count()];
            self.shards.iter().for_each(|shard| add_scaled(&mut gradient, 1.0, &shard.by_deviation));
            let direction = self.of_deviations.direction(&gradient, learning.decays());
            for (log_deviation, x) in policy.log_deviations_mut().iter_mut().zip(direction).filter(|(_, x)| x.is_finite()) {
                *log_deviation += (rate * x) as f32;
            }
            hold_deviations(policy, learning);
        }
    }

    /// Adds the gradient to `pending`, and a few times in a round of `steps` steps moves along that by a set KL divergence.
    pub(crate) fn step_in_trust_region(
        &mut self,
        task: Task,
        policy: &mut Network,
        layers: &mut Mlp,
        pending: &mut [f64],
        (step, steps): (u64, u64),
    ) {
        let learning = &task.problem.settings.learning;
        self.shards.iter().for_each(|shard| shard.add_to(layers, pending));
        if (step + 1) * learning.trust_region_steps / steps > step * learning.trust_region_steps / steps {
            let episodes = joined(task.replay.spread(learning.fisher_steps));
            trust_region_step(
                policy,
                task.problem,
                &mut self.of_deviations,
                &episodes,
                pending,
                learning.fading(task.progress) * learning.trust_region,
            );
            layers.load(policy.layer_parameters());
            self.average.load(policy.layer_parameters());
            pending.fill(0.0);
        }
    }
}
