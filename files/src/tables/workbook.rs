//! Excel workbooks. The table is on the sheet, and starts at the row, that has most of the expected names.

use super::rows::{Cell, HEADER_WITHIN, Source, header_score};
use calamine::{DataRef, Reader, Xlsx};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use std::fs::File;
use std::io::BufReader;

/// The most cells that are not empty. A sheet is held whole, and a small file can unpack to any size.
const MOST_CELLS: usize = 50_000_000;

enum Value {
    Text(Box<str>),
    Plain(Cell<'static>),
}

/// A row's number, and its cells that are not empty with their columns.
type Row = (u32, Vec<(u32, Value)>);

struct Worksheet {
    header: Vec<String>,
    rows: std::vec::IntoIter<Row>,
    current: Row,
}

fn value(data: &DataRef) -> Option<Value> {
    let text = |text: &str| (!text.trim().is_empty()).then(|| Value::Text(text.trim().into()));
    match data {
        DataRef::Int(whole) => Some(Value::Plain(Cell::of_whole((*whole).into()))),
        DataRef::Float(number) => Some(Value::Plain(Cell::Number(*number))),
        DataRef::Bool(flag) => Some(Value::Plain(Cell::Flag(*flag))),
        DataRef::DateTime(time) if time.is_duration() => Some(Value::Plain(Cell::Number(time.as_f64()))),
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            text(&format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}"))
        }
        DataRef::String(own) | DataRef::DateTimeIso(own) | DataRef::DurationIso(own) => text(own),
        DataRef::SharedString(shared) => text(shared),
        DataRef::Error(calamine::CellErrorType::NA) | DataRef::Empty => None,
        DataRef::Error(_) => Some(Value::Plain(Cell::Unreadable("its formula gives an error; correct it"))),
    }
}

/// The first `most` rows of a sheet that are not empty.
fn rows(book: &mut Xlsx<BufReader<File>>, sheet: &str, most: usize) -> Result<Vec<Row>> {
    let (mut cells, mut rows, mut count) = (book.worksheet_cells_reader(sheet).or_refuse("it is damaged")?, Vec::<Row>::new(), 0);
    while let Some(cell) = cells.next_cell().or_refuse("it is damaged")? {
        let ((row, column), Some(value)) = (cell.get_position(), value(cell.get_value())) else { continue };
        if rows.last().is_none_or(|last| last.0 != row) {
            if rows.len() == most {
                break;
            }
            rows.push((row, Vec::new()));
        }
        rows.last_mut().into_iter().zip([value]).for_each(|(last, value)| last.1.push((column, value)));
        count += 1;
        if count > MOST_CELLS {
            refuse!("sheet `{sheet}` has more than {MOST_CELLS} cells; save it as CSV");
        }
    }
    Ok(rows)
}

fn names(row: &Row) -> Vec<String> {
    let mut names = Vec::new();
    for (column, value) in row.1.iter().filter(|(column, _)| *column < 1 << 14) {
        names.resize(*column as usize, String::new());
        names.push(match value {
            Value::Text(text) => text.to_string(),
            Value::Plain(Cell::Number(number)) => number.to_string(),
            Value::Plain(_) => String::new(),
        });
    }
    names
}

pub(super) fn open(file: File, expected: &[&str]) -> Result<Box<dyn Source>> {
    let mut book = Xlsx::new(BufReader::new(file)).or_refuse("not an .xlsx workbook")?;
    let (score, mut best) = (header_score(expected), Vec::new());
    for sheet in book.sheet_names() {
        // A sheet that is only a chart has no cells.
        let early = rows(&mut book, &sheet, HEADER_WITHIN).unwrap_or_default();
        let scored = early.iter().enumerate().map(|(line, row)| (score(&names(row)), std::cmp::Reverse(line))).max();
        best.extend(scored.map(|(score, line)| (score, line.0, sheet)));
    }
    best.sort_by_key(|(score, ..)| std::cmp::Reverse(*score));
    let (line, sheet) = match &best[..] {
        [] => refuse!("the workbook is empty, or damaged"),
        [(most, _, one), (next, _, other), ..] if most == next => {
            refuse!("sheets `{one}` and `{other}` could both be the table; save it in a workbook of its own, or as CSV")
        }
        [(_, line, sheet), ..] => (*line, sheet),
    };
    let mut rows = rows(&mut book, sheet, usize::MAX)?.into_iter();
    let current = rows.nth(line).expect("the header was read before");
    Ok(Box::new(Worksheet { header: names(&current), rows, current }))
}

impl Source for Worksheet {
    fn header(&self) -> Vec<String> {
        self.header.clone()
    }

    fn advance(&mut self) -> Result<bool> {
        Ok(self.rows.next().map(|row| self.current = row).is_some())
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        let cells = &self.current.1;
        match cells.binary_search_by_key(&(column as u32), |cell| cell.0).map(|place| &cells[place].1) {
            Ok(Value::Text(text)) => Cell::Text(text),
            Ok(Value::Plain(cell)) => *cell,
            Err(_) => Cell::Empty,
        }
    }

    fn row(&self) -> u64 {
        u64::from(self.current.0) + 1
    }
}
