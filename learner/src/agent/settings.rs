//! From a problem and the state of its run to what each part of the agent is told for one update.

use crate::critic::{self, Architecture, Critic};
use crate::dual::needs::Needs;
use crate::learning::{Learning, default_width};
use crate::losses::entropy::EntropyTarget;
use crate::objective::Objective;
use crate::occupancy;
use crate::optimizer::{LINEAR_GAIN, fading};
use crate::policy::ascent;
use crate::policy::gradient::Anchor;
use crate::problem::{Class, Problem};
use crate::replay::batch::{Dataset, SHARD, critic_inputs};
use crate::replay::{RECENCY, Replay, critic_discount};
use crate::uncertainty::Blend;
use fitgrad_common::Result;
use fitgrad_common::policy::Network;
use fitgrad_common::spaces::Spaces;

/// The steps that the two solves use, unless the update's minibatches hold fewer than eight times as many.
const SOLVE_STEPS: usize = 2048;
/// The random reweightings behind the gradient's variance.
const ERROR_DRAWS: usize = 2;
/// The critic's minibatches for each step of the policy.
const POLICY_DELAY: u64 = 2;
/// The entropy that a run aims for at first: that of an action with one real component, and the share for a choice.
const FIRST_ENTROPY: EntropyTarget = EntropyTarget { per_component: 0.5, share: 0.7 };
/// The share for a choice while every episode misses the reward.
const BLIND_SHARE: f64 = 0.99;
/// The most minibatches in one update, as after a log or a lost critic.
const MOST_MINIBATCHES: u64 = 10_000;
/// `--prefer time` divides the minibatches for each step by this.
const TIME_SAVING: f64 = 4.0;
/// The learning rate of convolutions.
const IMAGE_RATE: f64 = 0.0004;
/// The least weight decay of networks that read images, which have the weights to learn their replay by heart.
const IMAGE_DECAY: f64 = 0.3;
/// With images, `updates_per_step` is multiplied by this over the multiplications of one pass, within [`IMAGE_FACTORS`].
const IMAGE_PRODUCTS: f64 = 131_072.0;
const IMAGE_FACTORS: (f64, f64) = (0.1875, 2.0);

/// What one update is asked to do.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    /// The critic's minibatches.
    pub minibatches: u64,
    /// The share of them that come before the policy's first step. At 1 the policy is only evaluated.
    pub critic_share: f64,
    /// How far the run has come, from 0 to 1.
    pub progress: f64,
    pub needs: Needs<'a>,
    pub anchor: Option<&'a Anchor>,
}

/// The settings of one update.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    /// For the critic of a table, whose model it describes.
    pub problem: &'a Problem,
    /// The steps in a minibatch.
    pub batch: usize,
    /// The critic's minibatches before the policy's first step.
    pub critic_lead: u64,
    /// Its minibatches for each later step of the policy.
    pub policy_delay: u64,
    pub critic: critic::Settings,
    pub occupancy: occupancy::Settings,
    pub policy: ascent::Settings<'a>,
}

impl<'a> Settings<'a> {
    pub(crate) fn new(problem: &'a Problem, policy: &Network, replay: &Replay, work: Work<'a>) -> Self {
        let Work { minibatches, progress, needs, anchor, .. } = work;
        let (ridge, learning) = (problem.settings.ridge, &problem.settings.learning);
        let batch = batch_size(problem, policy);
        let policy_delay = if needs.is_quick { 1 } else { POLICY_DELAY };
        let fading = if needs.is_quick { 1.0 } else { fading(progress) };
        let critic_lead = (work.critic_share * minibatches as f64) as u64;
        let steps = (minibatches - critic_lead).div_ceil(policy_delay);
        let image_decay = if policy.images.is_empty() { 0.0 } else { IMAGE_DECAY };
        let entropy = entropy_target(learning, policy, progress, needs);
        // The temperature of a policy that is held near an anchor is no price of entropy.
        let is_soft = needs.is_stationary && anchor.is_none() && steps > 0;
        let solve_steps = (minibatches as usize * batch / 8).clamp(SOLVE_STEPS / 8, SOLVE_STEPS);
        Self {
            problem,
            batch,
            critic_lead,
            policy_delay,
            critic: critic::Settings {
                rate: fading * learning.critic_rate,
                // An anchor reads the same features, so they must stay as they are.
                image_rate: anchor.is_none().then_some(fading * IMAGE_RATE),
                decay: learning.weight_decay.max(image_decay),
                // The penalty is on the sum over the replay, of which a minibatch is a share.
                ridge: ridge.unwrap_or(0.0) * batch as f64 / replay.step_count() as f64,
                target_rate: learning.target_rate,
                // A choice is among options that have all been tried, so there is no error for it to climb.
                pessimism: (policy.deviation_count() > 0).then_some(if anchor.is_some() { 1.0 } else { learning.pessimism }),
                effect_steps: solve_steps / 2,
                soft: is_soft.then_some(entropy),
                has_moving_reward: !needs.is_stationary,
            },
            occupancy: occupancy::Settings {
                steps: solve_steps,
                ridge,
                error_draws: ERROR_DRAWS,
                blend: Blend::up_to(learning.occupancy_share),
            },
            policy: ascent::Settings {
                optimizer: problem.optimizer(),
                batch,
                steps,
                rate: fading * learning.policy_rate * if policy.hidden.is_empty() { LINEAR_GAIN } else { 1.0 },
                decay: image_decay,
                trust_region: fading * learning.trust_region,
                entropy,
                anchor,
                demonstrations: needs.demonstrations,
            },
        }
    }
}

/// The entropy to aim for. Under a shadow reward that stays the same, it falls in a straight line through the run.
fn entropy_target(learning: &Learning, policy: &Network, progress: f64, needs: Needs) -> EntropyTarget {
    let components = (0..policy.deviation_count()).filter(|&j| !policy.is_pinned(j)).count().max(1) as f64;
    // At first, the noise of a whole action has the same size however many components it has.
    let first = EntropyTarget { per_component: FIRST_ENTROPY.per_component - 0.5 * components.ln(), ..FIRST_ENTROPY };
    let last = EntropyTarget { per_component: learning.component_entropy, share: learning.entropy_share };
    // While nearly all episodes miss the reward, a choice could prefer an option only for the critics' noise.
    let blind = EntropyTarget { share: BLIND_SHARE * needs.missing.powi(4), ..last };
    last.at_least(needs.least_entropy.unwrap_or(first.towards(last, progress).at_least(blind)))
}

/// `replay` under `shadow_reward`, for a critic with this `horizon`.
pub(crate) fn dataset<'a>(
    problem: &'a Problem,
    replay: &'a Replay,
    shadow_reward: &'a [f64],
    horizon: Option<u32>,
) -> Dataset<'a> {
    let objective = Objective { horizon, ..problem.objective };
    let discount = critic_discount(objective, replay.step_count() as f64 / replay.episodes().len() as f64);
    Dataset { replay, cells: &problem.cells, shadow_reward, objective: Objective { discount, horizon }, recency: RECENCY }
}

/// A critic of the problem's class that knows nothing yet.
pub(super) fn new_critic(problem: &Problem, policy: &Network, horizon: Option<u32>) -> Result<Critic> {
    let (settings, learning) = (&problem.settings, &problem.settings.learning);
    if matches!(problem.spec.spaces, Spaces::Table(_)) && settings.class == Class::Usual {
        return Ok(Critic::table(problem));
    }
    let architecture = Architecture {
        class: &settings.class,
        inputs: critic_inputs(policy, &problem.cells, horizon),
        layers: learning.critic_layers,
        width: learning.width_for(policy.inputs()),
        members: learning.critics,
        atoms: learning.atoms,
        seed: settings.seed,
    };
    Critic::categorical(architecture, policy)
}

/// The steps in a minibatch. They grow with the weights of a hidden layer, in whole halves of a shard.
fn batch_size(problem: &Problem, policy: &Network) -> usize {
    match problem.settings.learning.batch {
        0 if policy.images.is_empty() => (default_width(policy.inputs()).pow(2) / 64) / (SHARD / 2) * (SHARD / 2),
        0 => SHARD,
        given => given,
    }
}

/// The critic's minibatches for these new `steps`, in a run that has had `all_steps`.
pub(crate) fn minibatches_earned(problem: &Problem, policy: &Network, steps: u64, all_steps: u64) -> u64 {
    let learning = &problem.settings.learning;
    let per_step = match policy.images.iter().map(|image| image.products()).sum::<usize>() {
        0 => (learning.early_steps / all_steps.max(1) as f64).min(1.0).max(learning.updates_per_step),
        products => learning.updates_per_step * (IMAGE_PRODUCTS / products as f64).clamp(IMAGE_FACTORS.0, IMAGE_FACTORS.1),
    };
    let saving = if problem.settings.prefers_time { TIME_SAVING } else { 1.0 };
    ((per_step * steps as f64 / saving).ceil() as u64).clamp(1, MOST_MINIBATCHES)
}
