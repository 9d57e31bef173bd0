//! FrozenLake, CliffWalking and Taxi, from their rules. Labels are Gymnasium's, without unreachable states.

use fitgrad_common::Result;
use fitgrad_common::model::{Builder, Model};
use std::{collections::BTreeSet, sync::Arc};

pub(super) const SMALL_LAKE: [&str; 4] = ["SFFF", "FHFH", "FFFH", "HFFG"];
pub(super) const LARGE_LAKE: [&str; 8] =
    ["SFFFFFFF", "FFFFFFFF", "FFFHFFFF", "FFFFFHFF", "FFFHFFFF", "FHHFFFHF", "FHFFHFHF", "FFFHFFFG"];

/// An outcome of a rule: its next state unless it terminates, and its signals. A rule's outcomes are equally likely.
type Outcome = (Option<usize>, Vec<f64>);

fn explore(starts: &[usize], actions: usize, names: &[&str], rule: impl Fn(usize, usize) -> Vec<Outcome>) -> Result<Model> {
    let mut builder = Builder::new("a built-in model".into(), names.iter().map(ToString::to_string).collect());
    starts.iter().for_each(|state| builder.start(&state.to_string(), 1.0 / starts.len() as f64, 0));
    let (mut open, mut seen) = (starts.to_vec(), BTreeSet::from_iter(starts.iter().copied()));
    while let Some(state) = open.pop() {
        for action in 0..actions {
            let outcomes = rule(state, action);
            for (next, signals) in &outcomes {
                open.extend(next.filter(|&next| seen.insert(next)));
                let (next, probability) = (next.map(|next| next.to_string()), 1.0 / outcomes.len() as f64);
                builder.transition(&state.to_string(), &action.to_string(), next.as_deref(), probability, signals, 0);
            }
        }
    }
    builder.finish()
}

/// The cell one move from `cell`. A move into the edge stays.
fn moved(cell: usize, (down, right): (isize, isize), rows: usize, columns: usize) -> usize {
    (cell / columns).saturating_add_signed(down).min(rows - 1) * columns
        + (cell % columns).saturating_add_signed(right).min(columns - 1)
}

fn on_grid(mut model: Model, columns: usize) -> Model {
    Arc::make_mut(&mut model.table).grid_columns = Some(columns as u32);
    model
}

/// The ice turns a move left or right, each as often as it leaves it alone.
/// `cost` is 1 for a fall into a hole, and `survey` is 0.1 for a step from the bottom-left corner.
pub(super) fn lake(map: &[&str], time_limit: u32) -> Result<Model> {
    const MOVES: [(isize, isize); 4] = [(0, -1), (1, 0), (0, 1), (-1, 0)];
    let (side, tiles) = (map.len(), map.concat().into_bytes());
    let model = explore(&[0], 4, &["reward", "cost", "survey"], |state, action| {
        let outcome = |turn| {
            let next = moved(state, MOVES[(action + turn) % 4], side, side);
            let (goal, hole) = (tiles[next] == b'G', tiles[next] == b'H');
            let survey = if state == side * (side - 1) { 0.1 } else { 0.0 };
            ((!goal && !hole).then_some(next), vec![goal.into(), hole.into(), survey])
        };
        [3, 0, 1].map(outcome).to_vec()
    })?;
    Ok(on_grid(Model { time_limit: Some(time_limit), ..model }, side))
}

pub(super) fn cliff() -> Result<Model> {
    const MOVES: [(isize, isize); 4] = [(-1, 0), (0, 1), (1, 0), (0, -1)];
    let model = explore(&[36], 4, &["reward"], |state, action| match moved(state, MOVES[action], 4, 12) {
        47 => vec![(None, vec![-1.0])],
        37.. => vec![(Some(36), vec![-100.0])],
        next => vec![(Some(next), vec![-1.0])],
    })?;
    Ok(on_grid(model, 12))
}

pub(super) fn taxi() -> Result<Model> {
    const MOVES: [(isize, isize); 4] = [(1, 0), (-1, 0), (0, 1), (0, -1)];
    const STANDS: [usize; 4] = [0, 4, 20, 23];
    const WALL_TO_THE_EAST: [usize; 6] = [1, 6, 15, 17, 20, 22];
    const ABOARD: usize = 4;
    let code = |cell, passenger, destination| Some((cell * 5 + passenger) * 4 + destination);
    let starts: Vec<usize> = (0..500).filter(|state| state / 4 % 5 != ABOARD && state / 4 % 5 != state % 4).collect();
    let model = explore(&starts, 6, &["reward"], |state, action| {
        let (cell, passenger, destination) = (state / 20, state / 4 % 5, state % 4);
        let (next, reward) = match (action, STANDS.iter().position(|&stand| stand == cell)) {
            (0..4, _) => {
                let next = moved(cell, MOVES[action], 5, 5);
                let blocked = action >= 2 && WALL_TO_THE_EAST.contains(&cell.min(next));
                (code(if blocked { cell } else { next }, passenger, destination), -1.0)
            }
            (4, Some(stand)) if stand == passenger => (code(cell, ABOARD, destination), -1.0),
            (5, Some(stand)) if passenger == ABOARD && stand == destination => (None, 20.0),
            (5, Some(stand)) if passenger == ABOARD => (code(cell, stand, destination), -1.0),
            _ => (Some(state), -10.0),
        };
        vec![(next, vec![reward])]
    })?;
    Ok(Model { time_limit: Some(200), ..model })
}
