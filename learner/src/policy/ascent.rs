//! The policy's steps: a gradient on each minibatch, and what the optimiser makes of it.

use super::gradient::{Anchor, Regulariser, Shard};
use super::steps::{FISHER_STEPS, hold_deviations, trust_region_step};
use super::trainable::Trainable;
use crate::critic::Critic;
use crate::losses::entropy::{EntropyTarget, next_temperature};
use crate::losses::policy::Shaping;
use crate::occupancy::Occupancy;
use crate::optimizer::Optimizer;
use crate::optimizer::adam::Adam;
use crate::optimizer::soap::{Pace, Soap, WIDEST_ROTATION};
use crate::replay::batch::{Dataset, SHARD, shard_sizes};
use crate::replay::{Replay, StepIndex, joined};
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_numerics::layers::{Gradient, Mlp};
use fitgrad_numerics::vector::add_scaled;
use rand::{Rng, RngExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The first temperature, in the critics' unit of value.
pub(crate) const FIRST_TEMPERATURE: f64 = 0.0005;
/// The most that the temperature's logarithm moves in one step.
const TEMPERATURE_RATE: f64 = 0.01;
/// [`Shaping::naturalness`] under Adam and SOAP.
const NATURALNESS: f64 = 0.5;
/// The steps that `natural` and `gradient` take in an update.
const TRUST_REGION_STEPS: u64 = 3;

/// The share of the way that a running average moves at this step, so that it spans about the last 2% of the steps.
pub(crate) fn averaging_rate(step: u64) -> f64 {
    (1.0 + 0.02 * step as f64).recip()
}

/// How the policy moves in one update.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    pub optimizer: Optimizer,
    /// The states in a minibatch.
    pub batch: usize,
    /// The steps that the update takes.
    pub steps: u64,
    /// The learning rate of Adam or SOAP.
    pub rate: f64,
    pub decay: f64,
    /// The KL divergence of a step of the other optimisers.
    pub trust_region: f64,
    pub entropy: EntropyTarget,
    pub anchor: Option<&'a Anchor>,
    /// Demonstrations, and the size of the pull towards their actions as a share of the size of the policy's own gradient.
    pub demonstrations: Option<(&'a Replay, f64)>,
}

/// The policy's optimiser, its temperature and its running average.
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
    /// The sum of the gradients since the last step within a trust region, and how many the update has found.
    #[serde(skip)]
    pending: (Vec<f64>, u64),
}

impl Ascent {
    pub(crate) fn new(policy: &Network, optimizer: Optimizer, temperature: f64) -> Self {
        let average = policy.mlp();
        Self {
            optimizer: Soap::new(&average, if optimizer == Optimizer::Soap { WIDEST_ROTATION } else { 0 }),
            of_deviations: Adam::default(),
            temperature,
            average,
            steps: 0,
            shards: Vec::new(),
            pending: Default::default(),
        }
    }

    /// What the next step ascends beside Q.
    pub(crate) fn regulariser<'a>(&self, settings: &Settings<'a>) -> Regulariser<'a> {
        let naturalness = if matches!(settings.optimizer, Optimizer::Soap | Optimizer::Adam) { NATURALNESS } else { 0.0 };
        let shaping = Shaping { temperature: self.temperature, naturalness };
        Regulariser { shaping, anchor: settings.anchor, entropy: settings.entropy }
    }

    /// Moves `policy` up the `critic`'s values, on a minibatch of states that `occupancy` draws.
    pub(crate) fn ascend(
        &mut self,
        policy: &mut Trainable,
        critic: &Critic,
        occupancy: &Occupancy,
        data: &Dataset,
        settings: &Settings,
        random: &mut Random,
    ) {
        let regulariser = self.regulariser(settings);
        let seed = random.next_u64();
        let sizes = shard_sizes(settings.batch);
        self.shards.resize_with(sizes.len(), Shard::default);
        self.shards.par_iter_mut().zip(sizes).enumerate().for_each(|(number, (shard, rows))| {
            let mut random = stream(seed, Purpose::Update, number as u64);
            let steps: Vec<StepIndex> = (0..rows).map(|_| occupancy.draw(data, &mut random)).collect();
            data.write_states(&steps, policy, &mut shard.pairs);
            shard.evaluate(policy, critic, &mut random);
            shard.differentiate(policy, regulariser, |_| 1.0);
        });
        let excess = self.shards.iter().map(|shard| shard.excess).sum::<f64>() / settings.batch as f64;
        self.temperature = next_temperature(self.temperature, excess, TEMPERATURE_RATE);
        if let Some((replay, pull)) = settings.demonstrations {
            let steps: Vec<StepIndex> = (0..SHARD).map(|_| replay.index(random.random_range(0..replay.step_count()))).collect();
            let mut shard = Shard::default();
            Dataset { replay, ..*data }.write_pairs(&steps, policy, &mut shard.pairs);
            shard.imitate(policy, pull * self.shards.iter().map(|shard| shard.size).sum::<f64>(), random);
            self.shards.push(shard);
        }
        match settings.optimizer {
            Optimizer::Soap | Optimizer::Adam => self.step(policy, settings),
            _ => self.step_in_trust_region(policy, data.replay, settings),
        }
    }

    /// One step of SOAP or Adam.
    fn step(&mut self, policy: &mut Trainable, settings: &Settings) {
        self.steps += 1;
        let pace = Pace { rate: settings.rate, following: averaging_rate(self.steps), ridge: 0.0, decay: settings.decay };
        let parts: Vec<&Gradient> = self.shards.iter().map(|shard| &shard.gradient).collect();
        self.optimizer.step(&mut policy.layers, &mut self.average, &parts, pace);
        let network = &mut policy.network;
        if network.gaussian == Gaussian::Clipped && network.deviation_count() > 0 {
            let mut gradient = vec![0.0; network.deviation_count()];
            for shard in &self.shards {
                add_scaled(&mut gradient, 1.0, &shard.by_deviation);
            }
            let direction = self.of_deviations.direction(&gradient);
            for (log_deviation, x) in network.log_deviations_mut().iter_mut().zip(direction).filter(|(_, x)| x.is_finite()) {
                *log_deviation += (settings.rate * x) as f32;
            }
            hold_deviations(network);
        }
    }

    /// Adds up the gradients, and a few times in an update moves along their sum by a set KL divergence.
    fn step_in_trust_region(&mut self, policy: &mut Trainable, replay: &Replay, settings: &Settings) {
        let (sum, count) = &mut self.pending;
        sum.resize(policy.network.parameters.len(), 0.0);
        for shard in &self.shards {
            shard.add_to(policy, sum);
        }
        let taken = |count: u64| count * TRUST_REGION_STEPS / settings.steps;
        if taken(*count + 1) > taken(*count) {
            let (network, episodes) = (&mut policy.network, joined(replay.spread(FISHER_STEPS)));
            trust_region_step(network, settings.optimizer, &mut self.of_deviations, &episodes, sum, settings.trust_region);
            policy.layers.load(network.layer_parameters());
            self.average.load(network.layer_parameters());
            sum.clear();
        }
        *count = (*count + 1) % settings.steps;
    }
}
