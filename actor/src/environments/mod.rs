//! The built-in environments, and the traits for those that run elsewhere.

pub mod control;
mod grids;

use fitgrad_common::error::unknown;
use fitgrad_common::files::extension;
use fitgrad_common::model::Model;
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::VectorSpaces;
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Result, refuse};
use std::{path::Path, sync::Arc};

/// The names of the built-in environments.
pub const NAMES: [&str; 8] = [
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "CliffWalking-v1",
    "Taxi-v4",
    "CartPole-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "Pendulum-v1",
];

/// The recipe for a built-in, a model file, or `gym:ID`.
pub fn recipe(name: &str) -> Result<Recipe> {
    let model = match name {
        "FrozenLake-v1" => grids::lake(&grids::SMALL_LAKE, 100),
        "FrozenLake8x8-v1" => grids::lake(&grids::LARGE_LAKE, 200),
        "CliffWalking-v1" => grids::cliff(),
        "Taxi-v4" => grids::taxi(),
        _ if NAMES.contains(&name) => return Ok(Recipe::Control(name.to_owned())),
        _ if name.starts_with("gym:") => return Ok(Recipe::Hosted(Hosted { id: name[4..].to_owned(), ..Hosted::default() })),
        _ if Path::new(name).is_file() || ["csv", "tsv", "parquet"].contains(&extension(name.as_ref()).as_str()) => {
            Model::read(name.as_ref())
        }
        _ => return Err(unknown("environment", name, &NAMES)),
    };
    Ok(Recipe::Model(Arc::new(model?)))
}

/// What a simulator shows after a reset or a step.
#[derive(Default)]
pub struct View {
    /// The observation, flattened.
    pub observation: Vec<f64>,
    /// The signals of the step.
    pub signals: Vec<f64>,
    /// Whether each action is allowed. Empty if all are.
    pub mask: Vec<bool>,
    /// Whether the episode terminated.
    pub terminated: bool,
    /// Whether the episode was cut short.
    pub truncated: bool,
}

/// An environment that runs one episode at a time, outside Rust.
pub trait Simulator {
    /// Its spaces, its signals and its time limit.
    fn describe(&self) -> (VectorSpaces, Vec<Signal>, Option<u32>);
    /// Whether it gives action masks.
    fn has_masks(&self) -> bool;
    /// Starts an episode that depends on `seed` alone.
    fn reset(&mut self, seed: u32, view: &mut View) -> Result<()>;
    /// Takes a discrete action's position, or a continuous action within its bounds.
    fn step(&mut self, action: &[f32], view: &mut View) -> Result<()>;
}

/// Makes the simulators behind `gym:` names.
pub type Host = fn(&Hosted) -> Result<Box<dyn Simulator>>;

/// The [`Host`] of a program without Python.
pub fn no_host(hosted: &Hosted) -> Result<Box<dyn Simulator>> {
    refuse!(
        "`gym:{}` needs the Python package: run `pip install .` in the checkout, and use the `fitgrad` that it installs",
        hosted.id
    )
}
