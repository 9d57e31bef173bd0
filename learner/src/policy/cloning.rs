//! Behaviour cloning: the network under which logged actions are likeliest.

use crate::learning::Learning;
use crate::optimizer::adam::Adam;
use crate::policy::passes::{Row, observation_rows};
use crate::policy::steps::Epoch;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use rand::RngExt;

/// Enough for a clone that training will move on from, or of a policy that is soft.
pub(crate) const PASSES: f64 = 3.0;

/// Three passes of Adam, each slower than the last, over `count` random steps. `each` sets the derivatives at a step.
pub(crate) fn fit_to_steps(
    network: &mut Network,
    episodes: &Episodes,
    count: usize,
    learning: &Learning,
    random: &mut Random,
    each: impl Fn(usize, &mut Row),
) {
    let (all, mut adam) = (observation_rows(episodes), Adam::default());
    for slowing in [1.0, 3.0, 10.0] {
        let steps: Vec<usize> = (0..count).map(|_| random.random_range(0..all.len())).collect();
        let rows: Vec<u32> = steps.iter().map(|&step| all[step]).collect();
        let rate = learning.cloning_rate / slowing;
        let epoch = Epoch { steps: episodes.vector(), rows: &rows, batch: learning.cloning_batch, rate };
        epoch.ascend(network, &mut adam, |i, row| each(steps[i], row));
    }
}

/// Fits `network` to the actions of `episodes`, in three times this many `passes`.
pub(crate) fn clone_behaviour(
    episodes: &Episodes,
    mut network: Network,
    passes: f64,
    learning: &Learning,
    random: &mut Random,
) -> Network {
    let count = ((passes * episodes.step_count() as f64) as usize).max(learning.cloning_steps / 15).min(learning.cloning_steps);
    fit_to_steps(&mut network, episodes, count, learning, random, |step, row| row.add_score(step, 1.0));
    network
}
