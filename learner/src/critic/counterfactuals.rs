//! The value of each option of an action that has several parts, with the other parts as they were drawn.
//!
//! These are COMA's counterfactuals (Foerster and others, 2018). Their number is the sum of the choices' sizes.

use crate::replay::batch::Pairs;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// They are evaluated in batches of about this many.
const BATCH: usize = 256;
/// A state evaluates about this many. Where there are more, the states take turns at the choices.
const MOST_OPTIONS: usize = 24;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Counterfactuals {
    choices: Vec<Range<usize>>,
    /// A state looks at one choice in this many, and counts it this many times. States are drawn at random, so that is unbiased.
    turns: usize,
}

impl Counterfactuals {
    pub(super) fn new(choices: Vec<Range<usize>>) -> Self {
        Self::with_most(choices, MOST_OPTIONS)
    }

    /// For these `choices`, of which a state evaluates about `most` options.
    fn with_most(choices: Vec<Range<usize>>, most: usize) -> Self {
        let others: usize = choices.iter().map(|choice| choice.len() - 1).sum();
        Self { turns: others.div_ceil(most).min(choices.len()).max(1), choices }
    }

    /// Writes the options' places in the rows of `values`: by how much each beats the one taken. `evaluate` gives Q of some pairs.
    pub(super) fn write(&self, pairs: &Pairs, values: &mut [f32], mut evaluate: impl FnMut(&Pairs) -> Vec<f32>) {
        let Some(options) = self.choices.last().map(|choice| choice.end) else { return };
        let (count, mut changed) = (values.len() / pairs.rows, Pairs::default());
        // The place of each changed pair's value. An unchanged pair has none, and comes before the others of its state.
        let (mut places, mut inputs): (Vec<Option<usize>>, Vec<f32>) = Default::default();
        for (row, (state, action)) in pairs.input_rows().zip(pairs.action_rows()).enumerate() {
            values[row * count..][..options].fill(0.0);
            let choices = self.choices.iter().skip(row % self.turns).step_by(self.turns);
            let others = choices
                .flat_map(|choice| choice.clone().filter(|&option| action[option] == 0.0).map(move |option| (choice, option)));
            for change in [None].into_iter().chain(others.map(Some)) {
                let first = changed.actions.len();
                inputs.extend(state);
                changed.actions.extend(action);
                places.push(change.map(|(choice, option)| {
                    changed.actions[first..][choice.clone()].fill(0.0);
                    changed.actions[first + option] = 1.0;
                    row * count + option
                }));
            }
            if places.len() >= BATCH || row + 1 == pairs.rows {
                changed.rows = places.len();
                changed.inputs.reuse(inputs.len()).copy_from_slice(&inputs);
                let mut own = 0.0;
                for (place, value) in places.drain(..).zip(evaluate(&changed)) {
                    match place {
                        Some(place) => values[place] = self.turns as f32 * (value - own),
                        None => own = value,
                    }
                }
                inputs.clear();
                changed.actions.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_option_is_judged_with_the_other_parts_held_and_turns_leave_the_mean_alone() {
        let pairs = Pairs {
            rows: 200,
            inputs: [1.0; 200][..].into(),
            actions: [0.0, 1.0, 1.0, 0.0, 0.0, 0.5].repeat(200),
            ..Pairs::default()
        };
        let value = |a: &[f32]| (1.0 + a[1]) * (a[2] + 2.0 * a[3] + 5.0 * a[4]) + a[5];
        for most in [10, 2] {
            let mut values = vec![7.0; 6 * 200];
            Counterfactuals::with_most(vec![0..2, 2..5], most)
                .write(&pairs, &mut values, |changed| changed.action_rows().map(value).collect());
            let means = [0, 1, 2, 3, 4, 5].map(|place| values.iter().skip(place).step_by(6).sum::<f32>() / 200.0);
            assert_eq!(means, [-1.0, 0.0, 0.0, 2.0, 8.0, 7.0]);
        }
    }
}
