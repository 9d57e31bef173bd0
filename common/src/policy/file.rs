//! Policies as safetensors files.

use super::{Network, Policy, Tabular, scaling::Scaling};
use crate::error::Context;
use crate::files::atomic;
use crate::spaces::{Table, VectorSpaces};
use crate::{Result, refuse};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use std::{io::Write, path::Path, sync::Arc};

/// The version of the format. A change to the layout needs a new one, and a reader for this one.
const VERSION: u32 = 1;
/// The one metadata key. With several, their order in the file would vary from run to run.
const KEY: &str = "fitgrad";

#[derive(Serialize, Deserialize)]
struct Header<T> {
    version: u32,
    policy: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Layout {
    Tabular { states: Vec<String>, actions: Vec<String>, grid_columns: Option<u32> },
    Network { spaces: VectorSpaces, hidden: Vec<usize> },
}

impl Policy {
    /// Writes `policy.safetensors`, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let floats = |name: String, shape: Vec<usize>, values: &[f32]| {
            (name, Dtype::F32, shape, values.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<u8>>())
        };
        let (layout, tensors) = match self {
            Self::Tabular(policy) => {
                let Table { states, actions, pairs, grid_columns, .. } = (*policy.table).clone();
                let probabilities = policy.probabilities.iter().flat_map(|p| p.to_le_bytes()).collect();
                let codes = pairs.iter().flat_map(|&(state, action)| [state, action]).flat_map(u32::to_le_bytes).collect();
                let tensors = vec![
                    ("probabilities".into(), Dtype::F64, vec![policy.layers(), pairs.len()], probabilities),
                    ("pairs".into(), Dtype::U32, vec![pairs.len(), 2], codes),
                ];
                (Layout::Tabular { states, actions, grid_columns }, tensors)
            }
            Self::Network(policy) => {
                let rows = [
                    ("shift", &policy.scaling.shift[..]),
                    ("scale", &policy.scaling.scale),
                    ("log_deviation", policy.log_deviations()),
                ];
                let mut tensors: Vec<_> = rows.iter().map(|(name, row)| floats(name.to_string(), vec![row.len()], row)).collect();
                for (i, (weights, biases)) in policy.layers().into_iter().enumerate() {
                    tensors.push(floats(format!("weight.{i}"), vec![weights.len() / biases.len(), biases.len()], weights));
                    tensors.push(floats(format!("bias.{i}"), vec![biases.len()], biases));
                }
                (Layout::Network { spaces: policy.spaces.clone(), hidden: policy.hidden.clone() }, tensors)
            }
        };
        let header = serde_json::to_string(&Header { version: VERSION, policy: layout }).or_fail(path.display())?;
        let views = tensors.iter().map(|(name, kind, shape, bytes)| Ok((name, TensorView::new(*kind, shape.clone(), bytes)?)));
        let bytes = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some([(KEY.to_owned(), header)].into())))
            .or_fail(path.display())?;
        atomic(path, |file| file.write_all(&bytes)).or_fail(path.display())
    }

    /// Writes a table as CSV if `path` ends in `.csv`, and any policy if it ends in `.safetensors`.
    pub fn save_as(&self, path: &Path) -> Result<()> {
        match (self, crate::files::extension(path).as_str()) {
            (_, "safetensors") => self.save(path),
            (Self::Tabular(policy), "csv") => policy.write_csv(path),
            _ => refuse!("{} must end in .safetensors, or for a table in .csv", path.display()),
        }
    }

    /// Opens a run folder, a safetensors file or a table of probabilities.
    ///
    /// Also returns which parameter each row of a table is, and for other files the parameters in order.
    pub fn load_with_rows(path: &Path) -> Result<(Self, Vec<usize>)> {
        if path.is_dir() {
            return Self::load_with_rows(&path.join("policy.safetensors"));
        }
        if crate::files::extension(path) != "safetensors" {
            return Tabular::read_csv(path).map(|(policy, rows)| (Self::Tabular(policy), rows));
        }
        let policy =
            std::fs::read(path).or_refuse("cannot read it").and_then(|bytes| decode(&bytes)).or_refuse(path.display())?;
        let rows = (0..policy.parameter_count()).collect();
        Ok((policy, rows))
    }

    /// Opens a run folder, a safetensors file or a table of probabilities.
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_with_rows(path).map(|(policy, _)| policy)
    }
}

fn decode(bytes: &[u8]) -> Result<Policy> {
    const DAMAGED: &str = "not a policy, or a damaged one";
    let (tensors, (_, metadata)) =
        (SafeTensors::deserialize(bytes).or_refuse(DAMAGED)?, SafeTensors::read_metadata(bytes).or_refuse(DAMAGED)?);
    let Some(header) = metadata.metadata().as_ref().and_then(|metadata| metadata.get(KEY)) else {
        refuse!("fitgrad did not write this file");
    };
    let header: Header<serde_json::Value> = serde_json::from_str(header).or_refuse(DAMAGED)?;
    if header.version != VERSION {
        refuse!("the policy has format {}, and this fitgrad reads format {VERSION}; upgrade fitgrad", header.version);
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
        Layout::Network { spaces, hidden } => {
            spaces.check()?;
            if hidden.contains(&0) {
                refuse!("{DAMAGED}: a layer is empty");
            }
            let scaling = Scaling { shift: floats("shift", spaces.axes.len())?, scale: floats("scale", spaces.axes.len())? };
            let mut network = Network { spaces, scaling, hidden, parameters: Vec::new() };
            for (i, (inputs, outputs)) in network.shapes().into_iter().enumerate() {
                network.parameters.extend(floats(&format!("weight.{i}"), inputs.saturating_mul(outputs))?);
                network.parameters.extend(floats(&format!("bias.{i}"), outputs)?);
            }
            network.parameters.extend(floats("log_deviation", network.deviation_count())?);
            Policy::Network(network)
        }
    };
    if !policy.is_finite() {
        refuse!("{DAMAGED}: a parameter is not finite");
    }
    Ok(policy)
}
