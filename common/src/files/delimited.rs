//! CSV, TSV and their relatives, as spreadsheets save them.

use super::rows::{Cell, Source, key};
use crate::error::Context;
use crate::{Result, refuse};
use csv::{ByteRecord, Reader, ReaderBuilder};
use std::fs::File;
use std::io::{Cursor, Read};

/// The header must start within this many bytes and lines.
const HEAD: (u64, usize) = (1 << 20, 50);

pub(super) struct Delimited {
    reader: Reader<Box<dyn Read>>,
    header: ByteRecord,
    record: ByteRecord,
    separator: u8,
    crlf: bool,
}

fn reader<R: Read>(separator: u8, bytes: R) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(bytes)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

impl Delimited {
    pub(super) fn open(file: File, expected: &[&str]) -> Result<Box<dyn Source>> {
        let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut head = Vec::new();
        text.by_ref().take(HEAD.0).read_to_end(&mut head).or_refuse("cannot read it")?;
        let expected: Vec<String> = expected.iter().map(|name| key(name)).collect();
        let mut best = None;
        for separator in *b",;\t|" {
            for (line, record) in reader(separator, &head[..]).into_byte_records().map_while(Result::ok).take(HEAD.1).enumerate()
            {
                let known = record.iter().filter(|cell| expected.contains(&key(&String::from_utf8_lossy(cell)))).count();
                let score = (known, record.iter().filter(|cell| !is_blank(cell)).count());
                if score.1 > 0 && best.is_none_or(|(most, _, _)| score > most) {
                    best = Some((score, separator, line));
                }
            }
        }
        let Some((_, separator, line)) = best else { refuse!("the file is empty") };
        let crlf = head.windows(2).any(|pair| pair == b"\r\n");
        let mut reader = reader(separator, Box::new(Cursor::new(head).chain(text)) as Box<dyn Read>);
        let mut header = ByteRecord::new();
        for _ in 0..=line {
            reader.read_byte_record(&mut header).or_refuse("cannot read it")?;
        }
        Ok(Box::new(Self { reader, header, record: ByteRecord::new(), separator, crlf }))
    }
}

impl Source for Delimited {
    fn header(&self) -> Vec<String> {
        self.header.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect()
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

    fn allows_decimal_commas(&self) -> bool {
        self.separator != b','
    }
}
