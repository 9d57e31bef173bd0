//! Policies as safetensors files.

use crate::{log::Fingerprint, policy_table};
use fitgrad_common::actions::Form;
use fitgrad_common::columns::Schema;
use fitgrad_common::disk::atomic;
use fitgrad_common::error::Context;
use fitgrad_common::policy::network::{MOST_PARAMETERS, Unit};
use fitgrad_common::policy::{Network, Policy, Tabular, gaussian::Gaussian, images::Image, scaling::Scaling};
use fitgrad_common::spaces::{Actions, Axis, Part, Table, VectorSpaces};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::layers::{Activation, Shape};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use std::{io::Write, path::Path, sync::Arc};

/// The newest version of the format. A file has the first version that can express its policy.
const VERSION: u32 = 3;
/// The one metadata key. With several, their order in the file would vary from run to run.
const KEY: &str = "fitgrad";

#[derive(Serialize, Deserialize)]
struct Header<T> {
    version: u32,
    policy: T,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sample: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    columns: Option<Schema>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trained_on: Option<Fingerprint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    discount: Option<f64>,
}

/// A policy, with what its file says of it.
#[derive(Clone)]
pub struct Stored {
    /// The policy.
    pub policy: Policy,
    /// Whether its randomness is part of the answer, so that its likeliest action would not do.
    pub must_be_sampled: bool,
    /// The columns of the log that it was trained from.
    pub schema: Option<Schema>,
    /// That log's episodes, if it was made to do well on them.
    pub trained_on: Option<Fingerprint>,
    /// The discount that it was trained for, if its user chose one.
    pub discount: Option<f64>,
    rows: Option<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Layout {
    Tabular {
        states: Vec<String>,
        actions: Vec<String>,
        grid_columns: Option<u32>,
    },
    Network {
        spaces: Flat,
        hidden: Vec<usize>,
        #[serde(flatten)]
        since_2: Option<Since2>,
        #[serde(flatten)]
        since_3: Option<Box<Since3>>,
    },
}

#[derive(Serialize, Deserialize)]
struct Flat {
    axes: Vec<Axis>,
    actions: Actions,
}

/// What format 2 adds to a network. Its defaults are what format 1 means.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Since2 {
    parts: Vec<Part>,
    activation: Activation,
    gaussian: Gaussian,
}

/// What format 3 adds.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Since3 {
    form: Option<Form>,
    units: Vec<Option<Unit>>,
    images: Vec<Image>,
}

/// The name and the shape of each of a network's layers and convolutions, in the order of its parameters.
fn named_shapes(network: &Network) -> Vec<(String, Shape)> {
    let layers = network.shapes().into_iter().enumerate().map(|(i, shape)| (i.to_string(), shape));
    layers.chain(network.stages().enumerate().map(|(i, stage)| (format!("image.{i}"), stage.shape()))).collect()
}

/// A name, a type, a shape and the bytes.
type Tensor = (String, Dtype, Vec<usize>, Vec<u8>);

fn singles(name: String, shape: Vec<usize>, values: &[f32]) -> Tensor {
    (name, Dtype::F32, shape, values.iter().flat_map(|x| x.to_le_bytes()).collect())
}

fn of_network(policy: &Network) -> (Layout, Vec<Tensor>) {
    let VectorSpaces { axes, actions, parts, form } = policy.spaces.clone();
    let since_3 = Since3 { form, units: policy.units.clone(), images: policy.images.clone() };
    let since_3 =
        Some(Box::new(since_3)).filter(|added| **added != Since3::default() || matches!(actions, Actions::Factored { .. }));
    let Scaling { shift, scale } = &policy.scaling;
    let narrow_shift: Vec<f32> = shift.iter().map(|&x| x as f32).collect();
    let is_narrow = narrow_shift.iter().zip(shift).all(|(&narrow, &wide)| f64::from(narrow) == wide);
    let since_2 = Some(Since2 { parts, activation: policy.activation, gaussian: policy.gaussian })
        .filter(|additions| *additions != Since2::default() || !is_narrow || since_3.is_some());
    let mut tensors = vec![
        match since_2 {
            Some(_) => ("shift".into(), Dtype::F64, vec![axes.len()], shift.iter().flat_map(|x| x.to_le_bytes()).collect()),
            None => singles("shift".into(), vec![axes.len()], &narrow_shift),
        },
        singles("scale".into(), vec![axes.len()], scale),
        singles("log_deviation".into(), vec![policy.deviation_count()], policy.log_deviations()),
    ];
    let mut left = &policy.parameters[..];
    for (i, shape) in named_shapes(policy) {
        let values = left.split_off(..shape.size()).expect("parameters match the shapes");
        let (weights, rest) = values.split_at(shape.inputs * shape.outputs);
        tensors.push(singles(format!("weight.{i}"), vec![shape.inputs, shape.outputs], weights));
        for (name, row) in ["bias", "gain"].iter().zip(rest.chunks_exact(shape.outputs)) {
            tensors.push(singles(format!("{name}.{i}"), vec![shape.outputs], row));
        }
    }
    (Layout::Network { spaces: Flat { axes, actions }, hidden: policy.hidden.clone(), since_2, since_3 }, tensors)
}

/// Writes a table as CSV if `path` ends in `.csv`, and any policy if it ends in `.safetensors`, whole or not at all.
pub fn save_policy(policy: &Policy, path: &Path) -> Result<()> {
    Stored::new(policy.clone(), false).save(path)
}

/// Opens a run folder, a safetensors file or a table of probabilities.
pub fn load_policy(path: &Path) -> Result<Policy> {
    Stored::open(path).map(|stored| stored.policy)
}

impl Stored {
    /// A policy that has no file yet.
    pub fn new(policy: Policy, must_be_sampled: bool) -> Self {
        Self { policy, must_be_sampled, schema: None, trained_on: None, discount: None, rows: None }
    }

    /// Which parameter each row of its CSV file is. Other files have the parameters in order.
    pub fn rows(&self) -> Vec<usize> {
        self.rows.clone().unwrap_or_else(|| (0..self.policy.parameter_count()).collect())
    }

    /// As [`save_policy`].
    pub fn save(&self, path: &Path) -> Result<()> {
        match (&self.policy, crate::tables::extension(path).as_str()) {
            (_, "safetensors") => self.save_tensors(path),
            (Policy::Tabular(policy), "csv") => policy_table::write(policy, path),
            _ => refuse!("{} must end in .safetensors, or for a table in .csv", path.display()),
        }
    }

    fn save_tensors(&self, path: &Path) -> Result<()> {
        let (layout, tensors) = match &self.policy {
            Policy::Tabular(policy) => {
                let Table { states, actions, pairs, grid_columns, .. } = (*policy.table).clone();
                let probabilities = policy.probabilities.iter().flat_map(|p| p.to_le_bytes()).collect();
                let codes = pairs.iter().flat_map(|&(state, action)| [state, action]).flat_map(u32::to_le_bytes).collect();
                let tensors = vec![
                    ("probabilities".into(), Dtype::F64, vec![policy.layers(), pairs.len()], probabilities),
                    ("pairs".into(), Dtype::U32, vec![pairs.len(), 2], codes),
                ];
                (Layout::Tabular { states, actions, grid_columns }, tensors)
            }
            Policy::Network(policy) => of_network(policy),
        };
        let version = match layout {
            Layout::Network { since_3: Some(_), .. } => 3,
            Layout::Network { since_2: Some(_), .. } => 2,
            _ => 1,
        };
        let (columns, trained_on) = (self.schema.clone(), self.trained_on.clone());
        let header =
            Header { version, policy: layout, sample: self.must_be_sampled, columns, trained_on, discount: self.discount };
        let header = serde_json::to_string(&header).or_fail(path.display())?;
        let views = tensors.iter().map(|(name, kind, shape, bytes)| Ok((name, TensorView::new(*kind, shape.clone(), bytes)?)));
        let bytes = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some([(KEY.to_owned(), header)].into())))
            .or_fail(path.display())?;
        atomic(path, |file| file.write_all(&bytes)).or_fail(path.display())
    }

    /// As [`load_policy`].
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_beside(path, &[])
    }

    /// The same beside a log, whose `columns` a table of probabilities may have too.
    pub fn open_beside(path: &Path, columns: &[String]) -> Result<Self> {
        if path.is_dir() {
            return Self::open(&path.join("policy.safetensors"));
        }
        if crate::tables::extension(path) != "safetensors" {
            let (table, rows, schema) = policy_table::read(path, columns)?;
            let is_same = |twin: &Self| {
                let near = |own: &Tabular| own.probabilities.iter().zip(&table.probabilities).all(|(a, b)| (a - b).abs() < 1e-9);
                matches!(&twin.policy, Policy::Tabular(own) if own.table.states == table.table.states && near(own))
            };
            // A run folder has its table in both forms, and only one can remember its log.
            let twin = Self::open(&path.with_extension("safetensors")).ok().filter(is_same);
            let (schema, trained_on) = twin.map_or((schema, None), |twin| (twin.schema, twin.trained_on));
            return Ok(Self { rows: Some(rows), schema, trained_on, ..Self::new(Policy::Tabular(table), false) });
        }
        std::fs::read(path).or_refuse("cannot read it").and_then(|bytes| decode(&bytes)).or_refuse(path.display())
    }
}

fn decode(bytes: &[u8]) -> Result<Stored> {
    const DAMAGED: &str = "not a policy, or a damaged one";
    let (tensors, (_, metadata)) =
        (SafeTensors::deserialize(bytes).or_refuse(DAMAGED)?, SafeTensors::read_metadata(bytes).or_refuse(DAMAGED)?);
    let Some(header) = metadata.metadata().as_ref().and_then(|metadata| metadata.get(KEY)) else {
        refuse!("fitgrad did not write this file");
    };
    let header: Header<serde_json::Value> = serde_json::from_str(header).or_refuse(DAMAGED)?;
    if !(1..=VERSION).contains(&header.version) {
        refuse!("the policy has format {}, and this fitgrad reads up to format {VERSION}; upgrade fitgrad", header.version);
    }
    let data = |name: &str| tensors.tensor(name).map(|tensor| tensor.data()).or_refuse(DAMAGED);
    let floats = |name: &str, count: usize| -> Result<Vec<f32>> {
        let values: Vec<f32> = data(name)?.as_chunks().0.iter().map(|x| f32::from_le_bytes(*x)).collect();
        if values.len() != count {
            refuse!("{DAMAGED}: `{name}` has the wrong size");
        }
        Ok(values)
    };
    let policy = match serde_json::from_value(header.policy).or_refuse(DAMAGED)? {
        Layout::Tabular { states, actions, grid_columns } => {
            let codes: Vec<u32> = data("pairs")?.as_chunks().0.iter().map(|x| u32::from_le_bytes(*x)).collect();
            let pairs: Vec<(u32, u32)> = codes.as_chunks().0.iter().map(|&[state, action]| (state, action)).collect();
            let probabilities: Vec<f64> = data("probabilities")?.as_chunks().0.iter().map(|x| f64::from_le_bytes(*x)).collect();
            let known = |&(state, action): &(u32, u32)| (state as usize) < states.len() && (action as usize) < actions.len();
            let sound = pairs.is_sorted_by(|a, b| a < b) && pairs.iter().all(known) && probabilities.iter().all(|p| *p >= 0.0);
            if !sound || probabilities.is_empty() || !probabilities.len().is_multiple_of(pairs.len()) {
                refuse!("{DAMAGED}: its pairs and probabilities disagree");
            }
            let table = Table { grid_columns, ..Table::new(states, actions, pairs) };
            if table.rows().any(|row| row.is_empty()) {
                refuse!("{DAMAGED}: a state has no action");
            }
            Policy::Tabular(Tabular { table: Arc::new(table), probabilities })
        }
        Layout::Network { spaces, hidden, since_2, since_3 } => {
            if since_2.is_some() != (header.version >= 2) || since_3.is_some() != (header.version >= 3) {
                refuse!("{DAMAGED}: its description is not of format {}", header.version);
            }
            let shift: Vec<f64> = match since_2 {
                Some(_) => data("shift")?.as_chunks().0.iter().map(|x| f64::from_le_bytes(*x)).collect(),
                None => floats("shift", spaces.axes.len())?.into_iter().map(f64::from).collect(),
            };
            let Since2 { parts, activation, gaussian } = since_2.unwrap_or_default();
            let Since3 { form, units, images } = *since_3.unwrap_or_default();
            let spaces = VectorSpaces { axes: spaces.axes, actions: spaces.actions, parts, form };
            spaces.check()?;
            if !Image::are_sound(&images, spaces.axes.len()) || ![0, spaces.actions.bounds().len()].contains(&units.len()) {
                refuse!("{DAMAGED}: its images or the units of its actions do not fit its spaces");
            }
            if hidden.iter().any(|width| !(1..=MOST_PARAMETERS).contains(width)) || shift.len() != spaces.axes.len() {
                refuse!("{DAMAGED}: a layer or the scaling has the wrong size");
            }
            let scaling = Scaling { shift, scale: floats("scale", spaces.axes.len())? };
            let mut network = Network { spaces, scaling, hidden, activation, gaussian, parameters: Vec::new(), images, units };
            for (i, shape) in named_shapes(&network) {
                network.parameters.extend(floats(&format!("weight.{i}"), shape.inputs * shape.outputs)?);
                network.parameters.extend(floats(&format!("bias.{i}"), shape.outputs)?);
                if shape.has_gain() {
                    network.parameters.extend(floats(&format!("gain.{i}"), shape.outputs)?);
                }
            }
            network.parameters.extend(floats("log_deviation", network.deviation_count())?);
            Policy::Network(network)
        }
    };
    if !policy.is_finite() {
        refuse!("{DAMAGED}: a parameter is not finite");
    }
    if let (Policy::Network(network), Some(schema)) = (&policy, &header.columns)
        && schema.states.iter().map(|field| field.axes().len()).sum::<usize>() != network.spaces.axes.len()
    {
        refuse!("{DAMAGED}: its columns do not fit its inputs");
    }
    Ok(Stored {
        schema: header.columns,
        trained_on: header.trained_on,
        discount: header.discount,
        ..Stored::new(policy, header.sample)
    })
}
