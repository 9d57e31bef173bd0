//! A table read row by row, whatever its format, with messages that name the file, row and column.

use super::numerals::{Mark, Marks, Unread};
use super::{frame, open, without_apostrophe};
use fitgrad_common::columns::key;
use fitgrad_common::error::{Context, listed};
use fitgrad_common::labels::{money, number_label};
use fitgrad_common::spaces::is_usable;
use fitgrad_common::{Error, Result, refuse};
use foldhash::HashMap;
use std::{borrow::Cow, cell, fmt::Display, path::Path};

/// A header is among this many first lines.
pub(super) const HEADER_WITHIN: usize = 50;
/// From here on, doubles skip whole numbers.
pub(super) const EXACT: f64 = (1u64 << 53) as f64;

/// One value of a row.
#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Empty,
    Text(&'a str),
    Number(f64),
    /// A whole number that `f64` would round, such as a long id.
    Long(i128),
    Flag(bool),
    /// Something that is neither text nor a number, and what is wrong with it.
    Unreadable(&'static str),
}

impl<'a> Cell<'a> {
    pub(super) fn of_text(text: &'a str) -> Self {
        if text.trim().is_empty() { Self::Empty } else { Self::Text(text.trim()) }
    }

    pub(super) fn of_whole(whole: i128) -> Self {
        if (whole as f64).abs() < EXACT { Self::Number(whole as f64) } else { Self::Long(whole) }
    }

    pub(super) fn is_empty(self) -> bool {
        match self {
            Self::Empty => true,
            Self::Number(value) => value.is_nan(),
            _ => false,
        }
    }
}

/// The rows of one format.
pub(super) trait Source {
    fn header(&self) -> Vec<String>;
    fn advance(&mut self) -> Result<bool>;
    fn cell(&self, column: usize) -> Cell<'_>;
    /// The number of the current row, as the user would count it.
    fn row(&self) -> u64;
    fn marks(&self, _column: usize) -> Marks {
        Marks::Open(Some(Mark::Point))
    }
    /// The file that the row is in, if the table has several.
    fn part(&self) -> Option<&str> {
        None
    }
}

/// How much a line is like a header: how many of the `expected` names it has, and how many cells.
pub(super) fn header_score(expected: &[&str]) -> impl Fn(&[String]) -> (usize, usize) {
    let expected: Vec<String> = expected.iter().map(|name| key(name)).collect();
    move |cells| {
        let known = cells.iter().filter(|cell| expected.contains(&key(cell.trim_start_matches('#')))).count();
        (known, cells.iter().filter(|cell| !cell.trim().is_empty()).count())
    }
}

/// A table with a header.
pub struct Sheet {
    name: String,
    header: Vec<String>,
    /// The columns that have each [`key`].
    keys: HashMap<String, Vec<usize>>,
    source: Box<dyn Source>,
    /// The decimal mark that each column's numbers have been read with.
    marks: Vec<cell::Cell<Option<Mark>>>,
    /// The currency that each column has shown.
    currencies: Vec<cell::Cell<Option<char>>>,
}

impl Sheet {
    /// Opens a file by its extension, or a folder of them. Any other file is delimited text.
    /// There, and in a workbook, the header is the early line that has most of the `expected` names.
    pub fn open(path: &Path, expected: &[&str]) -> Result<Self> {
        let name = path.display().to_string();
        Ok(Self::new(name.clone(), open::source(path, expected).or_refuse(name)?))
    }

    /// A table that is in memory. Messages call it `name`.
    pub fn of_frame(name: &str, frame: frame::Frame) -> Result<Self> {
        Ok(Self::new(name.to_owned(), frame::rows(Box::new(std::iter::once(Ok(frame)))).or_refuse(name)?))
    }

    fn new(name: String, source: Box<dyn Source>) -> Self {
        let (header, mut keys) = (source.header(), HashMap::<_, Vec<_>>::default());
        header.iter().enumerate().for_each(|(column, name)| keys.entry(key(name)).or_default().push(column));
        let (marks, currencies) = (vec![cell::Cell::new(None); header.len()], vec![cell::Cell::new(None); header.len()]);
        Self { name, marks, currencies, header, keys, source }
    }

    /// What messages call the table.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The names of the columns, as the user wrote them.
    pub fn header(&self) -> &[String] {
        &self.header
    }

    /// The [`key`] of a column.
    pub fn key(&self, column: usize) -> String {
        key(&self.header[column])
    }

    /// The column called `name`, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        let mut found = self.keys.get(&key(name)).into_iter().flatten().copied();
        match (found.next(), found.next()) {
            (_, Some(_)) => refuse!("{}: two columns are called `{name}`; rename one", self.name),
            (first, _) => Ok(first),
        }
    }

    /// The column `name`, or the components `name_0`, `name_1`, ... of a vector. Empty if there is neither.
    pub fn find_vector(&self, name: &str) -> Result<Vec<usize>> {
        if let Some(column) = self.find(name)? {
            return Ok(vec![column]);
        }
        let prefix = key(name) + "_";
        let number = |column| Some((self.key(column).strip_prefix(&prefix)?.parse::<usize>().ok()?, column));
        let mut parts: Vec<(usize, usize)> = (0..self.header.len()).filter_map(number).collect();
        parts.sort_unstable();
        if let Some(pair) = parts.windows(2).find(|pair| pair[1].0 != pair[0].0 + 1) {
            refuse!("{}: after `{prefix}{}` comes `{prefix}{}`; number them one by one", self.name, pair[0].0, pair[1].0);
        }
        Ok(parts.into_iter().map(|(_, column)| column).collect())
    }

    /// The error for a column that is not there.
    pub fn missing(&self, name: &str, remedy: &str) -> Error {
        Error::Input(format!("{}: there is no column `{name}`{remedy}; the columns are: {}", self.name, listed(&self.header)))
    }

    /// The columns with these names.
    pub fn require_all<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let mut columns = [0; N];
        for (column, name) in columns.iter_mut().zip(names) {
            *column = self.find(name)?.ok_or_else(|| self.missing(name, ""))?;
        }
        Ok(columns)
    }

    /// The columns other than `known` and a data frame's index.
    pub fn other_columns(&self, known: &[usize]) -> Vec<usize> {
        let is_index = |key: &str| ["", "index"].contains(&key) || key.starts_with("unnamed:") || key.starts_with("__index");
        (0..self.header.len()).filter(|column| !known.contains(column) && !is_index(&self.key(*column))).collect()
    }

    /// Moves to the next row that is not empty, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.source.advance().or_refuse(&self.name)
    }

    /// The number of the current row.
    pub fn row(&self) -> u64 {
        self.source.row()
    }

    /// An error about a cell of the current row.
    pub fn fault(&self, column: usize, problem: impl Display) -> Error {
        let part = self.source.part().map_or(String::new(), |part| format!("/{part}"));
        Error::Input(format!("{}{part}, row {}, column `{}`: {problem}", self.name, self.row(), self.header[column]))
    }

    /// Whether the cell has no value.
    pub fn is_empty(&self, column: usize) -> bool {
        self.source.cell(column).is_empty()
    }

    /// The cell as a finite number.
    pub fn number(&self, column: usize) -> Result<f64> {
        let found = self.measurement(column)?;
        if let Some(value) = found.filter(|value| !value.is_nan()) {
            return Ok(value);
        }
        match (found, self.source.cell(column)) {
            (_, Cell::Flag(flag)) => Ok(flag.into()),
            (_, Cell::Empty) => Err(self.fault(column, "the cell is empty; it needs a number")),
            (Some(_), _) => Err(self.fault(column, "NaN is not a finite number; correct it")),
            (None, _) => match &*self.label(column)? {
                word @ ("true" | "false") => Ok((word == "true").into()),
                word => Err(self.fault(column, format_args!("`{word}` {}", Unread::Word))),
            },
        }
    }

    /// The cell as a number of any size, which is NaN if it is missing. None if it is a word or a boolean.
    #[inline]
    pub fn amount(&self, column: usize) -> Result<Option<f64>> {
        Ok(match self.source.cell(column) {
            Cell::Number(value) => Some(value),
            Cell::Long(value) => Some(value as f64),
            Cell::Text(text) => match self.parse(column, text) {
                Err(Unread::Word) => None,
                found => Some(found.map_err(|problem| self.fault(column, format_args!("`{text}` {problem}")))?),
            },
            Cell::Empty => Some(f64::NAN),
            Cell::Flag(_) => None,
            Cell::Unreadable(problem) => return Err(self.fault(column, problem)),
        })
    }

    /// Where no mark was shown beforehand, `1.234` is taken for a fraction, which a `1,5` in its column would put in doubt.
    #[inline]
    fn parse(&self, column: usize, text: &str) -> Result<f64, Unread> {
        let marks = self.source.marks(column);
        let value = match marks.value(text) {
            Err(Unread::Word) => return self.parse_money(column, text),
            found => found?,
        };
        if let (Marks::Open(usual), true) = (marks, text.contains(['.', ','])) {
            let is_plain = !text.contains(',') && text.find('.') == text.rfind('.');
            let mark = if is_plain { Some(Mark::Point) } else { Mark::shown_by(text).or(usual) };
            if self.marks[column].replace(mark).is_some_and(|earlier| Some(earlier) != mark) {
                return Err(Unread::OtherMark);
            }
        }
        Ok(value)
    }

    fn parse_money(&self, column: usize, text: &str) -> Result<f64, Unread> {
        let (currency, digits) = money(text).filter(|(_, digits)| money(digits).is_none()).ok_or(Unread::Word)?;
        let value = self.parse(column, &digits)?;
        let is_another = self.currencies[column].replace(Some(currency)).is_some_and(|earlier| earlier != currency);
        if is_another { Err(Unread::OtherCurrency) } else { Ok(value) }
    }

    /// The same, for a number that can be learned from.
    #[inline]
    pub fn measurement(&self, column: usize) -> Result<Option<f64>> {
        match self.amount(column)? {
            Some(value) if !is_usable(value) && !value.is_nan() => {
                Err(self.fault(column, format_args!("{value:e} is not a finite number within ±1e15; correct it")))
            }
            found => Ok(found),
        }
    }

    /// The cell as a number from 0 to 1.
    pub fn probability(&self, column: usize) -> Result<f64> {
        match self.number(column)? {
            value if (0.0..=1.0 + 1e-6).contains(&value) => Ok(value),
            value => Err(self.fault(column, format_args!("{value} is not a probability; it must lie between 0 and 1"))),
        }
    }

    /// The cell as a whole number from 0.
    pub fn whole(&self, column: usize) -> Result<u32> {
        match self.number(column)? {
            value if f64::from(value as u32) == value => Ok(value as u32),
            value => Err(self.fault(column, format_args!("{value} is not a whole number from 0"))),
        }
    }

    /// The cell as yes or no. An empty cell is no.
    pub fn flag(&self, column: usize) -> Result<bool> {
        match self.source.cell(column) {
            Cell::Empty | Cell::Text("0") => Ok(false),
            Cell::Text(text) if ["true", "yes", "y", "t"].iter().any(|word| text.eq_ignore_ascii_case(word)) => Ok(true),
            Cell::Text(text) if ["false", "no", "n", "f"].iter().any(|word| text.eq_ignore_ascii_case(word)) => Ok(false),
            _ => match self.number(column) {
                Ok(value) if value == 0.0 || value == 1.0 => Ok(value == 1.0),
                _ => Err(self.fault(column, "the cell must be 0, 1, true or false")),
            },
        }
    }

    /// The labels in these `columns`, joined by `|`.
    pub fn joint_label(&self, columns: &[usize]) -> Result<Cow<'_, str>> {
        match columns {
            &[only] => self.label(only),
            _ => Ok(columns.iter().map(|&column| self.label(column)).collect::<Result<Vec<_>>>()?.join("|").into()),
        }
    }

    /// The cell as a label, in which `3.0` is `3`.
    pub fn label(&self, column: usize) -> Result<Cow<'_, str>> {
        match self.source.cell(column) {
            // This is how an LZ4 frame starts in base64.
            Cell::Text(text) if text.len() > 40 && text.starts_with("BCJNG") => Err(self.fault(column, frame::PICKLED)),
            Cell::Text(text) if !text.eq_ignore_ascii_case("nan") => {
                Ok(plain_label(without_apostrophe(text), self.source.marks(column)))
            }
            Cell::Number(value) if value.is_finite() && value.abs() > EXACT => {
                Err(self.fault(column, format_args!("{value:e} has lost digits, so it cannot be a label; store it as text")))
            }
            Cell::Number(value) if value.is_finite() => Ok(number_label(value).into()),
            Cell::Flag(flag) => Ok(if flag { "true" } else { "false" }.into()),
            Cell::Long(value) => Ok(value.to_string().into()),
            Cell::Empty => Err(self.fault(column, "the cell is empty; it needs a label")),
            Cell::Unreadable(problem) => Err(self.fault(column, problem)),
            _ => Err(self.fault(column, "NaN or an infinity is not a label; correct it")),
        }
    }
}

fn plain_label(text: &str, marks: Marks) -> Cow<'_, str> {
    if let Some(word) = ["true", "false"].into_iter().find(|word| text.eq_ignore_ascii_case(word)) {
        return word.into();
    }
    if !text.contains(['.', ',']) {
        return text.into();
    }
    let Ok(plain) = marks.plain(text) else { return text.into() };
    // `1.10` may name another state than `1.1`, so only whole numbers are shortened.
    match plain.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') && !whole.is_empty() => whole.to_owned().into(),
        Some((_, fraction)) if fraction.contains(['e', 'E']) => plain.parse().map_or_else(|_| text.into(), number_label).into(),
        _ => plain.into(),
    }
}
