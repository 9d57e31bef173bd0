//! Behaviour cloning: the network under which logged actions are likeliest.

use crate::estimator::scores;
use crate::experience::passes::observation_rows;
use crate::learning::Learning;
use crate::optimizer::adam::Adam;
use crate::optimizer::steps::Epoch;
use fitgrad_common::episodes::{Episodes, Steps};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::Random;
use rand::RngExt;

/// Fits `network` to the actions of `episodes`, and gives each step the probability that it finds.
pub(super) fn clone_behaviour(
    episodes: &mut Episodes,
    mut network: Network,
    learning: &Learning,
    random: &mut Random,
) -> Network {
    let (rows, mut adam) = (observation_rows(episodes), Adam::default());
    let count = (3 * rows.len()).max(learning.cloning_steps / 15).min(learning.cloning_steps);
    for slowing in [1.0, 3.0, 10.0] {
        let steps: Vec<usize> = (0..count).map(|_| random.random_range(0..rows.len())).collect();
        let chosen: Vec<u32> = steps.iter().map(|&step| rows[step]).collect();
        let epoch = Epoch {
            steps: episodes.vector(),
            rows: &chosen,
            batch: learning.cloning_batch,
            rate: learning.cloning_rate / slowing,
        };
        epoch.ascend(&mut network, &mut adam, learning, |i, row| row.add_score(steps[i], 1.0));
    }
    let found = scores::log_probabilities(&Policy::Network(network.clone()), episodes);
    if let Steps::Vector(steps) = &mut episodes.steps {
        steps.log_probabilities = found.iter().map(|&x| x as f32).collect();
    }
    network
}
