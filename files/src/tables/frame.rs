//! Tables held as columns: data frames, Parquet and Arrow.

use super::pictures;
use super::rows::{Cell, EXACT, Source};
use arrow_array::types::{ArrowPrimitiveType, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader, cast::AsArray};
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, SchemaRef};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use std::fs::File;

/// The values of one column.
pub enum Column {
    /// Numbers. A missing one is NaN.
    Numbers(Vec<f64>),
    /// Booleans, as 0 and 1. A missing one is NaN.
    Flags(Vec<f64>),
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

/// What a column of bytes is taken for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binary {
    Unreadable,
    Jpeg,
}

fn widened<T: ArrowPrimitiveType>(array: &ArrayRef, widen: impl Fn(T::Native) -> f64) -> Vec<f64> {
    array.as_primitive::<T>().iter().map(|number| number.map_or(f64::NAN, &widen)).collect()
}

/// The scalar columns within `array`, and whether it was a vector.
fn leaves(array: &ArrayRef, binary: Binary) -> Result<(Vec<Column>, bool), ArrowError> {
    let texts = |array: &ArrayRef| -> Result<Column, ArrowError> {
        let texts = cast(array, &DataType::Utf8)?;
        Ok(Column::Texts(texts.as_string::<i32>().iter().map(|text| text.unwrap_or("").to_owned()).collect()))
    };
    let numbers = || -> Result<Vec<f64>, ArrowError> {
        // The library's casts are compiled without optimisation, so the usual types go around them.
        Ok(match array.data_type() {
            DataType::Float32 => widened::<Float32Type>(array, f64::from),
            DataType::Int32 => widened::<Int32Type>(array, f64::from),
            DataType::Int64 => widened::<Int64Type>(array, |whole| whole as f64),
            DataType::Boolean => array.as_boolean().iter().map(|flag| flag.map_or(f64::NAN, f64::from)).collect(),
            _ => widened::<Float64Type>(&cast(array, &DataType::Float64)?, f64::from),
        })
    };
    let column = match array.data_type() {
        DataType::Struct(fields) => {
            let mut parts: Vec<_> = fields.iter().map(|field| field.name()).zip(array.as_struct().columns()).collect();
            // Minari names a tuple's parts by their positions.
            parts.sort_by_key(|(name, _)| (name.parse::<usize>().ok(), *name));
            let parts: Vec<_> = parts.into_iter().map(|(_, part)| leaves(part, binary)).collect::<Result<_, _>>()?;
            return Ok((parts.into_iter().flat_map(|part| part.0).collect(), true));
        }
        DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
            let lists = cast(array, &DataType::LargeList(field.clone()))?;
            let lists = lists.as_list::<i64>();
            let width = lists.offsets().lengths().max().unwrap_or(0);
            let (inner, mut columns) = (leaves(lists.values(), binary)?.0, Vec::new());
            for (i, column) in (0..width).flat_map(|i| inner.iter().map(move |column| (i, column))) {
                let place = |row| {
                    (lists.is_valid(row) && i < lists.value_length(row) as usize).then(|| lists.offsets()[row] as usize + i)
                };
                columns.push(match column {
                    Column::Numbers(all) | Column::Flags(all) => {
                        Column::Numbers((0..lists.len()).map(|row| place(row).map_or(f64::NAN, |k| all[k])).collect())
                    }
                    _ => Column::Unreadable("it holds lists of something other than numbers"),
                });
            }
            return Ok((columns, true));
        }
        // These are UUIDs.
        DataType::FixedSizeBinary(16) => {
            let digits = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            Column::Texts(array.as_fixed_size_binary().iter().map(|bytes| bytes.map_or(String::new(), digits)).collect())
        }
        DataType::Binary if binary == Binary::Jpeg => {
            let columns = pictures::columns(array.as_binary::<i32>().iter().map(Option::unwrap_or_default));
            let columns = columns.map_err(|error| ArrowError::ParseError(error.to_string()))?;
            return Ok((columns.into_iter().map(Column::Numbers).collect(), true));
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Column::Unreadable(PICKLED),
        DataType::Dictionary(_, values) => return leaves(&cast(array, values)?, binary),
        // The moment is the same in any zone.
        DataType::Timestamp(unit, Some(_)) => texts(&cast(&cast(array, &DataType::Int64)?, &DataType::Timestamp(*unit, None))?)?,
        DataType::Boolean => Column::Flags(numbers()?),
        kind if kind.is_numeric() => match numbers()? {
            long if !kind.is_floating() && long.iter().any(|x| x.abs() >= EXACT) => texts(array)?,
            numbers => Column::Numbers(numbers),
        },
        _ => texts(array).unwrap_or(Column::Unreadable("it holds neither numbers nor text")),
    };
    Ok((vec![column], false))
}

impl Frame {
    fn of_batch(batch: Result<RecordBatch, ArrowError>, binary: Binary) -> Result<Self> {
        let batch = batch.or_refuse("the data are damaged")?;
        let mut frame = Self { rows: batch.num_rows(), columns: Vec::new() };
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            match array.as_struct_opt().filter(|_| field.name() == "infos") {
                Some(infos) => {
                    let mut parts = infos.column_names().into_iter().zip(infos.columns());
                    parts.try_for_each(|(name, part)| frame.add(&format!("infos/{name}"), part, Binary::Unreadable))?;
                }
                None => frame.add(field.name(), array, binary)?,
            }
        }
        Ok(frame)
    }

    fn add(&mut self, name: &str, array: &ArrayRef, binary: Binary) -> Result<()> {
        let (columns, vector) = leaves(array, binary).or_refuse(format_args!("column `{name}`"))?;
        self.extend(name, vector, columns.into_iter());
        Ok(())
    }

    /// Adds one column called `name`, or the parts of a vector.
    pub(super) fn extend(&mut self, name: &str, is_vector: bool, columns: impl Iterator<Item = Column>) {
        let name = |i| if is_vector { format!("{name}_{i}") } else { name.to_owned() };
        self.columns.extend(columns.enumerate().map(|(i, column)| (name(i), column)));
    }
}

pub(crate) fn parquet(file: File, binary: Binary) -> Result<Frames> {
    // The writer's own types add nothing here, and the library panics on some, such as a category of booleans.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)
        .and_then(|builder| builder.with_batch_size(1 << 15).build());
    let reader = reader.or_refuse("not a Parquet file")?;
    Ok(frames(reader.schema(), reader, binary))
}

pub(crate) fn arrow(file: File, binary: Binary) -> Result<Frames> {
    let reader = arrow_ipc::reader::FileReader::try_new(file, None).or_refuse("not an Arrow file, or Feather of version 2")?;
    Ok(frames(reader.schema(), reader, binary))
}

/// A frame for each batch that has rows, or else one with only the header.
fn frames(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + 'static, binary: Binary) -> Frames {
    let mut batches = batches.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0));
    let first = batches.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(schema)));
    Box::new([first].into_iter().chain(batches).map(move |batch| Frame::of_batch(batch, binary)))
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
            if !(0..self.header.len()).all(|column| self.cell(column).is_empty()) {
                return Ok(true);
            }
        }
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        let row = self.taken.0 - 1;
        match self.places[column].map(|place| &self.frame.columns[place].1) {
            Some(Column::Numbers(values)) => Cell::Number(values[row]),
            Some(Column::Flags(flags)) if !flags[row].is_nan() => Cell::Flag(flags[row] != 0.0),
            Some(Column::Texts(texts)) => Cell::of_text(&texts[row]),
            Some(Column::Unreadable(problem)) => Cell::Unreadable(problem),
            _ => Cell::Empty,
        }
    }

    fn row(&self) -> u64 {
        self.taken.1
    }
}
