//! Turns a log into episodes of given spaces, or of spaces inferred from it.

use super::{Log, Track};
use crate::actions::{Slot, places};
use crate::episodes::{DONE, Dictionary, Episodes, Steps, TableSteps, VectorSteps, spans};
use crate::files::rows::Labels;
use crate::observations::Observations;
use crate::signals::Signal;
use crate::spaces::{Actions, Axis, Spaces, Spec, Table, VectorSpaces, is_usable, joint_label, positions};
use crate::{Error, Result, refuse};
use fitgrad_numerics::vector::extent;
use foldhash::HashSet;
use std::{borrow::Cow, sync::Arc};

/// A column of fractions with more distinct values than this is continuous.
const MOST_FRACTIONAL_LABELS: usize = 50;

impl Track {
    fn is_continuous(&self) -> bool {
        let Self::Labels { names, .. } = self else { return true };
        let numbers: Option<Vec<f64>> = names.iter().map(|name| name.parse().ok()).collect();
        names.len() > MOST_FRACTIONAL_LABELS && numbers.is_some_and(|numbers| numbers.iter().any(|x| x.fract() != 0.0))
    }

    /// The labels, and the label at each place. Vectors get joint labels.
    fn labels(&self) -> (Cow<'_, [String]>, Cow<'_, [u32]>) {
        match self {
            Self::Labels { names, codes } => (names.into(), codes.into()),
            Self::Numbers { width, values } => {
                let mut labels = Labels::default();
                let label = |row: &[f32]| labels.add(&joint_label(&row.iter().map(|&x| f64::from(x)).collect::<Vec<_>>()));
                let codes: Vec<u32> = values.chunks_exact(*width).map(label).collect();
                let (names, rank) = labels.sorted();
                (names.into(), codes.iter().map(|&code| rank[code as usize]).collect())
            }
        }
    }

    /// The width of a row, and the row at each place.
    fn numbers(&self, source: &str) -> Result<(usize, Cow<'_, [f32]>)> {
        match self {
            Self::Numbers { width, values } => Ok((*width, values.into())),
            Self::Labels { names, codes } => {
                let width = names[0].split('|').count();
                let mut rows = Vec::new();
                for name in names {
                    let row: Option<Vec<f32>> =
                        name.split('|').map(|x| x.parse().ok().filter(|&x: &f32| is_usable(x.into()))).collect();
                    let Some(row) = row.filter(|row| row.len() == width) else {
                        refuse!("{source}: `{name}` is not a finite number, and a network needs numbers");
                    };
                    rows.extend(row);
                }
                Ok((width, codes.iter().flat_map(|&code| &rows[code as usize * width..][..width]).copied().collect()))
            }
        }
    }
}

impl Log {
    /// Whether the log's states or actions are continuous.
    pub fn is_continuous(&self) -> bool {
        match &self.declared {
            Some(spaces) => spaces.table().is_none(),
            None => self.states.is_continuous() || self.actions.is_continuous(),
        }
    }

    /// The labels of the states that the log acts in.
    pub fn acting_states(&self) -> Vec<String> {
        let (names, codes) = self.states.labels();
        let mut acting = vec![false; names.len()];
        self.steps.iter().for_each(|step| acting[codes[step.state as usize] as usize] = true);
        names.iter().zip(acting).filter(|(_, acting)| *acting).map(|(name, _)| name.clone()).collect()
    }

    /// The table of the logged pairs and those of `other`. A state that neither acts in offers every action.
    pub fn table(&self, other: Option<&Table>) -> Arc<Table> {
        let ((state_names, state_at), (action_names, action_at)) = (self.states.labels(), self.actions.labels());
        let logged: HashSet<(u32, u32)> =
            self.steps.iter().map(|s| (state_at[s.state as usize], action_at[s.action as usize])).collect();
        let reached: HashSet<u32> = self.steps.iter().filter(|s| s.next != DONE).map(|s| state_at[s.next as usize]).collect();
        let logged = logged.iter().map(|&(state, action)| (&state_names[state as usize][..], &action_names[action as usize][..]));
        let others = other.into_iter().flat_map(|table| (0..table.pairs.len()).map(|pair| table.labels(pair)));
        let (mut states, mut actions) = (Labels::default(), Labels::default());
        let mut pairs: Vec<(u32, u32)> =
            logged.chain(others).map(|(state, action)| (states.add(state), actions.add(action))).collect();
        reached.iter().for_each(|&state| _ = states.add(&state_names[state as usize]));
        let ((states, state_rank), (actions, action_rank)) = (states.sorted(), actions.sorted());
        pairs.iter_mut().for_each(|pair| *pair = (state_rank[pair.0 as usize], action_rank[pair.1 as usize]));
        let acting: HashSet<u32> = pairs.iter().map(|pair| pair.0).collect();
        for state in (0..states.len() as u32).filter(|state| !acting.contains(state)) {
            pairs.extend((0..actions.len() as u32).map(|action| (state, action)));
        }
        pairs.sort_unstable();
        pairs.dedup();
        Arc::new(Table::new(states, actions, pairs))
    }

    /// Vector spaces for the log. Continuous actions are bounded by the logged ones, unless the dataset declares bounds.
    pub fn vector_spaces(&self) -> Result<VectorSpaces> {
        if let Some(declared) = &self.declared {
            return Ok(declared.clone());
        }
        let actions = if self.actions.is_continuous() {
            let (width, values) = self.actions.numbers(&self.source)?;
            let bounds = |j| extent(values.iter().skip(j).step_by(width).map(|&x| f64::from(x)));
            Actions::Box((0..width).map(bounds).map(|(low, high)| (low < high).then_some((low as f32, high as f32))).collect())
        } else {
            Actions::Discrete(self.actions.labels().0.into_owned())
        };
        Ok(VectorSpaces::new(vec![Axis::Real(None); self.states.numbers(&self.source)?.0], actions))
    }

    /// What the log says of its environment: `spaces`, and the range of each logged signal.
    pub fn spec(&self, spaces: Spaces) -> Spec {
        let range = |j| extent(self.signals.iter().skip(j).step_by(self.names.len()).copied());
        let signals = self.names.iter().enumerate().map(|(j, name)| Signal::new(name, Some(range(j))));
        Spec { spaces, signals: signals.collect(), time_limit: None }
    }

    /// The log as episodes of `spaces`.
    pub fn episodes(&self, spaces: &Spaces) -> Result<Episodes> {
        let steps = match spaces {
            Spaces::Table(table) => Steps::Table(self.table_steps(table)?),
            Spaces::Vector(spaces) => Steps::Vector(self.vector_steps(spaces)?),
        };
        Ok(Episodes { lengths: self.lengths.clone(), steps })
    }

    /// Finds the value at each place of `track` among `known`.
    fn matcher<'a>(&'a self, kind: &'a str, track: &'a Track, known: &[String]) -> impl Fn(u32) -> Result<u32> + 'a {
        let ((names, codes), known) = (track.labels(), positions(known));
        let found: Vec<Option<u32>> = names.iter().map(|name| known.get(name.as_str()).copied()).collect();
        move |place| {
            let code = codes[place as usize] as usize;
            found[code].ok_or_else(|| {
                Error::Input(format!("{}: the environment or policy has no {kind} `{}`", self.source, names[code]))
            })
        }
    }

    fn table_steps(&self, table: &Table) -> Result<TableSteps> {
        let (state_of, action_of) =
            (self.matcher("state", &self.states, &table.states), self.matcher("action", &self.actions, &table.actions));
        let (mut steps, mut dictionary) = (TableSteps::default(), Dictionary::default());
        for (step, signals) in self.steps.iter().zip(self.signals.chunks_exact(self.names.len())) {
            let state = state_of(step.state)?;
            let action =
                if self.has_actions { action_of(step.action)? } else { table.pairs[table.pairs_of(state as usize).start].1 };
            let Some(pair) = table.pair(state, action) else {
                let (state, action) = (&table.states[state as usize], &table.actions[action as usize]);
                refuse!("{}: state `{state}` does not offer the logged action `{action}`", self.source);
            };
            let next = if step.next == DONE { DONE } else { state_of(step.next)? };
            let outcome = dictionary.outcome(&mut steps, pair, next, signals);
            steps.outcomes.push(outcome);
        }
        Ok(steps)
    }

    fn vector_steps(&self, spaces: &VectorSpaces) -> Result<VectorSteps> {
        let rows = |track: &'_ Track, kind: &str, expected: usize| -> Result<Vec<f32>> {
            let (width, values) = track.numbers(&self.source)?;
            if width != expected {
                refuse!(
                    "{}: its {kind} have {width} numbers, and those of the environment or policy have {expected}",
                    self.source
                );
            }
            Ok(values.into_owned())
        };
        let (width, mut steps) = (spaces.axes.len(), VectorSteps { signals: self.signals.clone(), ..VectorSteps::default() });
        let states = rows(&self.states, "states", width)?;
        let mut observations = Vec::new();
        for episode in spans(&self.lengths).map(|span| &self.steps[span]) {
            let last = episode[episode.len() - 1];
            let places = episode.iter().map(|step| step.state).chain([if last.next == DONE { last.state } else { last.next }]);
            observations.extend(places.flat_map(|place| &states[place as usize * width..][..width]));
            steps.terminated.push(last.next == DONE);
        }
        steps.observations = Observations::Singles(observations);
        steps.actions = match &spaces.actions {
            actions if !self.has_actions => vec![0.0; self.steps.len() * actions.width()],
            Actions::Discrete(labels) => {
                let action_of = self.matcher("action", &self.actions, labels);
                self.steps.iter().map(|step| Ok(action_of(step.action)? as f32)).collect::<Result<_>>()?
            }
            actions => {
                let (slots, width) = (spaces.slots(), actions.width());
                let (logged, mut all) = (rows(&self.actions, "actions", width)?, vec![0.0; self.steps.len() * width]);
                for (j, (&slot, place)) in slots.iter().zip(places(&slots)).enumerate() {
                    for (step, action) in self.steps.iter().zip(all.chunks_exact_mut(width)) {
                        action[place] = logged[step.action as usize * width + j];
                        let Slot::Choice { first, count } = slot else { continue };
                        let value = action[place];
                        action[place] -= first as f32;
                        if value.fract() != 0.0 || !(0.0..count as f32).contains(&action[place]) {
                            refuse!(
                                "{}: part {j} of an action is {value}, which the environment or policy does not offer",
                                self.source
                            );
                        }
                    }
                }
                all
            }
        };
        steps.log_probabilities =
            (0..self.steps.len()).map(|step| self.probabilities.get(step).map_or(f32::NAN, |p| p.ln() as f32)).collect();
        Ok(steps)
    }
}
