//! What a critic's last layer reads, as the linear class of the two solves.
//!
//! With ψ(s) those features, each option of a lone choice has its own weights on a constant and on the first few of them. Many
//! options leave room for few, so all the options also share weights on the next ones, and the class always sees the state.

use super::Workspace;
use super::categorical::Categorical;
use super::encoder::Kind;
use crate::occupancy::solves::LinearClass;
use crate::replay::batch::Pairs;
use fitgrad_numerics::layers::Mlp;

/// The most weights that the options have of their own, on learned features.
const OWN_WEIGHTS: usize = 192;
/// The same on fixed features, of which a part does not stand for the whole.
const OWN_FIXED_WEIGHTS: usize = 2048;
/// The class sees at least this many features, if there are as many.
const LEAST_FEATURES: usize = 64;

pub(super) struct LastLayer<'a> {
    critic: &'a Categorical,
    /// One for each option of a lone choice, or else one in all.
    slots: usize,
    /// The number of features that each slot has its own weights on.
    own: usize,
    /// The number of further features, whose weights all slots share.
    shared: usize,
    available: usize,
}

/// The numbers of own and of shared features, for this many `slots` with `most` weights of their own.
fn split(available: usize, slots: usize, most: usize) -> (usize, usize) {
    let own = (most / slots).saturating_sub(1).min(available);
    (own, LEAST_FEATURES.min(available).saturating_sub(own))
}

impl Categorical {
    /// The last layer of its first member.
    pub(super) fn last_layer(&self) -> LastLayer<'_> {
        let layers = self.members[0].online.layers();
        let available = layers[layers.len() - 1].shape().inputs;
        let slots = self.options().max(1);
        let (own, shared) =
            split(available, slots, if let Kind::Fixed(_) = self.encoder.kind { OWN_FIXED_WEIGHTS } else { OWN_WEIGHTS });
        LastLayer { critic: self, slots, own, shared, available }
    }
}

impl LastLayer<'_> {
    fn run(&self, pairs: &Pairs) -> (&Mlp, Workspace) {
        let (layers, mut workspace) = (&self.critic.members[0].online, Workspace::default());
        self.critic.run([layers].into_iter(), pairs, &mut workspace);
        (layers, workspace)
    }
}

fn dot(features: &[f32], weights: &[f32]) -> f32 {
    features.iter().zip(weights).map(|(feature, weight)| feature * weight).sum()
}

impl LinearClass for LastLayer<'_> {
    fn size(&self) -> usize {
        self.slots * (self.own + 1) + self.shared
    }

    fn features(&self, pairs: &Pairs, probabilities: Option<&[f32]>, rows: std::slice::ChunksExactMut<f32>) {
        let (layers, workspace) = self.run(pairs);
        let options = probabilities.unwrap_or(&pairs.actions);
        for (number, (row, features)) in rows.zip(layers.features(&workspace.tapes[0])).enumerate() {
            let weights = if self.critic.options() > 0 { &options[number * self.slots..][..self.slots] } else { &[1.0] };
            let (slots, shared) = row.split_at_mut(self.slots * (self.own + 1));
            for (slot, &weight) in slots.chunks_exact_mut(self.own + 1).zip(weights).filter(|(_, weight)| **weight > 0.0) {
                slot.iter_mut().zip(features).for_each(|(to, feature)| *to = weight * feature);
                slot[self.own] = weight;
            }
            shared[..self.shared].copy_from_slice(&features[self.own..][..self.shared]);
        }
    }

    fn action_values(&self, pairs: &Pairs, all_weights: &[Vec<f32>]) -> Vec<Vec<f32>> {
        let (layers, mut workspace) = self.run(pairs);
        let tape = &mut workspace.tapes[0];
        let under = |weights: &Vec<f32>| {
            // The shared features add the same to every option.
            if self.critic.options() > 0 {
                let slots = || weights.chunks_exact(self.own + 1).take(self.slots);
                let values = |features| slots().map(move |slot| slot[self.own] + dot(features, &slot[..self.own]));
                return layers.features(tape).flat_map(values).collect();
            }
            let mut weights = weights[..self.own].to_vec();
            weights.resize(self.available, 0.0);
            let mut values = vec![0.0; pairs.actions.len()];
            let derivatives = layers.feature_derivatives(tape, &weights);
            self.critic.encoder.add_action_derivatives(pairs, &workspace.features, derivatives, &mut values);
            self.critic.counterfactuals.write(pairs, &mut values, |changed| {
                layers.features(&self.run(changed).1.tapes[0]).map(|features| dot(features, &weights)).collect()
            });
            values
        };
        all_weights.iter().map(under).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_class_sees_the_state_with_any_number_of_options() {
        for options in [1, 2, 18, 97, 1024] {
            let (own, shared) = split(128, options, OWN_WEIGHTS);
            assert!((LEAST_FEATURES..=128).contains(&(own + shared)) && options * own <= OWN_WEIGHTS);
        }
    }
}
