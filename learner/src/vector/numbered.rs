//! Lets a network learn a table: each state is shown as its number, which the network codes one-hot.

use super::passes::{all_rows, sweep};
use crate::problem::Problem;
use fitgrad_common::episodes::{DONE, Episodes, Steps, VectorSteps, spans};
use fitgrad_common::policy::{Network, Tabular, network::Pass};
use fitgrad_common::spaces::{Actions, Axis, Spaces, Table, VectorSpaces};
use std::{borrow::Cow, sync::Arc};

/// The problem as a network sees it, and its spaces.
pub(super) fn as_vectors(problem: &Problem) -> (Cow<'_, Problem>, VectorSpaces) {
    match &problem.spec.spaces {
        Spaces::Vector(spaces) => (Cow::Borrowed(problem), spaces.clone()),
        Spaces::Table(table) => {
            let spaces = VectorSpaces {
                axes: vec![Axis::Whole(0, table.states.len() as u32)],
                actions: Actions::Discrete(table.actions.clone()),
            };
            (Cow::Owned(Problem { cells: problem.cells.clone().of_numbered_states(&spaces), ..problem.clone() }), spaces)
        }
    }
}

fn show(table: &Table, state: usize, steps: &mut VectorSteps) {
    steps.observations.push(state as f32);
    steps.masks.extend((0..table.actions.len() as u32).map(|action| table.pair(state as u32, action).is_some()));
}

/// The probabilities that `network` gives each pair of `table`.
pub(super) fn tabulate(network: &Network, table: &Arc<Table>) -> Tabular {
    let (mut steps, mut probabilities) =
        (VectorSteps { terminated: vec![false; table.states.len()], ..VectorSteps::default() }, Vec::new());
    (0..table.states.len()).for_each(|state| show(table, state, &mut steps));
    sweep(network, &mut Pass::new(network), &steps, &all_rows(&steps), None, |state, row| {
        probabilities.extend(table.pairs[table.pairs_of(state)].iter().map(|pair| row.distribution[pair.1 as usize]));
    });
    Tabular::from_weights(table.clone(), probabilities)
}

/// Tabular `episodes`, which `policy` made, as vectors.
pub(super) fn vectorise(episodes: &Episodes, policy: &Tabular) -> Episodes {
    let (all, table, mut steps) = (episodes.table(), &policy.table, VectorSteps::default());
    for span in spans(&episodes.lengths) {
        let mut last = (0, DONE);
        for outcome in all.outcomes[span].iter().map(|&outcome| outcome as usize) {
            let (state, action) = table.pairs[all.pair[outcome] as usize];
            show(table, state as usize, &mut steps);
            steps.actions.push(action as f32);
            steps.signals.extend(all.signals_of(outcome));
            steps.probabilities.push(policy.probabilities[all.pair[outcome] as usize] as f32);
            last = (state, all.next[outcome]);
        }
        show(table, if last.1 == DONE { last.0 } else { last.1 } as usize, &mut steps);
        steps.terminated.push(last.1 == DONE);
    }
    Episodes { lengths: episodes.lengths.clone(), steps: Steps::Vector(steps) }
}
