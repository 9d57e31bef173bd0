//! What a critic's last layer reads, as the linear class of the two solves.

use super::categorical::Critic;
use crate::critic::Workspace;
use crate::occupancy::solves::LinearClass;
use crate::replay::batch::Pairs;
use fitgrad_numerics::layers::Mlp;

/// The first `used` features of the first member's last layer and a constant, in a slot for each discrete action.
pub(crate) struct LastLayer<'a> {
    pub critic: &'a Critic,
    pub slots: usize,
    pub used: usize,
    pub available: usize,
}

impl LastLayer<'_> {
    fn run(&self, pairs: &Pairs) -> (&Mlp, Workspace) {
        let (layers, mut workspace) = (&self.critic.members[0].online, Workspace::default());
        self.critic.run([layers].into_iter(), pairs, &mut workspace);
        (layers, workspace)
    }
}

impl LinearClass for LastLayer<'_> {
    fn size(&self) -> usize {
        self.slots * (self.used + 1)
    }

    fn features(&self, pairs: &Pairs, rows: std::slice::ChunksExactMut<f32>) {
        let (layers, workspace) = self.run(pairs);
        for ((row, features), action) in rows.zip(layers.features(&workspace.tapes[0])).zip(pairs.action_rows()) {
            let weights = if self.critic.options() > 0 { action } else { &[1.0] };
            for (slot, &weight) in row.chunks_exact_mut(self.used + 1).zip(weights).filter(|(_, weight)| **weight > 0.0) {
                slot.iter_mut().zip(features).for_each(|(to, feature)| *to = weight * feature);
                slot[self.used] = weight;
            }
        }
    }

    fn action_values(&self, pairs: &Pairs, all_weights: &[Vec<f32>]) -> Vec<Vec<f32>> {
        let (layers, mut workspace) = self.run(pairs);
        let tape = &mut workspace.tapes[0];
        let under = |weights: &Vec<f32>| {
            if self.critic.options() > 0 {
                let value = |features: &[f32], slot: &[f32]| {
                    slot[self.used] + features.iter().zip(&slot[..self.used]).map(|(a, b)| a * b).sum::<f32>()
                };
                let slots = || weights.chunks_exact(self.used + 1);
                return layers.features(tape).flat_map(|features| slots().map(move |slot| value(features, slot))).collect();
            }
            let mut weights = weights[..self.used].to_vec();
            weights.resize(self.available, 0.0);
            let mut values = vec![0.0; pairs.actions.len()];
            self.critic.encoder.add_action_derivatives(
                pairs,
                &workspace.features,
                layers.feature_derivatives(tape, &weights),
                &mut values,
            );
            self.critic.counterfactuals.write(pairs, &mut values, |changed| {
                let value = |features: &[f32]| features.iter().zip(&weights).map(|(a, b)| a * b).sum();
                layers.features(&self.run(changed).1.tapes[0]).map(value).collect()
            });
            values
        };
        all_weights.iter().map(under).collect()
    }
}
