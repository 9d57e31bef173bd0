//! What a critic's layers read: the pair itself, from which they learn features, or fixed features of it.

use super::effects::Effects;
use super::features::Features;
use crate::replay::batch::Pairs;
use fitgrad_numerics::layers::{Mlp, Tape};
use fitgrad_numerics::simd;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Encoder {
    /// The options and real components of an action. A lone choice has none here, and outputs of its own instead.
    pub components: usize,
    pub kind: Kind,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// The action times a gain, and then the state's inputs as the action moves them.
    Learned { inputs: usize, action_gain: f32, effects: Effects },
    /// The state's features ψ, and then u ψ and u² ψ for each component u.
    Fixed(Features),
}

impl Encoder {
    /// The number of the layers' inputs.
    pub(crate) fn width(&self) -> usize {
        match &self.kind {
            Kind::Learned { inputs, .. } => self.components + inputs,
            Kind::Fixed(features) => (1 + 2 * self.components) * features.used(),
        }
    }

    /// How many of the first inputs [`Encoder::add_action_derivatives`] needs the derivatives by.
    pub(crate) fn reach(&self) -> usize {
        if self.components > 0 { self.width() } else { 0 }
    }

    /// Finds what all the members need of `pairs`: the actions' effects on the states, or else the states' fixed features.
    pub(crate) fn compute(&self, pairs: &Pairs, computed: &mut Vec<f32>) {
        match &self.kind {
            Kind::Learned { effects, .. } => effects.of(pairs, computed),
            Kind::Fixed(features) => features.compute(&pairs.inputs, computed),
        }
    }

    /// Puts `pairs` on the `tape` of `layers`, given what was `computed` of them.
    pub(crate) fn write(&self, pairs: &Pairs, computed: &[f32], layers: &Mlp, tape: &mut Tape) {
        let rows = layers.inputs(tape, pairs.rows).zip(pairs.action_rows());
        match &self.kind {
            Kind::Learned { action_gain, .. } => simd::vectorised(
                #[inline(always)]
                || {
                    let width = computed.len() / pairs.rows;
                    for (number, ((row, action), inputs)) in rows.zip(pairs.input_rows()).enumerate() {
                        let (of_action, of_state) = row.split_at_mut(self.components);
                        of_action.iter_mut().zip(action).for_each(|(input, unit)| *input = action_gain * unit);
                        of_state.copy_from_slice(inputs);
                        simd::add_scaled(of_state, 1.0, &computed[number * width..][..width]);
                    }
                },
            ),
            Kind::Fixed(features) => {
                for ((row, action), own) in rows.zip(computed.chunks_exact(features.width())) {
                    let factors = [1.0].into_iter().chain(action[..self.components].iter().flat_map(|u| [*u, u * u]));
                    for (block, factor) in row.chunks_exact_mut(features.used()).zip(factors) {
                        block.iter_mut().zip(own).for_each(|(input, feature)| *input = factor * feature);
                    }
                }
            }
        }
    }

    /// Adds to `totals` the derivatives by each action's components, given the `derivatives` by the layers' inputs.
    pub(crate) fn add_action_derivatives<'a>(
        &self,
        pairs: &Pairs,
        computed: &[f32],
        derivatives: impl Iterator<Item = &'a [f32]>,
        totals: &mut [f32],
    ) {
        let rows = derivatives.zip(totals.chunks_exact_mut(self.components));
        match &self.kind {
            Kind::Learned { action_gain, effects, .. } => {
                let mut padded = Vec::new();
                simd::vectorised(
                    #[inline(always)]
                    || {
                        for (derivatives, totals) in rows {
                            simd::add_scaled(totals, *action_gain, derivatives);
                            effects.pull_back(&derivatives[self.components..], &mut padded, totals);
                        }
                    },
                );
            }
            Kind::Fixed(features) => {
                for (row, (derivatives, totals)) in rows.enumerate() {
                    let own = &computed[row * features.width()..][..features.used()];
                    let by_factor =
                        |block: usize| own.iter().zip(&derivatives[block * own.len()..]).map(|(a, b)| a * b).sum::<f32>();
                    for (j, total) in totals.iter_mut().enumerate() {
                        *total += by_factor(1 + 2 * j) + 2.0 * pairs.actions[row * self.components + j] * by_factor(2 + 2 * j);
                    }
                }
            }
        }
    }
}
