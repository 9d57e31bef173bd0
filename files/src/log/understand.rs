//! What a log's columns are: labels or measurements, and so whether its policy is a table or a network.

use super::Log;
use super::track::{Coded, Column, MOST_CATEGORIES, Track, Values};
use fitgrad_common::actions::{Form, Slot};
use fitgrad_common::columns::{Field, Kind, Schema};
use fitgrad_common::error::listed;
use fitgrad_common::labels::{MISSING, number_of};
use fitgrad_common::spaces::{Actions, MOST_ACTIONS, Spaces, VectorSpaces};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::{extent, quantile};
use foldhash::HashSet;
use std::borrow::Cow;

/// Whole numbers that span no more than this are labels, if they are the whole state. A table of them is cheap, and assumes nothing.
const NARROW: f64 = 1000.0;
/// The most labels of one column of a network's state, and of a table of several columns that has few rows for each.
const MOST_LABELS: usize = 1000;
/// A larger table of several columns needs this many steps for each state.
const STEPS_A_STATE: usize = 20;

/// The numbers of a column's labels, if they are all numbers and too many for categories.
fn many_numbers(coded: &Coded) -> Option<Vec<f64>> {
    let numbers = coded.names.iter().map(|name| number_of(name)).collect::<Option<Vec<_>>>()?;
    Some(numbers).filter(|numbers| numbers.len() > MOST_CATEGORIES)
}

fn has_fractions(numbers: &[f64]) -> bool {
    numbers.iter().any(|x| x.fract().abs() > 0.0)
}

/// Whether whole numbers are a measurement. Then neighbouring values are about equally common, which labels are not.
fn is_measured(coded: &Coded, numbers: &[f64]) -> bool {
    let mut counts = vec![0.0f64; numbers.len()];
    coded.codes.chunk_by(|a, b| a == b).for_each(|run| counts[run[0] as usize] += 1.0);
    // Each term is about 1 for Poisson counts of one mean. The cap keeps a heap, as at the start of episodes, from deciding.
    let terms = counts.windows(2).map(|pair| ((pair[0] - pair[1]).powi(2) / (pair[0] + pair[1])).min(10.0));
    let pairs = terms.len() as f64;
    let is_smooth = terms.sum::<f64>() / pairs < 1.0 + 4.0 * (2.0 / pairs).sqrt();
    let (low, high) = extent(numbers.iter().copied().filter(|x| !x.is_nan()));
    let once = counts.iter().filter(|&&count| count == 1.0).count() as f64 / counts.iter().sum::<f64>();
    high - low > NARROW && is_smooth && (numbers.len() > MOST_LABELS || once > 0.1)
}

impl Column {
    /// Whether it holds words or booleans. Words for a missing number are none.
    fn has_words(&self) -> bool {
        let Values::Labels(Coded { names, .. }) = &self.values else { return false };
        let is_word = |name: &String| number_of(name).is_none() || ["true", "false"].contains(&name.as_str());
        names.iter().any(is_word) || names.iter().all(|name| name.parse::<f64>().is_err())
    }

    /// Whether, as one of several, it holds a few distinct values.
    fn is_category(&self) -> bool {
        let is_few = || {
            let mut seen = HashSet::default();
            self.numbers().is_ok_and(|all| all.iter().all(|x| !seen.insert(x.to_bits()) || seen.len() <= MOST_CATEGORIES))
        };
        self.is_labels.unwrap_or_else(|| self.has_words() || is_few())
    }

    /// The same as the only column of a state.
    fn is_labels_alone(&self) -> bool {
        let is_number = || {
            let coded = self.labels();
            many_numbers(&coded).is_some_and(|numbers| has_fractions(&numbers) || is_measured(&coded, &numbers))
        };
        self.is_labels.unwrap_or_else(|| !is_number())
    }

    /// As a part of a network's state.
    fn field(&self, source: &str) -> Result<Field> {
        let name = self.name.clone();
        if self.is_labels.unwrap_or_else(|| self.has_words()) {
            let labels = self.labels().into_owned().names;
            if labels.len() > MOST_LABELS {
                refuse!(
                    "{source}: column `{name}` has {} different labels, such as `{}`, and a network takes {MOST_LABELS}; \
                     group them, or leave it out of the state",
                    labels.len(),
                    labels[labels.len() - 1]
                );
            }
            return Ok(Field { name, kind: Kind::Labels(labels) });
        }
        let numbers = match self.numbers() {
            Ok(numbers) => numbers,
            Err(label) => refuse!("{source}, column `{name}`: `{label}` is not a number"),
        };
        if !numbers.iter().any(|x| x.is_nan()) {
            return Ok(Field { name, kind: Kind::Number });
        }
        let known: Vec<f64> = numbers.iter().copied().filter(|x| !x.is_nan()).collect();
        Ok(Field { name, kind: Kind::Gappy(if known.is_empty() { 0.0 } else { quantile(&known, 0.5) }) })
    }
}

impl Track {
    fn as_labels(&self) -> Vec<Field> {
        self.columns.iter().map(|column| Field { name: column.name.clone(), kind: Kind::Labels(Vec::new()) }).collect()
    }
}

impl Log {
    fn has_labelled_states(&self) -> bool {
        match &self.states.columns[..] {
            [only] if matches!(only.values, Values::Labels(_)) => only.is_labels_alone(),
            // Numbers alone are a vector.
            all if all.iter().all(Column::is_category)
                && all.iter().any(|one| one.is_labels == Some(true) || one.has_words()) =>
            {
                let is_said = all.iter().all(|one| one.is_labels == Some(true));
                is_said || self.states.labels().names.len() <= MOST_LABELS.max(self.steps.len() / STEPS_A_STATE)
            }
            _ => false,
        }
    }

    /// Whether neighbouring labels of a lone action earn alike, by von Neumann's ratio, which is about 2 where order means nothing.
    fn is_action_ordered(&self, coded: &Coded) -> bool {
        let mut sums = vec![[0.0; 2]; coded.names.len()];
        for (step, signals) in self.steps.iter().zip(self.signals.chunks_exact(self.names.len())) {
            let [sum, count] = &mut sums[coded.codes[step.action as usize] as usize];
            (*sum, *count) = (*sum + signals[0], *count + 1.0);
        }
        let means: Vec<f64> = sums.iter().filter(|[_, count]| *count > 0.0).map(|[sum, count]| sum / count).collect();
        let centre = means.iter().sum::<f64>() / means.len() as f64;
        let spread: f64 = means.iter().map(|mean| (mean - centre).powi(2)).sum();
        means.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f64>() < 1.3 * spread
    }

    /// Whether an action is one label. Many whole numbers are a dose, unless the states are labels and their order means nothing.
    fn has_labelled_actions(&self, has_labelled_states: bool) -> bool {
        match &self.actions.columns[..] {
            [only] => only.is_labels.unwrap_or_else(|| {
                let coded = only.labels();
                many_numbers(&coded)
                    .is_none_or(|all| !has_fractions(&all) && has_labelled_states && !self.is_action_ordered(&coded))
            }),
            all => has_labelled_states && all.iter().all(Column::is_category),
        }
    }

    /// The parts of an action, each a choice or a quantity within the logged range.
    fn action_form(&self) -> Result<(Vec<Field>, Form)> {
        let (mut fields, mut slots) = (Vec::new(), Vec::new());
        for column in &self.actions.columns {
            let field = column.field(&self.source)?;
            slots.push(match (&field.kind, column.numbers()) {
                (Kind::Labels(labels), _) => Slot::Choice { first: 0, count: labels.len() as u32 },
                (Kind::Number, Ok(numbers)) => {
                    let (low, high) = extent(numbers.iter().copied());
                    match has_fractions(&numbers) {
                        true => Slot::real((low as f32).into(), (high as f32).into()),
                        false => Slot::whole(low, high),
                    }
                }
                _ => refuse!("{}: an action is missing in column `{}`; fill it in", self.source, field.name),
            });
            fields.push(field);
        }
        Ok((fields, Form { slots, nesting: String::new() }))
    }

    /// Decides what each column is, unless a policy's schema has, and gives the spaces that follow. With `as_vectors` they are no table.
    pub fn understand(&mut self, as_vectors: bool) -> Result<Spaces> {
        let has_labelled_states = self.has_labelled_states();
        let has_labelled_actions = self.has_labelled_actions(has_labelled_states);
        let is_table = self.declared.as_ref().map_or(has_labelled_states && has_labelled_actions, |own| own.table().is_some());
        if is_table && !as_vectors {
            self.schema =
                self.declared.is_none().then(|| Schema { states: self.states.as_labels(), actions: self.actions.as_labels() });
            return Ok(Spaces::Table(self.table(&[])));
        }
        if let Some(declared) = &self.declared {
            return Ok(Spaces::Vector(declared.clone()));
        }
        if let Cow::Owned(unjoined) = self.states.unjoined() {
            self.states = unjoined;
        }
        let states = self.states.columns.iter().map(|column| column.field(&self.source)).collect::<Result<Vec<_>>>()?;
        let axes = states.iter().flat_map(Field::axes).collect();
        let (actions, spaces) = if has_labelled_actions {
            let labels = self.actions.labels().into_owned().names;
            if labels.len() > MOST_ACTIONS {
                refuse!(
                    "{}: it has {} different actions, and a network takes {MOST_ACTIONS}; group them",
                    self.source,
                    labels.len()
                );
            }
            (self.actions.as_labels(), VectorSpaces::new(axes, Actions::Discrete(labels)))
        } else {
            let (fields, form) = self.action_form()?;
            (fields, VectorSpaces::of_form(axes, Vec::new(), form))
        };
        self.schema = Some(Schema { states, actions });
        Ok(Spaces::Vector(spaces))
    }

    /// How each column was understood, in one line.
    pub fn understanding(&self) -> Option<String> {
        let describe = |fields: &[Field], track: &Track| {
            let words = |(field, column): (&Field, &Column)| match &field.kind {
                Kind::Number => "numbers".to_owned(),
                Kind::Gappy(_) => "numbers, some missing".to_owned(),
                Kind::Labels(_) => match &column.labels().names[..] {
                    names if names.iter().any(|name| name == MISSING) => {
                        format!("{} labels, one for missing values", names.len())
                    }
                    names => format!("{} labels", names.len()),
                },
            };
            let all: Vec<(&str, String)> =
                fields.iter().zip(&track.columns).map(|one| (one.0.name.as_str(), words(one))).collect();
            let runs =
                all.chunk_by(|a, b| a.1 == b.1).map(|run| format!("{} ({})", listed(run.iter().map(|one| one.0)), run[0].1));
            runs.collect::<Vec<_>>().join(", ")
        };
        let schema = self.schema.as_ref()?;
        Some(format!("state: {}; action: {}", describe(&schema.states, &self.states), describe(&schema.actions, &self.actions)))
    }
}
