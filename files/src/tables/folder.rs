//! A folder of files that are parts of one table. A folder called `name=value` gives the parts in it a column, as in Hive.

use super::numerals::Marks;
use super::rows::{Cell, Source};
use super::{extension, open};
use fitgrad_common::columns::key;
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use std::path::{Path, PathBuf};

const KINDS: [&str; 10] = ["csv", "tsv", "gz", "parquet", "pq", "jsonl", "ndjson", "json", "feather", "arrow"];
/// The most folders within one another. It also ends a loop of links.
const DEEPEST: usize = 8;
/// Hive's name for a missing value.
const MISSING: &str = "__HIVE_DEFAULT_PARTITION__";

/// Where a column is in one part.
enum Place {
    Own(usize),
    OfFolder(String),
}

struct Parts {
    root: PathBuf,
    expected: Vec<String>,
    header: Vec<String>,
    /// The parts that are left, the next one last.
    rest: Vec<PathBuf>,
    current: Option<Part>,
}

struct Part {
    name: String,
    source: Box<dyn Source>,
    places: Vec<Place>,
}

fn list(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    if depth > DEEPEST {
        refuse!("it has more than {DEEPEST} folders within one another");
    }
    for entry in std::fs::read_dir(folder).or_refuse("cannot read it")? {
        let path = entry.or_refuse("cannot read it")?.path();
        match path.file_name().unwrap_or_default().to_string_lossy() {
            name if name.starts_with(['.', '_']) && !name.contains('=') => {}
            _ if path.is_dir() => list(&path, depth + 1, found)?,
            _ if KINDS.contains(&extension(&path).as_str()) && path.metadata().is_ok_and(|file| file.len() > 0) => {
                found.push(path)
            }
            _ => {}
        }
    }
    Ok(())
}

/// A key by which `part-2` comes before `part-10`.
fn natural(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}

pub(super) fn open(root: &Path, expected: &[&str]) -> Result<Box<dyn Source>> {
    let mut rest = Vec::new();
    list(root, 0, &mut rest)?;
    rest.sort_by_cached_key(|path| std::cmp::Reverse(natural(path)));
    let expected = expected.iter().map(|&name| name.to_owned()).collect();
    let mut parts = Parts { root: root.to_owned(), expected, header: Vec::new(), rest, current: None };
    if !parts.turn()? {
        refuse!("the folder is no Minari dataset, which has `data/metadata.json`, and has no CSV, Parquet or JSON files");
    }
    Ok(Box::new(parts))
}

impl Parts {
    /// Opens the next part, if there is one. The first gives the header.
    fn turn(&mut self) -> Result<bool> {
        let Some(path) = self.rest.pop() else { return Ok(false) };
        let within = path.strip_prefix(&self.root).unwrap_or(&path);
        let name = within.display().to_string();
        let source = open::source(&path, &self.expected.iter().map(String::as_str).collect::<Vec<_>>()).or_refuse(&name)?;
        let mut columns: Vec<_> = source.header().into_iter().enumerate().map(|(i, name)| (name, Place::Own(i))).collect();
        for (name, value) in within.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('=')) {
            let value =
                if value == MISSING { "".into() } else { percent_encoding::percent_decode_str(value).decode_utf8_lossy() };
            if !columns.iter().any(|(own, _)| key(own) == key(name)) {
                columns.push((name.to_owned(), Place::OfFolder(value.into_owned())));
            }
        }
        if self.current.is_none() {
            self.header = columns.iter().map(|(name, _)| name.clone()).collect();
        }
        let mut places = Vec::new();
        for wanted in &self.header {
            let Some(found) = columns.iter().position(|(own, _)| key(own) == key(wanted)) else {
                refuse!("{name} has no column `{wanted}`, which the first part has; keep only one table's parts in the folder");
            };
            places.push(columns.remove(found).1);
        }
        if let Some((extra, _)) = columns.first() {
            refuse!("{name} has a column `{extra}`, which the first part lacks; give every part the same columns");
        }
        self.current = Some(Part { name, source, places });
        Ok(true)
    }

    fn current(&self) -> &Part {
        self.current.as_ref().expect("the first part was opened")
    }
}

impl Source for Parts {
    fn header(&self) -> Vec<String> {
        self.header.clone()
    }

    fn advance(&mut self) -> Result<bool> {
        while let Some(part) = &mut self.current {
            if part.source.advance().or_refuse(&part.name)? {
                return Ok(true);
            }
            if !self.turn()? {
                break;
            }
        }
        Ok(false)
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        match &self.current().places[column] {
            Place::Own(own) => self.current().source.cell(*own),
            Place::OfFolder(value) => Cell::of_text(value),
        }
    }

    fn row(&self) -> u64 {
        self.current().source.row()
    }

    fn marks(&self, column: usize) -> Marks {
        match self.current().places[column] {
            Place::Own(own) => self.current().source.marks(own),
            Place::OfFolder(_) => Marks::Open(None),
        }
    }

    fn part(&self) -> Option<&str> {
        Some(&self.current().name)
    }
}
