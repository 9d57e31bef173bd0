//! The clone of some demonstrations, which imitation starts from and has to beat.

use crate::dual::needs::MOVING_ENTROPY;
use crate::learning::Learning;
use crate::policy::cloning::fit_to_steps;
use crate::policy::networks::sharpened_apart;
use crate::policy::passes::{Row, Sweeper, observation_rows};
use crate::replay::moments::Moments;
use crate::utility::sampled::Imitation;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use fitgrad_numerics::vector::quantile;
use serde::{Deserialize, Serialize};

/// The weight of a component's squared error, beside the log-likelihood of a choice,
const PRECISION: f64 = 4.0;
/// and that of the pull of its log deviation to the one that training starts with.
const DEVIATION_PULL: f64 = 0.1;

/// The steps on which the noise of the demonstrations is measured.
const DESCRIBED_STEPS: usize = 2000;

/// What cloning found.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cloned {
    /// The clone, with as much noise as the demonstrations seem to have.
    pub policy: Network,
    /// Their entropy over choices, as a share of the uniform policy's.
    pub entropy_share: f64,
    /// What a trained policy's deviations are divided by, to leave it that noise.
    sharpness: f64,
}

impl Cloned {
    /// Fits `network` to the actions that `imitation` has, and leaves it with the noise that training needs.
    pub(crate) fn new(network: &mut Network, imitation: &Imitation, learning: &Learning, random: &mut Random) -> Self {
        let (steps, rows) = (imitation.episodes.vector(), observation_rows(&imitation.episodes));
        network.scaling = Moments::of(network.spaces.axes.len(), &steps.observations).scaling_for(network);
        let products = network.layer_parameters().len() + network.images.iter().map(|image| image.products()).sum::<usize>();
        let passes = if network.deviation_count() > 0 { learning.demonstration_passes } else { learning.choice_passes };
        let draws = (passes * rows.len() as f64)
            .max(learning.cloning_steps as f64 / 3.0)
            .min(learning.demonstration_products / products as f64);
        let first = network.clone();
        let error = |row: &Row, step: usize, j: usize| {
            let (centre, half) = first.unit(j);
            let shown = (f64::from(row.components_of(step)[j]) - centre) / half;
            let shown = if first.bounds(j).is_some() { shown.clamp(-1.0, 1.0) } else { shown };
            if first.is_pinned(j) { 0.0 } else { shown - row.components[j].bounded(0.0).0 }
        };
        fit_to_steps(network, &imitation.episodes, 1 + (draws / 3.0) as usize, learning, random, |step, row| {
            row.add_score_of_choices(step, 1.0);
            for j in 0..row.components.len() {
                let towards = learning.clone_deviation.ln() - f64::from(row.components[j].log_deviation);
                row.add_gaussian(j, PRECISION * error(row, step, j), DEVIATION_PULL * towards);
            }
        });

        let every = rows.len().div_ceil(DESCRIBED_STEPS);
        let some: Vec<u32> = rows.iter().copied().step_by(every).collect();
        let (mut entropies, mut squares) = (Vec::new(), 0.0);
        Sweeper::new(network).sweep(network, steps, &some, None, |i, row| {
            entropies.push(-row.probabilities.iter().filter(|p| **p > 0.0).map(|p| p * p.ln()).sum::<f64>());
            squares += (0..row.components.len()).map(|j| error(row, i * every, j).powi(2)).sum::<f64>() / some.len() as f64;
        });
        let most: f64 = network.spaces.actions.choices().map(|choice| (choice.len() as f64).ln()).sum();
        let noise = (squares / network.deviation_count().max(1) as f64 - learning.clone_error.powi(2)).max(0.0).sqrt();
        let sharpness = (learning.clone_deviation / noise).min(learning.sharpness);
        // A clone of a rule is unsure only near the rule's borders, where no state repeats. Real noise shows in most states.
        let (mean, median) = (entropies.iter().sum::<f64>() / some.len() as f64, quantile(&entropies, 0.5));
        let excess = (mean / median).powi(2).min(learning.sharpness).max(1.0);
        let of_logits = 1.0 + (excess - 1.0) * imitation.novelty();
        let entropy_share = mean / of_logits / most.max(1e-9);
        Self { policy: sharpened_apart(network.clone(), of_logits, sharpness), entropy_share, sharpness }
    }

    /// A trained `policy`, with about the demonstrations' noise in place of training's.
    pub(crate) fn sharpened(&self, policy: Network, learning: &Learning) -> Network {
        let of_logits = (learning.entropy_share.max(MOVING_ENTROPY.share) / self.entropy_share).min(learning.sharpness).max(1.0);
        sharpened_apart(policy, of_logits, self.sharpness)
    }
}
