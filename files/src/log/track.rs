//! The states or the actions of a log, column by column. A *place* is a row of them.

use crate::tables::rows::Sheet;
use fitgrad_common::labels::{Labels, number_label, warn_of_twins};
use fitgrad_common::labels::{MISSING, number_of, numbers_in};
use fitgrad_common::{Result, refuse};
use std::borrow::Cow;

/// A column with more distinct numbers than this is no list of categories.
pub(super) const MOST_CATEGORIES: usize = 50;

#[derive(Clone)]
pub(super) struct Coded {
    /// In order, numbers first.
    pub names: Vec<String>,
    pub codes: Vec<u32>,
}

#[derive(Clone)]
pub(super) enum Values {
    /// A missing one is NaN.
    Numbers(Vec<f64>),
    Labels(Coded),
}

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub values: Values,
    /// Whether the user says that it holds labels, if they say.
    pub is_labels: Option<bool>,
}

#[derive(Clone, Default)]
pub(super) struct Track {
    pub columns: Vec<Column>,
}

impl Coded {
    fn new(labels: Labels, mut codes: Vec<u32>) -> Self {
        let (names, rank) = labels.sorted();
        codes.iter_mut().for_each(|code| *code = rank[*code as usize]);
        Self { names, codes }
    }

    pub(super) fn of(all: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let mut labels = Labels::default();
        let codes = all.map(|label| labels.add(label.as_ref())).collect();
        Self::new(labels, codes)
    }
}

impl Column {
    pub(super) fn labels(&self) -> Cow<'_, Coded> {
        match &self.values {
            Values::Labels(coded) => Cow::Borrowed(coded),
            Values::Numbers(numbers) => {
                Cow::Owned(Coded::of(numbers.iter().map(|&x| if x.is_nan() { MISSING.to_owned() } else { number_label(x) })))
            }
        }
    }

    /// Its numbers, or a label that is none.
    pub(super) fn numbers(&self) -> Result<Cow<'_, [f64]>, &str> {
        match &self.values {
            Values::Numbers(numbers) => Ok(numbers.into()),
            Values::Labels(Coded { names, codes }) => {
                let numbers = names.iter().map(|name| number_of(name).ok_or(name.as_str())).collect::<Result<Vec<_>, _>>()?;
                Ok(codes.iter().map(|&code| numbers[code as usize]).collect())
            }
        }
    }

    /// A column for each of the numbers in its labels, if they all have equally many.
    fn split(&self) -> Option<Vec<Self>> {
        let Values::Labels(Coded { names, codes }) = &self.values else { return None };
        let rows: Vec<Vec<f64>> = names.iter().map(|name| numbers_in(name)).collect::<Option<_>>()?;
        let width = Some(rows.first()?.len()).filter(|&width| rows.iter().all(|row| row.len() == width))?;
        let part = |j: usize| Self {
            name: format!("{}_{j}", self.name),
            values: Values::Numbers(codes.iter().map(|&code| rows[code as usize][j]).collect()),
            is_labels: self.is_labels,
        };
        Some((0..width).map(part).collect())
    }

    /// Whether its cells are arrays. Tuples of whole numbers are how Python writes a table's states.
    fn has_arrays(&self) -> bool {
        let Values::Labels(Coded { names, .. }) = &self.values else { return false };
        let is_array =
            |name: &String| name.starts_with('[') || name.starts_with("array(") || name.starts_with('(') && name.contains('.');
        self.is_labels != Some(true) && names.iter().any(is_array)
    }
}

impl Track {
    /// The label of each place. Those of several columns are joined by `|`.
    pub(super) fn labels(&self) -> Cow<'_, Coded> {
        let Some((first, rest)) = self.columns.split_first() else { return Cow::Owned(Coded::of([""; 0].iter())) };
        rest.iter().fold(first.labels(), |left, column| {
            let (right, mut labels, mut known) = (column.labels(), Labels::default(), foldhash::HashMap::default());
            let join = |(&a, &b): (&u32, &u32)| {
                *known
                    .entry((a, b))
                    .or_insert_with(|| labels.add(&format!("{}|{}", left.names[a as usize], right.names[b as usize])))
            };
            let codes = left.codes.iter().zip(&right.codes).map(join).collect();
            Cow::Owned(Coded::new(labels, codes))
        })
    }

    /// The same with a column for each number, if it is one column of labels such as `14|10|0`.
    pub(super) fn unjoined(&self) -> Cow<'_, Self> {
        match &self.columns[..] {
            [only @ Column { values: Values::Labels(coded), .. }] if coded.names.iter().any(|name| name.contains(['|', ','])) => {
                only.split().map_or(Cow::Borrowed(self), |columns| Cow::Owned(Self { columns }))
            }
            _ => Cow::Borrowed(self),
        }
    }

    /// Whether two places hold the same, up to the rounding of an export.
    pub(super) fn same(&self, a: u32, b: u32) -> bool {
        let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-4 * (1.0 + a.abs()) || a.is_nan() && b.is_nan();
        let is_same = |column: &Column| match &column.values {
            Values::Numbers(numbers) => is_near(numbers[a as usize], numbers[b as usize]),
            Values::Labels(Coded { codes, .. }) => codes[a as usize] == codes[b as usize],
        };
        a == b || self.columns.iter().all(is_same)
    }
}

/// The cells of one column so far.
#[derive(Default)]
struct Cells {
    /// Whether every cell is taken as it is spelled, so that `007` is not `7`.
    is_verbatim: bool,
    numbers: Vec<f64>,
    /// The word at each place, as far as the last that had one.
    words: Vec<u32>,
    labels: Labels,
    /// The first word that cannot be a number, as a fault.
    stray: Option<fitgrad_common::Error>,
}

const NO_WORD: u32 = u32::MAX;

impl Cells {
    fn take(&mut self, sheet: &Sheet, column: usize, place: usize) -> Result<()> {
        let number = if self.is_verbatim { None } else { sheet.measurement(column)? };
        if !self.is_verbatim {
            self.numbers.push(number.unwrap_or(f64::NAN));
        }
        if number.is_none() {
            let label = match sheet.label(column) {
                Err(_) if sheet.amount(column)?.is_some_and(f64::is_nan) => MISSING.into(),
                label => label?,
            };
            if self.stray.is_none() && !label.starts_with(|letter: char| letter.is_ascii_digit()) && number_of(&label).is_none() {
                self.stray =
                    Some(sheet.fault(column, format_args!("`{label}` is not a number, as most of its column are; correct it")));
            }
            self.words.resize(place, NO_WORD);
            self.words.push(self.labels.add(&label));
        }
        Ok(())
    }

    fn repeats(&self, place: usize) -> bool {
        let word = |place: usize| self.words.get(place).copied().unwrap_or(NO_WORD);
        word(place) == word(place - 1) && (self.is_verbatim || self.numbers[place].to_bits() == self.numbers[place - 1].to_bits())
    }

    fn finish(mut self, is_labels: bool) -> Result<Values> {
        if self.words.is_empty() && !self.is_verbatim {
            return Ok(Values::Numbers(self.numbers));
        }
        self.words.resize(self.numbers.len().max(self.words.len()), NO_WORD);
        for (word, &number) in self.words.iter_mut().zip(&self.numbers).filter(|(word, _)| **word == NO_WORD) {
            *word = self.labels.add(&if number.is_nan() { MISSING.to_owned() } else { number_label(number) });
        }
        let coded = Coded::new(self.labels, self.words);
        let numbers = coded.names.iter().filter(|name| name.parse::<f64>().is_ok()).count();
        // Labels may be numbers and a few names, but they are hardly ever fractions.
        let has_fractions =
            !self.is_verbatim || coded.names.iter().any(|name| name.parse::<f64>().is_ok_and(|x| x.fract() != 0.0));
        match self.stray {
            Some(fault) if !is_labels && has_fractions && numbers > MOST_CATEGORIES.max(9 * coded.names.len() / 10) => Err(fault),
            _ => Ok(Values::Labels(coded)),
        }
    }
}

/// Collects a track from the rows of a sheet.
pub(super) struct Collector {
    columns: Vec<(String, Option<bool>, Cells)>,
    places: usize,
}

impl Collector {
    /// For these `columns`. `is_labels` has what is known of each.
    pub(super) fn new(sheet: &Sheet, columns: &[usize], is_labels: impl Fn(usize) -> Option<bool>) -> Self {
        let start = |&column: &usize| {
            let is_verbatim = is_labels(column).unwrap_or(columns.len() == 1);
            (sheet.header()[column].clone(), is_labels(column), Cells { is_verbatim, ..Cells::default() })
        };
        Self { columns: columns.iter().map(start).collect(), places: 0 }
    }

    /// Takes the current row's values in `columns`, and returns their place.
    pub(super) fn take(&mut self, sheet: &Sheet, columns: &[usize]) -> Result<u32> {
        for ((.., cells), &column) in self.columns.iter_mut().zip(columns) {
            cells.take(sheet, column, self.places)?;
        }
        self.places += 1;
        Ok(self.places as u32 - 1)
    }

    /// The same, but values that repeat the last ones share their place. A state is often the row before's next state.
    pub(super) fn take_again(&mut self, sheet: &Sheet, columns: &[usize]) -> Result<u32> {
        let place = self.take(sheet, columns)? as usize;
        if place > 0 && self.columns.iter().all(|(.., cells)| cells.repeats(place)) {
            for (.., cells) in &mut self.columns {
                cells.numbers.truncate(place);
                cells.words.truncate(place);
            }
            self.places = place;
        }
        Ok(self.places as u32 - 1)
    }

    pub(super) fn finish(self, source: &str) -> Result<Track> {
        let mut track = Track::default();
        for (name, is_labels, cells) in self.columns {
            let column = Column { name, is_labels, values: cells.finish(is_labels == Some(true))? };
            match (column.has_arrays().then(|| column.split()), &column.values) {
                (Some(Some(parts)), _) => track.columns.extend(parts),
                (Some(None), Values::Labels(coded))
                    if coded.names.iter().any(|name| name.contains("...") || numbers_in(name).is_some()) =>
                {
                    refuse!(
                        "{source}: the arrays in column `{}` differ in length, or were shortened by `...`; write them in full",
                        column.name
                    )
                }
                (_, values) => {
                    if let Values::Labels(coded) = values {
                        warn_of_twins(source, &coded.names);
                    }
                    track.columns.push(column);
                }
            }
        }
        Ok(track)
    }
}
