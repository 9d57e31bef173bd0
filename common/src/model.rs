//! Tabular models: known ones from rules or files, and those that a learner fits.

use crate::episodes::DONE;
use crate::labels::{Labels, warn_of_twins};
use crate::signals::{Ranges, Signal};
use crate::spaces::{MOST_PAIRS, Spaces, Spec, Table};
use crate::{Error, Result, refuse};
use fitgrad_numerics::vector::normalise;
use serde::{Deserialize, Serialize};
use std::{ops::Range, sync::Arc};

/// How far from 1 the probabilities of a hand-typed distribution may sum.
pub const SUM_TOLERANCE: f64 = 1.1e-3;

/// A Markov decision process. An *entry* is one way that a pair can turn out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// The states and their actions.
    pub table: Arc<Table>,
    /// The probability of starting in each state.
    pub start: Vec<f64>,
    /// Where each pair's entries start, and where the last pair's end.
    pub offsets: Vec<u32>,
    /// The next state of each entry, or [`DONE`].
    pub next: Vec<u32>,
    /// The probability of each entry.
    pub probability: Vec<f64>,
    /// The signals of each entry, in rows.
    pub signals: Vec<f64>,
    /// The names of the signals, `reward` first.
    pub names: Vec<String>,
    /// The step at which rollouts are cut short.
    pub time_limit: Option<u32>,
}

impl Model {
    /// The entries of `pair`.
    #[inline]
    pub fn entries(&self, pair: usize) -> Range<usize> {
        self.offsets[pair] as usize..self.offsets[pair + 1] as usize
    }

    /// The signals of `entry`.
    #[inline]
    pub fn signals_of(&self, entry: usize) -> &[f64] {
        &self.signals[entry * self.names.len()..][..self.names.len()]
    }

    /// The same model, with an end in each state where every action stays put and gives nothing. That is how textbooks write a goal.
    pub fn ending_where_idle(mut self) -> Self {
        for (state, pairs) in self.table.rows().enumerate() {
            let entries = self.offsets[pairs.start] as usize..self.offsets[pairs.end] as usize;
            if entries.clone().all(|entry| self.next[entry] == state as u32 && self.signals_of(entry).iter().all(|&x| x == 0.0)) {
                self.next[entries].fill(DONE);
            }
        }
        self
    }

    /// What the model declares to a learner: no probabilities.
    pub fn spec(&self) -> Spec {
        let signals = self.names.iter().enumerate().map(|(j, name)| {
            let mut ranges = Ranges::default();
            for (entry, &next) in self.next.iter().enumerate() {
                ranges.include(self.signals_of(entry)[j], next == DONE);
            }
            Signal { name: name.clone(), range: Some(ranges.overall()), by_kind: Some(ranges) }
        });
        Spec { spaces: Spaces::Table(self.table.clone()), signals: signals.collect(), time_limit: self.time_limit }
    }

    /// A state that episodes can reach, and from which none can end.
    pub fn endless_state(&self) -> Option<usize> {
        let states = self.start.len();
        let (mut forward, mut backward) = (vec![Vec::new(); states], vec![Vec::new(); states]);
        let mut ending = vec![false; states];
        for (pair, &(state, _)) in self.table.pairs.iter().enumerate() {
            for entry in self.entries(pair) {
                match self.next[entry] {
                    DONE => ending[state as usize] = true,
                    next => {
                        forward[state as usize].push(next);
                        backward[next as usize].push(state);
                    }
                }
            }
        }
        let closure = |mut marked: Vec<bool>, edges: &[Vec<u32>]| {
            let mut open: Vec<u32> = (0..states as u32).filter(|&state| marked[state as usize]).collect();
            while let Some(state) = open.pop() {
                open.extend(edges[state as usize].iter().filter(|&&next| !std::mem::replace(&mut marked[next as usize], true)));
            }
            marked
        };
        let (reached, ends) = (closure(self.start.iter().map(|&p| p > 0.0).collect(), &forward), closure(ending, &backward));
        (0..states).find(|&state| reached[state] && !ends[state])
    }
}

struct Line {
    state: u32,
    action: u32,
    next: u32,
    row: u32,
    probability: f64,
}

/// Collects a model's transitions in any order, and checks them.
#[derive(Default)]
pub struct Builder {
    source: String,
    names: Vec<String>,
    states: Labels,
    actions: Labels,
    starts: Vec<Line>,
    lines: Vec<Line>,
    signals: Vec<f64>,
}

impl Builder {
    /// A model with the signals `names`. Messages call it `source`.
    pub fn new(source: String, names: Vec<String>) -> Self {
        Self { source, names, ..Self::default() }
    }

    /// Adds to the probability of starting in `state`.
    pub fn start(&mut self, state: &str, probability: f64, row: u64) {
        if probability > 0.0 {
            self.starts.push(Line { state: 0, action: 0, next: self.states.add(state), row: row as u32, probability });
        }
    }

    /// Adds a transition. Without a next state it terminates.
    pub fn transition(&mut self, state: &str, action: &str, next: Option<&str>, probability: f64, signals: &[f64], row: u64) {
        let (state, action) = (self.states.add(state), self.actions.add(action));
        let next = next.filter(|_| probability > 0.0).map_or(DONE, |next| self.states.add(next));
        self.lines.push(Line { state, action, next, row: row as u32, probability });
        self.signals.extend(signals);
    }

    /// Keeps the signals that `are_kept`, and returns the names of the others if they had any rows.
    pub fn keep_signals(&mut self, are_kept: &[bool]) -> Vec<String> {
        let mut kept = are_kept.iter().cycle();
        self.signals.retain(|_| kept.next() == Some(&true));
        let mut kept = are_kept.iter();
        let (names, dropped) = std::mem::take(&mut self.names).into_iter().partition(|_| kept.next() == Some(&true));
        self.names = names;
        if self.lines.is_empty() { Vec::new() } else { dropped }
    }

    /// The model, with states and actions in the natural order of their labels.
    pub fn finish(mut self) -> Result<Model> {
        let source = &self.source;
        let ((states, state_rank), (actions, action_rank)) = (self.states.sorted(), self.actions.sorted());
        warn_of_twins(source, &states);
        warn_of_twins(source, &actions);
        for line in self.lines.iter_mut().chain(&mut self.starts).filter(|line| line.next != DONE) {
            line.next = state_rank[line.next as usize];
        }
        let pair_of = |line: &Line| (state_rank[line.state as usize], action_rank[line.action as usize]);
        let mut order: Vec<usize> = (0..self.lines.len()).collect();
        order.sort_by_key(|&i| (pair_of(&self.lines[i]), self.lines[i].next));
        let mut model = Model { start: vec![0.0; states.len()], offsets: vec![0], ..Model::default() };
        let mut pairs = Vec::new();
        for group in order.chunk_by(|&a, &b| pair_of(&self.lines[a]) == pair_of(&self.lines[b])) {
            let pair = pair_of(&self.lines[group[0]]);
            let total: f64 = group.iter().map(|&i| self.lines[i].probability).sum();
            if (total - 1.0).abs() > SUM_TOLERANCE {
                let (state, action) = (&states[pair.0 as usize], &actions[pair.1 as usize]);
                let row = group.iter().map(|&i| self.lines[i].row).min().unwrap_or(0);
                refuse!(
                    "{source}, row {row}: the probabilities of action `{action}` in state `{state}` sum to {total:.6}; \
                     make them sum to 1"
                );
            }
            for &i in group.iter().filter(|&&i| self.lines[i].probability > 0.0) {
                model.next.push(self.lines[i].next);
                model.probability.push(self.lines[i].probability / total);
                model.signals.extend(&self.signals[i * self.names.len()..][..self.names.len()]);
            }
            pairs.push(pair);
            model.offsets.push(model.next.len() as u32);
        }
        if !(1..=MOST_PAIRS).contains(&pairs.len()) {
            refuse!("{source} has {} state-action pairs; a model needs 1 to {MOST_PAIRS}", pairs.len());
        }
        let table = Table::new(states, actions, pairs);
        let stranded = |line: &&Line| line.next != DONE && table.pairs_of(line.next as usize).is_empty();
        if let Some(line) = self.starts.iter().chain(&self.lines).find(stranded) {
            return Err(Error::Input(format!(
                "{source}, row {}: the next state `{}` has no rows; give it actions, or set `terminated` to 1 on this row",
                line.row, table.states[line.next as usize]
            )));
        }
        self.starts.iter().for_each(|line| model.start[line.next as usize] += line.probability);
        let total: f64 = model.start.iter().sum();
        if (total - 1.0).abs() > SUM_TOLERANCE {
            let row = self.starts.first().map_or(String::new(), |line| format!(", row {}", line.row));
            refuse!(
                "{source}{row}: the start probabilities sum to {total:.6}; rows with an empty state and action must sum to 1"
            );
        }
        normalise(&mut model.start);
        Ok(Model { table: Arc::new(table), names: self.names, ..model })
    }
}
