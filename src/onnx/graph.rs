//! Writes ONNX graphs, at operator set 17. The numbers here are the field tags of ONNX's own protocol buffers.

use prost::encoding::{WireType, encode_key, encode_varint};

/// A protocol buffer being written.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(mut self, tag: u32, value: i64) -> Self {
        encode_key(tag, WireType::Varint, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    fn add(&mut self, tag: u32, value: impl AsRef<[u8]>) {
        encode_key(tag, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend(value.as_ref());
    }

    fn with(mut self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        self.add(tag, value);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn message() -> Message {
    Message::default()
}

fn integer_attribute(name: &str, value: i64) -> Message {
    const INTEGER_ATTRIBUTE: i64 = 2;
    message().with(1, name).number(3, value).number(20, INTEGER_ATTRIBUTE)
}

/// The domain of the operator that looks labels up.
const LOOK_UPS: &str = "ai.onnx.ml";

/// The type of a tensor's elements.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Float = 1,
    Integer = 7,
    Double = 11,
}

/// A batch of numbers, or of rows of `width`.
fn value_info(name: &str, kind: Kind, width: Option<usize>) -> Message {
    let mut shape = message().with(1, message().with(2, "batch"));
    width.into_iter().for_each(|width| shape.add(1, message().number(1, width as i64)));
    message().with(1, name).with(2, message().with(1, message().number(1, kind as i64).with(2, shape)))
}

/// A graph being built. Its methods return the names of the values that they add.
#[derive(Default)]
pub(crate) struct Graph {
    body: Message,
    notes: Message,
    values: usize,
    uses_look_ups: bool,
}

impl Graph {
    fn fresh(&mut self) -> String {
        self.values += 1;
        format!("value_{}", self.values)
    }

    fn constant(&mut self, kind: Kind, shape: &[usize], bytes: Vec<u8>) -> String {
        let (name, tensor) = (self.fresh(), shape.iter().fold(message(), |tensor, &size| tensor.number(1, size as i64)));
        self.body.add(5, tensor.number(2, kind as i64).with(8, &name).with(9, bytes));
        name
    }

    pub(crate) fn floats(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.constant(Kind::Float, shape, values.iter().flat_map(|x| x.to_le_bytes()).collect())
    }

    pub(crate) fn doubles(&mut self, values: &[f64]) -> String {
        self.constant(Kind::Double, &[values.len()], values.iter().flat_map(|x| x.to_le_bytes()).collect())
    }

    pub(crate) fn as_floats(&mut self, value: &str) -> String {
        self.node("Cast", &[value], &[("to", Kind::Float as i64)])
    }

    pub(crate) fn integers(&mut self, values: &[i64]) -> String {
        self.constant(Kind::Integer, &[values.len()], values.iter().flat_map(|x| x.to_le_bytes()).collect())
    }

    pub(crate) fn input(&mut self, name: &str, kind: Kind, width: Option<usize>) -> String {
        self.body.add(11, value_info(name, kind, width));
        name.to_owned()
    }

    fn named_node(&mut self, name: &str, operator: &str, inputs: &[&str], attributes: &[(&str, i64)]) {
        let mut node = inputs.iter().fold(message(), |node, input| node.with(1, input)).with(2, name).with(4, operator);
        attributes.iter().for_each(|&(name, value)| node.add(5, integer_attribute(name, value)));
        self.body.add(1, node);
    }

    pub(crate) fn node(&mut self, operator: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let name = self.fresh();
        self.named_node(&name, operator, inputs, attributes);
        name
    }

    /// These `columns` of a matrix.
    pub(crate) fn columns(&mut self, matrix: &str, columns: impl Iterator<Item = usize>) -> String {
        let columns = self.integers(&columns.map(|column| column as i64).collect::<Vec<_>>());
        self.node("Gather", &[matrix, &columns], &[("axis", 1)])
    }

    /// The columns of all `matrices`.
    pub(crate) fn side_by_side(&mut self, matrices: &[String]) -> String {
        self.node("Concat", &matrices.iter().map(String::as_str).collect::<Vec<_>>(), &[("axis", 1)])
    }

    /// Each of the integers `input`, as the one of `values` that stands for it among `keys`, or else as `missing`.
    pub(crate) fn look_up(&mut self, input: &str, keys: &[i64], values: &[i64], missing: i64) -> String {
        const INTEGERS_ATTRIBUTE: i64 = 7;
        let list = |name, all: &[i64]| {
            all.iter().fold(message().with(1, name), |list, &x| list.number(8, x)).number(20, INTEGERS_ATTRIBUTE)
        };
        let (name, missing) = (self.fresh(), integer_attribute("default_int64", missing));
        let node = message().with(1, input).with(2, &name).with(4, "LabelEncoder").with(7, LOOK_UPS);
        self.body.add(1, node.with(5, list("keys_int64s", keys)).with(5, list("values_int64s", values)).with(5, missing));
        self.uses_look_ups = true;
        name
    }

    /// Passes `value` through operators in turn, each with its further inputs.
    pub(crate) fn chain(&mut self, value: &str, operators: &[(&str, &[&str])]) -> String {
        operators
            .iter()
            .fold(value.to_owned(), |value, (operator, more)| self.node(operator, &[&[&value[..]], *more].concat(), &[]))
    }

    pub(crate) fn output(&mut self, name: &str, kind: Kind, width: Option<usize>, operator: &str, inputs: &[&str]) {
        self.named_node(name, operator, inputs, &[]);
        self.body.add(12, value_info(name, kind, width));
    }

    /// Adds to the model's metadata.
    pub(crate) fn note(&mut self, key: &str, value: &str) {
        self.notes.add(14, message().with(1, key).with(2, value));
    }

    pub(crate) fn encode(mut self) -> Vec<u8> {
        if self.uses_look_ups {
            self.notes.add(8, message().with(1, LOOK_UPS).number(2, 2));
        }
        self.notes.number(1, 8).with(2, "fitgrad").with(7, self.body.with(2, "policy")).with(8, message().number(2, 17)).0
    }
}
