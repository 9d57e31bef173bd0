//! The sufficient statistics of tabular episodes: sparse counts, whose size does not grow with the steps.

use super::chain::Process;
use crate::objective::Objective;
use crate::utility::Goal;
use fitgrad_common::episodes::{DONE, Episodes, spans};
use fitgrad_common::model::Model;
use fitgrad_common::policy::Tabular;
use fitgrad_common::spaces::{Spec, Table};
use fitgrad_numerics::vector::{add_scaled, extent, scaled};
use serde::{Deserialize, Serialize};
use std::{ops::Range, sync::Arc};

/// How often each pair led to each next state, with the sums of its signals. Such a pair and next state is an *entry*.
#[derive(Clone, Serialize, Deserialize)]
pub struct Counts {
    pub(crate) table: Arc<Table>,
    /// The number of episodes that started in each state.
    pub(crate) starts: Vec<f64>,
    /// The number of steps of each pair.
    pub(crate) tried: Vec<f64>,
    /// Whether an action mask has ruled each pair out.
    barred: Vec<bool>,
    /// The sums of each pair's squared signals, in rows.
    squares: Vec<f64>,
    /// The least and the greatest of each signal so far.
    pub(crate) seen: Vec<(f64, f64)>,
    pub(crate) entries: Entries,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entries {
    offsets: Vec<u32>,
    pub next: Vec<u32>,
    pub count: Vec<f64>,
    /// The sums of each entry's signals, in rows.
    pub sums: Vec<f64>,
}

impl Entries {
    pub(crate) fn of(&self, pair: usize) -> Range<usize> {
        self.offsets[pair] as usize..self.offsets[pair + 1] as usize
    }

    /// Adds `count` steps to the last entry if it is of this pair and next state, and otherwise starts a new one.
    fn push(&mut self, next: u32, count: f64, scale: f64, signals: &[f64]) {
        if self.offsets.last() == Some(&(self.next.len() as u32)) || self.next.last() != Some(&next) {
            self.next.push(next);
            self.count.push(0.0);
            self.sums.resize(self.sums.len() + signals.len(), 0.0);
        }
        let last = self.count.len() - 1;
        self.count[last] += count;
        add_scaled(&mut self.sums[last * signals.len()..], scale, signals);
    }
}

impl Counts {
    /// No counts yet, for `signals` signals.
    pub fn new(table: Arc<Table>, signals: usize) -> Self {
        let pairs = table.pairs.len();
        Self {
            starts: vec![0.0; table.states.len()],
            tried: vec![0.0; pairs],
            barred: vec![false; pairs],
            squares: vec![0.0; pairs * signals],
            seen: vec![(f64::INFINITY, f64::NEG_INFINITY); signals],
            entries: Entries { offsets: vec![0; pairs + 1], ..Entries::default() },
            table,
        }
    }

    /// Counts `episodes`.
    pub fn add(&mut self, episodes: &Episodes) {
        let (steps, width) = (episodes.table(), self.seen.len());
        let mut times = vec![0u32; steps.pair.len()];
        steps.outcomes.iter().for_each(|&outcome| times[outcome as usize] += 1);
        steps.barred.iter().for_each(|&pair| self.barred[pair as usize] = true);
        for span in spans(&episodes.lengths) {
            self.starts[self.table.state_of(steps.pair[steps.outcomes[span.start] as usize] as usize)] += 1.0;
        }
        let mut fresh: Vec<(u32, u32, u32)> =
            (0..times.len()).filter(|&i| times[i] > 0).map(|i| (steps.pair[i], steps.next[i], i as u32)).collect();
        fresh.sort_unstable();
        let (old, mut fresh) = (&self.entries, fresh.into_iter().peekable());
        let mut merged = Entries { offsets: vec![0], ..Entries::default() };
        for pair in 0..self.tried.len() {
            let mut known = old.of(pair).peekable();
            loop {
                let new = fresh.next_if(|new| new.0 as usize == pair);
                while let Some(entry) = known.next_if(|&entry| new.is_none_or(|new| old.next[entry] <= new.1)) {
                    merged.push(old.next[entry], old.count[entry], 1.0, &old.sums[entry * width..][..width]);
                }
                let Some((_, next, outcome)) = new else { break };
                let (count, signals) = (f64::from(times[outcome as usize]), steps.signals_of(outcome as usize));
                merged.push(next, count, count, signals);
                self.tried[pair] += count;
                for (j, &signal) in signals.iter().enumerate() {
                    self.squares[pair * width + j] += count * signal * signal;
                    self.seen[j] = (self.seen[j].0.min(signal), self.seen[j].1.max(signal));
                }
            }
            merged.offsets.push(merged.next.len() as u32);
        }
        self.entries = merged;
    }

    /// About how many operations one solve on the fitted model takes.
    pub(crate) fn solve_cost(&self, objective: Objective) -> u64 {
        super::resolvent::solve_cost(&self.table, self.entries.next.len(), objective)
    }

    pub(crate) fn episodes(&self) -> f64 {
        self.starts.iter().sum()
    }

    pub(crate) fn steps(&self) -> f64 {
        self.tried.iter().sum()
    }

    pub(crate) fn mean_length(&self) -> f64 {
        self.steps() / self.episodes()
    }

    /// Whether `pair` may be taken, as far as masks have shown.
    pub(crate) fn is_open(&self, pair: usize) -> bool {
        !self.barred[pair] || self.tried[pair] > 0.0
    }

    fn uniform_over(&self, layers: usize, chosen: impl Fn(usize) -> f64) -> Tabular {
        Tabular::from_weights(self.table.clone(), (0..self.tried.len()).map(chosen).collect::<Vec<_>>().repeat(layers))
    }

    /// The uniform policy over the pairs that may be taken.
    pub(crate) fn open_policy(&self, layers: usize) -> Tabular {
        self.uniform_over(layers, |pair| self.is_open(pair).into())
    }

    /// The uniform policy over the tried pairs, and over the open ones in a state with none.
    pub(crate) fn tried_policy(&self, layers: usize) -> Tabular {
        let visits = self.table.state_sums(&self.tried);
        self.uniform_over(layers, |pair| {
            if visits[self.table.state_of(pair)] > 0.0 { self.tried[pair] > 0.0 } else { self.is_open(pair) }.into()
        })
    }

    /// The policy that takes each action as often as the episodes did.
    pub(crate) fn behaviour(&self, layers: usize) -> Tabular {
        self.uniform_over(layers, |pair| self.tried[pair])
    }

    /// The number of states that episodes have acted in.
    pub(crate) fn known_states(&self) -> usize {
        self.table.state_sums(&self.tried).iter().filter(|n| **n > 0.0).count()
    }

    /// Whether some state that was reached has an open pair that was never tried.
    pub(crate) fn has_frontier(&self) -> bool {
        let mut reached: Vec<bool> = self.starts.iter().map(|&count| count > 0.0).collect();
        self.entries.next.iter().filter(|&&next| next != DONE).for_each(|&next| reached[next as usize] = true);
        (0..self.tried.len()).any(|pair| self.tried[pair] == 0.0 && self.is_open(pair) && reached[self.table.state_of(pair)])
    }

    /// The variance of a signal within `pair` that its next state does not explain.
    pub(crate) fn residual_variance(&self, pair: usize, signal: usize) -> f64 {
        let (width, entries) = (self.seen.len(), &self.entries);
        let explained: f64 =
            entries.of(pair).map(|entry| entries.sums[entry * width + signal].powi(2) / entries.count[entry]).sum();
        let squares = self.squares[pair * width + signal];
        (squares - explained - 1e-12 * squares).max(0.0) / self.tried[pair].max(1.0)
    }

    /// The plug-in model. An untried pair stays where it is and gives the worst signals seen, so that no policy is drawn to it.
    pub fn fit(&self, spec: &Spec, objective: Objective, goal: &Goal) -> Process {
        let (width, pairs, entries) = (self.seen.len(), self.tried.len(), &self.entries);
        // Without a discount or a horizon it must end instead, and pays for a whole episode, which has only one last step.
        let endless = objective.total().is_infinite();
        let steps_before = if endless { self.mean_length() - 1.0 } else { 0.0 };
        let worst = |(j, &(low, high)): (usize, &(f64, f64))| {
            let ongoing = (0..entries.next.len()).filter(|&entry| endless && entries.next[entry] != DONE);
            let (least, most) = extent(ongoing.map(|entry| entries.sums[entry * width + j] / entries.count[entry]).chain([0.0]));
            if goal.is_cost(pairs + j) { high + steps_before * most } else { low + steps_before * least }
        };
        let worst: Vec<f64> = self.seen.iter().enumerate().map(worst).collect();
        let mut model = Model {
            table: self.table.clone(),
            start: scaled(1.0 / self.episodes(), &self.starts),
            offsets: vec![0],
            names: spec.signals.iter().map(|signal| signal.name.clone()).collect(),
            ..Model::default()
        };
        for pair in 0..pairs {
            for entry in entries.of(pair) {
                model.next.push(entries.next[entry]);
                model.probability.push(entries.count[entry] / self.tried[pair]);
                model.signals.extend(entries.sums[entry * width..][..width].iter().map(|sum| sum / entries.count[entry]));
            }
            if self.tried[pair] == 0.0 {
                model.next.push(if endless { DONE } else { self.table.pairs[pair].0 });
                model.probability.push(1.0);
                model.signals.extend(&worst);
            }
            model.offsets.push(model.next.len() as u32);
        }
        Process::new(Arc::new(model), objective)
    }
}
