//! The built-in environments, and the trait for all others.

pub mod control;
mod grids;
mod interface;

pub use interface::{Description, Environment, Seat};

use fitgrad_common::error::unknown;
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Result, refuse};
use std::sync::Arc;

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

/// The recipe for a built-in, or `gym:ID`.
pub fn recipe(name: &str) -> Result<Recipe> {
    let model = match name {
        "FrozenLake-v1" => grids::lake(&grids::SMALL_LAKE, 100),
        "FrozenLake8x8-v1" => grids::lake(&grids::LARGE_LAKE, 200),
        "CliffWalking-v1" => grids::cliff(),
        "Taxi-v4" => grids::taxi(),
        _ if NAMES.contains(&name) => return Ok(Recipe::Control(name.to_owned())),
        _ if name.starts_with("gym:") => return Ok(Recipe::Hosted(Hosted { id: name[4..].to_owned(), ..Hosted::default() })),
        _ => return Err(unknown("environment", name, &NAMES)),
    };
    Ok(Recipe::Model(Arc::new(model?)))
}

/// Makes the environments that are not built in. Each actor calls it for a copy of its own.
pub type Host = Arc<dyn Fn(&Hosted) -> Result<Box<dyn Environment>> + Send + Sync>;

/// The [`Host`] of a program without Python.
pub fn no_host(hosted: &Hosted) -> Result<Box<dyn Environment>> {
    refuse!(
        "`gym:{}` needs the Python package: run `pip install .` in the checkout, and use the `fitgrad` that it installs",
        hosted.id
    )
}
