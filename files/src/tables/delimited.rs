//! CSV, TSV and their relatives, as spreadsheets save them.

use super::numerals::{Mark, Marks};
use super::rows::{Cell, HEADER_WITHIN, Source, header_score};
use csv::{ByteRecord, Reader, ReaderBuilder};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use std::io::{Cursor, Read};

/// The header must start within this many bytes, which also show the decimal marks.
const HEAD: u64 = 1 << 20;

pub(super) struct Delimited {
    reader: Reader<Box<dyn Read>>,
    header: ByteRecord,
    record: ByteRecord,
    marks: Vec<Marks>,
    crlf: bool,
}

fn reader<R: Read>(separator: u8, bytes: R) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(bytes)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// The decimal mark of each of these many `columns`, by its own numbers in `records` or else by the other columns'.
fn marks(separator: u8, columns: usize, records: impl Iterator<Item = ByteRecord>) -> Vec<Marks> {
    let mut shown = vec![None; columns];
    for record in records {
        for (shown, cell) in shown.iter_mut().zip(&record).filter(|(shown, _)| shown.is_none()) {
            *shown = std::str::from_utf8(cell.trim_ascii()).ok().and_then(Mark::shown_by);
        }
    }
    let usual = match (separator, [Mark::Point, Mark::Comma].map(|mark| shown.contains(&Some(mark)))) {
        (b',', _) | (_, [true, false]) => Marks::Open(Some(Mark::Point)),
        (_, [false, true]) => Marks::Shown(Mark::Comma),
        (b';', _) => Marks::Open(Some(Mark::Comma)),
        _ => Marks::Open(None),
    };
    shown.into_iter().map(|own| own.map_or(usual, Marks::Shown)).collect()
}

impl Delimited {
    pub(super) fn open(mut text: Box<dyn Read>, expected: &[&str]) -> Result<Box<dyn Source>> {
        let mut head = Vec::new();
        text.by_ref().take(HEAD).read_to_end(&mut head).or_refuse("cannot read it")?;
        super::open::require_text(&head)?;
        let records = |separator| reader(separator, &head[..]).into_byte_records().map_while(Result::ok);
        let (score_of, mut best) = (header_score(expected), None);
        for separator in *b",;\t|" {
            for (line, record) in records(separator).take(HEADER_WITHIN).enumerate() {
                let score = score_of(&record.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect::<Vec<_>>());
                if score.1 > 0 && best.is_none_or(|(most, _, _)| score > most) {
                    best = Some((score, separator, line));
                }
            }
        }
        let Some((_, separator, line)) = best else { refuse!("the file is empty") };
        let columns = records(separator).nth(line).map_or(0, |header| header.len());
        // The last record of the head may be cut in the middle of a number.
        let count = records(separator).count() - usize::from(head.len() as u64 == HEAD);
        let marks = marks(separator, columns, records(separator).take(count).skip(line + 1));
        let crlf = head.windows(2).any(|pair| pair == b"\r\n");
        let mut reader = reader(separator, Box::new(Cursor::new(head).chain(text)) as Box<dyn Read>);
        let mut header = ByteRecord::new();
        for _ in 0..=line {
            reader.read_byte_record(&mut header).or_refuse("cannot read it")?;
        }
        Ok(Box::new(Self { reader, header, record: ByteRecord::new(), marks, crlf }))
    }
}

impl Source for Delimited {
    fn header(&self) -> Vec<String> {
        let mut names: Vec<String> = self.header.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
        // NumPy writes its header as a comment.
        names.iter_mut().take(1).for_each(|first| *first = first.trim_start_matches('#').trim_start().to_owned());
        names
    }

    fn advance(&mut self) -> Result<bool> {
        while self.reader.read_byte_record(&mut self.record).or_refuse("cannot read it")? {
            if self.record.len() > self.header.len() && !self.record.iter().skip(self.header.len()).all(is_blank) {
                let (row, cells, names) = (self.row(), self.record.len(), self.header.len());
                refuse!("row {row} has {cells} cells, and the header has {names}; quote any cell that holds the separator");
            }
            // Files that were joined end to end repeat their header.
            if !self.record.iter().all(is_blank) && self.record.as_slice() != self.header.as_slice() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        match self.record.get(column).map(|bytes| std::str::from_utf8(bytes).map(str::trim)) {
            None | Some(Ok("")) => Cell::Empty,
            Some(Ok(text)) => Cell::Text(text),
            Some(Err(_)) => Cell::Unreadable("the text is not UTF-8; save the file as UTF-8"),
        }
    }

    fn row(&self) -> u64 {
        // A record's own position is where the last one ended, before any empty lines or the `\n` of a `\r\n`.
        let (start, end) = (self.record.position().map_or(0, csv::Position::line), self.reader.position().line());
        start.max(end.saturating_sub(u64::from(!self.crlf)))
    }

    fn marks(&self, column: usize) -> Marks {
        self.marks.get(column).copied().unwrap_or(Marks::Open(None))
    }
}
