//! Which reader a path needs.

use super::rows::Source;
use super::{delimited::Delimited, extension, folder, frame, hdf5, json, workbook};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

/// Formats that are not read, by how their files start.
const UNREAD: [(&[u8], &str); 13] = [
    (b"PK\x03\x04", "a ZIP archive, such as .npz or .ods"),
    (b"\xd0\xcf\x11\xe0", "an .xls workbook, or one with a password"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x80\x03", "a pickle"),
    (b"\x80\x04", "a pickle"),
    (b"\x80\x05", "a pickle"),
    (b"SQLite format", "an SQLite database"),
    (b"BZh9", "compressed by bzip2"),
    (b"\xfd7zXZ", "compressed by xz"),
    (b"\x28\xb5\x2f\xfd", "compressed by Zstandard"),
    (b"Obj\x01", "an Avro file"),
    (b"FEA1", "a Feather file of version 1"),
    (b"%PDF", "a PDF document"),
];

/// Opens the text of a file from its start, as UTF-8.
pub(super) type Text<'a> = &'a dyn Fn() -> Result<Box<dyn Read>>;

pub(super) fn source(path: &Path, expected: &[&str]) -> Result<Box<dyn Source>> {
    if path.is_dir() {
        return folder::open(path, expected);
    }
    let file = || File::open(path).or_refuse("cannot read it");
    let is_zipped = extension(path) == "gz";
    let text = || -> Result<Box<dyn Read>> {
        let bytes: Box<dyn Read> =
            if is_zipped { Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::new(file()?))) } else { Box::new(file()?) };
        Ok(Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
    };
    match extension(&if is_zipped { path.with_extension("") } else { path.to_owned() }).as_str() {
        "jsonl" | "ndjson" => json::open(&text, true),
        "json" => json::open(&text, false),
        "parquet" | "pq" if !is_zipped => frame::rows(frame::parquet(file()?, frame::Binary::Unreadable)?),
        "feather" | "arrow" | "ipc" if !is_zipped => frame::rows(frame::arrow(file()?, frame::Binary::Unreadable)?),
        "xlsx" | "xlsm" if !is_zipped => workbook::open(file()?, expected),
        "hdf5" | "h5" if !is_zipped => frame::rows(hdf5::frames(path)?),
        _ => Delimited::open(text()?, expected),
    }
}

/// Refuses the `head` of a file that is not text, by the name of its format.
pub(super) fn require_text(head: &[u8]) -> Result<()> {
    const MISNAMED: [(&[u8], &str); 4] =
        [(b"PAR1", "parquet"), (b"ARROW1", "feather"), (b"\x89HDF", "hdf5"), (b"\x1f\x8b", "csv.gz")];
    if let Some((_, ending)) = MISNAMED.iter().find(|(start, _)| head.starts_with(start)) {
        refuse!("the file is not text; if it is a plain .{ending} file, give its name that ending");
    }
    let is_binary = head.iter().take(1000).any(|&byte| byte == 0);
    match UNREAD.iter().find(|(start, _)| head.starts_with(start)).map(|(_, name)| *name).or(is_binary.then_some("binary data")) {
        Some(name) => refuse!("the file is {name}, which is not read; save it as CSV, Parquet or .xlsx"),
        None => Ok(()),
    }
}
