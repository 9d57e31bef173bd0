//! Tables held as columns: data frames, Parquet and Arrow.

use super::rows::{Cell, Source};
use crate::error::Context;
use crate::{Result, refuse};
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use std::fs::File;

/// The values of one column.
pub enum Column {
    /// Numbers. A missing one is NaN.
    Numbers(Vec<f64>),
    /// Text. A missing one is empty.
    Texts(Vec<String>),
    /// Values that cannot be used, and why. They are an error only if the column is needed.
    Unreadable(&'static str),
}

/// Named columns of one length.
#[derive(Default)]
pub struct Frame {
    /// The number of rows.
    pub rows: usize,
    /// The columns. The components of a vector are `name_0`, `name_1`, ...
    pub columns: Vec<(String, Column)>,
}

pub(crate) type Frames = Box<dyn Iterator<Item = Result<Frame>>>;

pub(super) const PICKLED: &str = "it holds bytes, as RLlib's pickled arrays do, and these are never unpickled; \
                       record the data with `output_compress_columns=[]`";

/// The scalar columns within `array`, and whether it was a vector.
fn leaves(array: &ArrayRef) -> Result<(Vec<Column>, bool), ArrowError> {
    let texts = || -> Result<Column, ArrowError> {
        let texts = cast(array, &DataType::Utf8)?;
        Ok(Column::Texts(texts.as_string::<i32>().iter().map(|text| text.unwrap_or("").to_owned()).collect()))
    };
    let column = match array.data_type() {
        DataType::Struct(fields) => {
            let mut parts: Vec<_> = fields.iter().map(|field| field.name()).zip(array.as_struct().columns()).collect();
            // Minari names a tuple's parts by their positions.
            parts.sort_by_key(|(name, _)| (name.parse::<usize>().ok(), *name));
            let parts: Vec<_> = parts.into_iter().map(|(_, part)| leaves(part)).collect::<Result<_, _>>()?;
            return Ok((parts.into_iter().flat_map(|part| part.0).collect(), true));
        }
        DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
            let lists = cast(array, &DataType::LargeList(field.clone()))?;
            let lists = lists.as_list::<i64>();
            let width = lists.offsets().lengths().max().unwrap_or(0);
            let (inner, mut columns) = (leaves(lists.values())?.0, Vec::new());
            for (i, column) in (0..width).flat_map(|i| inner.iter().map(move |column| (i, column))) {
                let place = |row| {
                    (lists.is_valid(row) && i < lists.value_length(row) as usize).then(|| lists.offsets()[row] as usize + i)
                };
                columns.push(match column {
                    Column::Numbers(all) => {
                        Column::Numbers((0..lists.len()).map(|row| place(row).map_or(f64::NAN, |k| all[k])).collect())
                    }
                    _ => Column::Unreadable("it holds lists of something other than numbers"),
                });
            }
            return Ok((columns, true));
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Column::Unreadable(PICKLED),
        DataType::UInt64 | DataType::Int64
            if cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().iter().any(|x| x.unsigned_abs() > 1 << 53) =>
        {
            texts()?
        }
        kind if kind.is_numeric() || *kind == DataType::Boolean => {
            let numbers = cast(array, &DataType::Float64)?;
            Column::Numbers(numbers.as_primitive::<Float64Type>().iter().map(|x| x.unwrap_or(f64::NAN)).collect())
        }
        _ => texts().unwrap_or(Column::Unreadable("it holds neither numbers nor text")),
    };
    Ok((vec![column], false))
}

impl Frame {
    fn of_batch(batch: Result<RecordBatch, ArrowError>) -> Result<Self> {
        let batch = batch.or_refuse("the data are damaged")?;
        let mut frame = Self { rows: batch.num_rows(), columns: Vec::new() };
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            match array.as_struct_opt().filter(|_| field.name() == "infos") {
                Some(infos) => {
                    let mut parts = infos.column_names().into_iter().zip(infos.columns());
                    parts.try_for_each(|(name, part)| frame.add(&format!("infos/{name}"), part))?;
                }
                None => frame.add(field.name(), array)?,
            }
        }
        Ok(frame)
    }

    fn add(&mut self, name: &str, array: &ArrayRef) -> Result<()> {
        let (columns, vector) = leaves(array).or_refuse(format_args!("column `{name}`"))?;
        let name = |i| if vector { format!("{name}_{i}") } else { name.to_owned() };
        self.columns.extend(columns.into_iter().enumerate().map(|(i, column)| (name(i), column)));
        Ok(())
    }
}

pub(crate) fn parquet(file: File) -> Result<Frames> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| builder.with_batch_size(1 << 15).build());
    Ok(Box::new(reader.or_refuse("not a Parquet file")?.map(Frame::of_batch)))
}

pub(crate) fn arrow(file: File) -> Result<Frames> {
    Ok(Box::new(arrow_ipc::reader::FileReader::try_new(file, None).or_refuse("not an Arrow file")?.map(Frame::of_batch)))
}

struct Rows {
    rest: Frames,
    frame: Frame,
    header: Vec<String>,
    /// Where each column of the header is in this frame. Lists may be of other lengths than in the first.
    places: Vec<Option<usize>>,
    /// The rows taken from this frame, and from all.
    taken: (usize, u64),
}

pub(super) fn rows(mut frames: Frames) -> Result<Box<dyn Source>> {
    let Some(frame) = frames.next().transpose()? else { refuse!("there are no rows") };
    let header: Vec<String> = frame.columns.iter().map(|(name, _)| name.clone()).collect();
    Ok(Box::new(Rows { rest: frames, places: (0..header.len()).map(Some).collect(), header, frame, taken: (0, 0) }))
}

impl Source for Rows {
    fn header(&self) -> Vec<String> {
        self.header.clone()
    }

    fn advance(&mut self) -> Result<bool> {
        loop {
            while self.taken.0 == self.frame.rows {
                let Some(frame) = self.rest.next().transpose()? else { return Ok(false) };
                self.places = self.header.iter().map(|name| frame.columns.iter().position(|column| column.0 == *name)).collect();
                (self.frame, self.taken.0) = (frame, 0);
            }
            self.taken = (self.taken.0 + 1, self.taken.1 + 1);
            let is_empty = |column| match self.cell(column) {
                Cell::Number(value) => value.is_nan(),
                cell => matches!(cell, Cell::Empty),
            };
            if !(0..self.header.len()).all(is_empty) {
                return Ok(true);
            }
        }
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        let row = self.taken.0 - 1;
        match self.places[column].map(|place| &self.frame.columns[place].1) {
            Some(Column::Numbers(values)) => Cell::Number(values[row]),
            Some(Column::Texts(texts)) if !texts[row].trim().is_empty() => Cell::Text(texts[row].trim()),
            Some(Column::Unreadable(problem)) => Cell::Unreadable(problem),
            _ => Cell::Empty,
        }
    }

    fn row(&self) -> u64 {
        self.taken.1
    }
}
