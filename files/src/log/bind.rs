//! Turns a log into episodes of given spaces.

use super::Log;
use super::schema::{arranged, encode};
use super::track::{Coded, Track, Values};
use crate::tables::frame::{Column, Frame};
use fitgrad_common::actions::{Slot, places};
use fitgrad_common::columns::{Field, Kind};
use fitgrad_common::episodes::{DONE, Dictionary, Episodes, Steps, TableSteps, VectorSteps, spans};
use fitgrad_common::labels::Labels;
use fitgrad_common::labels::finder;
use fitgrad_common::labels::number_of;
use fitgrad_common::observations::Observations;
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Actions, Spaces, Spec, Table, VectorSpaces};
use fitgrad_common::{Error, Result, refuse};
use fitgrad_numerics::vector::extent;
use foldhash::{HashMap, HashSet};
use std::{borrow::Cow, sync::Arc};

/// The labels of `coded`, each spelled as among the `known` ones if it is one of them.
fn respelled(coded: &Coded, known: &[String]) -> Vec<String> {
    let find = finder(known);
    coded.names.iter().map(|name| find(name).map_or(name, |place| &known[place as usize]).clone()).collect()
}

impl Log {
    /// The joint labels of the states or the actions, with their columns in the order of any schema.
    fn labels<'a>(&self, track: &'a Track, fields: Option<&Vec<Field>>) -> Cow<'a, Coded> {
        match fields.and_then(|fields| arranged("", "", fields, track).ok()).filter(|columns| columns.len() > 1) {
            Some(columns) => Cow::Owned(Track { columns: columns.into_iter().cloned().collect() }.labels().into_owned()),
            None => track.labels(),
        }
    }

    fn state_labels(&self) -> Cow<'_, Coded> {
        self.labels(&self.states, self.schema.as_ref().map(|schema| &schema.states))
    }

    fn action_labels(&self) -> Cow<'_, Coded> {
        self.labels(&self.actions, self.schema.as_ref().map(|schema| &schema.actions))
    }

    /// The labels of the states that the log acts in, and that `table` lacks.
    pub fn states_beyond(&self, table: &Table) -> Vec<String> {
        let (coded, find) = (self.state_labels(), finder(&table.states));
        let mut acting = vec![false; coded.names.len()];
        self.steps.iter().for_each(|step| acting[coded.codes[step.state as usize] as usize] = true);
        coded
            .names
            .iter()
            .zip(acting)
            .filter(|(name, acts)| *acts && find(name).is_none())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// An action of `table` that the log lacks, and the logged one that it differs from only in letter case or spaces.
    pub fn misspelled_action(&self, table: &Table) -> Option<(String, String)> {
        let (logged, offers) = (self.action_labels(), finder(&table.actions));
        let plain = |label: &str| label.to_lowercase().replace([' ', '_'], "");
        let unused: HashMap<String, &String> =
            logged.names.iter().filter(|name| offers(name).is_none()).map(|name| (plain(name), name)).collect();
        let is_logged = finder(&logged.names);
        let mut unknown = table.actions.iter().filter(|action| is_logged(action).is_none());
        unknown.find_map(|action| Some((action.clone(), (*unused.get(&plain(action))?).clone())))
    }

    /// The table of the logged pairs and those of `others`. A state that none acts in offers every action.
    pub fn table(&self, others: &[&Table]) -> Arc<Table> {
        let (of_states, of_actions) = (self.state_labels(), self.action_labels());
        let known = |of: fn(&Table) -> &[String]| others.iter().flat_map(|table| of(table)).cloned().collect::<Vec<_>>();
        let state_names = respelled(&of_states, &known(|table| &table.states));
        let action_names = respelled(&of_actions, &known(|table| &table.actions));
        let (state_at, action_at) = (&of_states.codes, &of_actions.codes);
        let logged: HashSet<(u32, u32)> =
            self.steps.iter().map(|s| (state_at[s.state as usize], action_at[s.action as usize])).collect();
        let reached: HashSet<u32> = self.steps.iter().filter(|s| s.next != DONE).map(|s| state_at[s.next as usize]).collect();
        let logged = logged.iter().map(|&(state, action)| (&state_names[state as usize][..], &action_names[action as usize][..]));
        let others = others.iter().flat_map(|table| (0..table.pairs.len()).map(|pair| table.labels(pair)));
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

    /// Cuts a log of a few long episodes into blocks, whose spread gives error bars. Says which of them continue the one before.
    pub fn cut_into_blocks(&mut self, spaces: &Spaces) -> Vec<bool> {
        const BLOCKS: u32 = 60;
        // A table has other ways to allow for few episodes.
        let few = if matches!(spaces, Spaces::Table(_)) { 5 } else { 10 };
        if self.lengths.len() >= few || self.steps.len() < 100 * self.lengths.len() {
            return Vec::new();
        }
        let size = (self.steps.len() as u32).div_ceil(BLOCKS).max(10);
        let blocks = self
            .lengths
            .iter()
            .flat_map(|&length| (0..length).step_by(size as usize).map(move |first| (size.min(length - first), first > 0)));
        let continues;
        (self.lengths, continues) = blocks.unzip();
        continues
    }

    /// The place of each observation of its episodes as vectors.
    fn observed(&self) -> Vec<u32> {
        let mut all = Vec::with_capacity(self.steps.len() + self.lengths.len());
        for episode in spans(&self.lengths).map(|span| &self.steps[span]) {
            let last = episode[episode.len() - 1];
            all.extend(episode.iter().map(|step| step.state).chain([if last.next == DONE { last.state } else { last.next }]));
        }
        all
    }

    /// The log's own state columns, for a rule to act on: at each of its labelled states, or at each observation of vectors.
    pub fn states_frame(&self, spaces: &Spaces) -> (Frame, Vec<String>) {
        let (mut places, mut labels) = (self.observed(), Vec::new());
        if let Spaces::Table(_) = spaces {
            let coded = self.state_labels();
            places.sort_unstable_by_key(|&place| coded.codes[place as usize]);
            places.dedup_by_key(|place| coded.codes[*place as usize]);
            labels = places.iter().map(|&place| coded.names[coded.codes[place as usize] as usize].clone()).collect();
        }
        let column = |own: &super::track::Column| {
            let picked = |all: &[f64]| places.iter().map(|&place| all[place as usize]).collect();
            let values = match (&own.values, own.numbers()) {
                (Values::Labels(coded), Ok(all)) if coded.names.iter().any(|name| name == "true" || name == "false") => {
                    Column::Flags(picked(&all))
                }
                (Values::Labels(Coded { names, codes }), found)
                    if found.is_err() || names.iter().all(|name| number_of(name).is_some_and(f64::is_nan)) =>
                {
                    let text = |name: &String| if name == fitgrad_common::labels::MISSING { String::new() } else { name.clone() };
                    Column::Texts(places.iter().map(|&place| text(&names[codes[place as usize] as usize])).collect())
                }
                (_, found) => Column::Numbers(picked(&found.unwrap_or_default())),
            };
            (own.name.clone(), values)
        };
        (Frame { rows: places.len(), columns: self.states.columns.iter().map(column).collect() }, labels)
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

    /// Finds the label at each place of `coded` among `known`.
    fn matcher<'a>(&'a self, kind: &'a str, coded: Cow<'a, Coded>, known: &[String]) -> impl Fn(u32) -> Result<u32> + 'a {
        let find = finder(known);
        let found: Vec<Option<u32>> = coded.names.iter().map(|name| find(name)).collect();
        move |place| {
            let code = coded.codes[place as usize] as usize;
            found[code].ok_or_else(|| {
                Error::Input(format!("{}: the environment or policy has no {kind} `{}`", self.source, coded.names[code]))
            })
        }
    }

    fn table_steps(&self, table: &Table) -> Result<TableSteps> {
        let state_of = self.matcher("state", self.state_labels(), &table.states);
        let action_of = self.matcher("action", self.action_labels(), &table.actions);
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

    /// The rows of these `places` of `track`, by the `fields` of a schema, or else as this many plain numbers.
    fn rows(&self, what: &str, track: &Track, fields: Option<&Vec<Field>>, width: usize, places: &[u32]) -> Result<Observations> {
        let plain: Vec<Field> =
            (0..width).map(|j| Field { name: format!("{} {j}", what.trim_end_matches('s')), kind: Kind::Number }).collect();
        let fields = fields.unwrap_or(&plain);
        let track = if track.columns.len() < fields.len() { track.unjoined() } else { Cow::Borrowed(track) };
        encode(&self.source, what, (fields, &track), places)
    }

    fn vector_steps(&self, spaces: &VectorSpaces) -> Result<VectorSteps> {
        let schema = self.schema.as_ref();
        let taken: Vec<u32> = self.steps.iter().map(|step| step.action).collect();
        Ok(VectorSteps {
            observations: self.rows(
                "states",
                &self.states,
                schema.map(|own| &own.states),
                spaces.axes.len(),
                &self.observed(),
            )?,
            actions: match self.has_actions {
                true => self.actions_at(spaces, &self.actions, &taken)?,
                false => vec![0.0; self.steps.len() * spaces.actions.width()],
            },
            signals: self.signals.clone(),
            log_probabilities: (0..taken.len())
                .map(|step| self.probabilities.get(step).map_or(f32::NAN, |p| p.ln() as f32))
                .collect(),
            masks: Vec::new(),
            terminated: spans(&self.lengths).map(|span| self.steps[span.end - 1].next == DONE).collect(),
        })
    }

    /// The actions at some places of a `track`, as a network of `spaces` holds them.
    pub(super) fn actions_at(&self, spaces: &VectorSpaces, track: &Track, taken: &[u32]) -> Result<Vec<f32>> {
        let fields = self.schema.as_ref().map(|schema| &schema.actions);
        if let Actions::Discrete(labels) = &spaces.actions {
            let action_of = self.matcher("action", self.labels(track, fields), labels);
            return taken.iter().map(|&place| Ok(action_of(place)? as f32)).collect();
        }
        let (slots, width) = (spaces.slots(), spaces.actions.width());
        let (logged, mut all) = (self.rows("actions", track, fields, width, taken)?, vec![0.0; taken.len() * width]);
        for (j, (&slot, place)) in slots.iter().zip(places(&slots)).enumerate() {
            for (step, action) in all.chunks_exact_mut(width).enumerate() {
                let value = logged.at(step * width + j);
                action[place] = value as f32;
                let Slot::Choice { first, count } = slot else { continue };
                action[place] = (value - first as f64) as f32;
                if value.fract() != 0.0 || !(0.0..count as f32).contains(&action[place]) {
                    refuse!("{}: part {j} of an action is {value}, which the environment or policy does not offer", self.source);
                }
            }
        }
        Ok(all)
    }
}
