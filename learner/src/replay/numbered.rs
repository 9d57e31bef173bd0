//! Lets a network learn a table: each state is shown as its number, which the network codes one-hot.

use super::Episode;
use crate::policy::passes::{Sweeper, all_rows};
use crate::problem::Problem;
use fitgrad_common::episodes::{DONE, Dictionary, Episodes, Steps, TableSteps, VectorSteps, spans};
use fitgrad_common::policy::{Network, Tabular};
use fitgrad_common::spaces::{Actions, Axis, Spaces, Table, VectorSpaces};
use std::{borrow::Cow, sync::Arc};

/// The problem as a network sees it, and its spaces.
pub(crate) fn as_vectors(problem: &Problem) -> (Cow<'_, Problem>, VectorSpaces) {
    match &problem.spec.spaces {
        Spaces::Vector(spaces) => (Cow::Borrowed(problem), spaces.clone()),
        Spaces::Table(table) => {
            let spaces =
                VectorSpaces::new(vec![Axis::Whole(0, table.states.len() as u32)], Actions::Discrete(table.actions.clone()));
            (Cow::Owned(Problem { cells: problem.cells.clone().of_numbered_states(&spaces), ..problem.clone() }), spaces)
        }
    }
}

fn show(table: &Table, state: usize, steps: &mut VectorSteps) {
    steps.observations.push(&[state as f64]);
    steps.masks.extend((0..table.actions.len() as u32).map(|action| table.pair(state as u32, action).is_some()));
}

/// The probabilities that `network` gives each pair of `table`.
pub(crate) fn tabulate(network: &Network, table: &Arc<Table>) -> Tabular {
    let (mut steps, mut probabilities) =
        (VectorSteps { terminated: vec![false; table.states.len()], ..VectorSteps::default() }, Vec::new());
    (0..table.states.len()).for_each(|state| show(table, state, &mut steps));
    Sweeper::new(network).sweep(network, &steps, &all_rows(&steps), None, |state, row| {
        probabilities.extend(table.pairs[table.pairs_of(state)].iter().map(|pair| row.probabilities[pair.1 as usize]));
    });
    Tabular::from_weights(table.clone(), probabilities)
}

/// Tabular `episodes`, which `policy` made, as vectors.
pub(crate) fn vectorise(episodes: &Episodes, policy: &Tabular) -> Episodes {
    let (all, table, mut steps) = (episodes.table(), &policy.table, VectorSteps::default());
    for span in spans(&episodes.lengths) {
        let mut last = (0, DONE);
        for outcome in all.outcomes[span].iter().map(|&outcome| outcome as usize) {
            let (state, action) = table.pairs[all.pair[outcome] as usize];
            show(table, state as usize, &mut steps);
            steps.actions.push(action as f32);
            steps.signals.extend(all.signals_of(outcome));
            steps.log_probabilities.push(policy.probabilities[all.pair[outcome] as usize].ln() as f32);
            last = (state, all.next[outcome]);
        }
        show(table, if last.1 == DONE { last.0 } else { last.1 } as usize, &mut steps);
        steps.terminated.push(last.1 == DONE);
    }
    Episodes { lengths: episodes.lengths.clone(), steps: Steps::Vector(steps) }
}

/// Episodes of numbered states, as those of their table again.
pub(crate) fn devectorise<'a>(episodes: impl Iterator<Item = &'a Episode>) -> Episodes {
    let (mut steps, mut dictionary, mut lengths) = (TableSteps::default(), Dictionary::default(), Vec::new());
    for episode in episodes {
        let signals = episode.steps.signals.chunks_exact(episode.steps.signals.len() / episode.length());
        for (step, (&pair, signals)) in episode.pairs.iter().zip(signals).enumerate() {
            let has_ended = step + 1 == episode.length() && episode.steps.terminated[0];
            let next = if has_ended { DONE } else { episode.steps.observations.at(step + 1) as u32 };
            let outcome = dictionary.outcome(&mut steps, pair, next, signals);
            steps.outcomes.push(outcome);
        }
        lengths.push(episode.length() as u32);
    }
    Episodes { lengths, steps: Steps::Table(steps) }
}
