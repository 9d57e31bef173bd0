//! What a learner asks of its actors.

use crate::model::Model;
use crate::random::{Purpose, Random, stream};
use rand::Rng;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// How to make an environment. Actors learn this from the learner, so they need no files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Recipe {
    /// A built-in control task, by name.
    Control(String),
    /// A tabular model.
    Model(Arc<Model>),
    /// An environment that the program around fitgrad makes: the Python package, or your own.
    Hosted(Hosted),
}

/// What is asked of that program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosted {
    /// A Gymnasium id, perhaps after `module:`.
    pub id: String,
    /// Keyword arguments, each `name=value`.
    pub arguments: Vec<String>,
    /// The signals to take from `info`, after the reward.
    pub signals: Vec<String>,
    /// A pickled function that makes the environment, in place of the id.
    pub factory: Vec<u8>,
    /// Whether finite spaces are given as vectors too.
    pub as_vectors: bool,
    /// The file to record its first episode in, or empty.
    pub video: String,
}

/// A run of episodes to roll out. An episode depends only on the seed, its number, its policy at each step, the cut and the hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    /// The number of the first episode.
    pub first: u64,
    /// How many episodes.
    pub count: u32,
    /// The step at which each is cut short.
    pub cut: u32,
    /// The most steps for which a network keeps the noise behind its actions. At 1 the episodes are the policy's own.
    pub hold: u32,
    /// The steps that the first episode has already taken, under earlier orders.
    pub taken: u32,
    /// If set, the episodes run one after another and pause once they have taken this many steps in all.
    pub steps: Option<u32>,
}

impl Order {
    /// Whole episodes of the policy itself.
    pub fn new(first: u64, count: u32, cut: u32) -> Self {
        Self { first, count, cut, hold: 1, taken: 0, steps: None }
    }
}

/// Where an actor runs an order that can pause.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Which of its simulators, from 0. The actor makes that one if it is new.
    pub simulator: u32,
    /// The first episode so far, if that simulator does not hold it and must take its steps again.
    pub history: Option<Arc<History>>,
}

/// All that is needed beside its seed to rebuild an episode.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Its actions, as episodes record them.
    pub actions: Vec<f32>,
    /// The checksum of the observation that they led to.
    pub checksum: u32,
}

/// An episode that always fails is replaced by the one whose number is greater by this.
pub const REPLACEMENT: u64 = 1 << 56;

/// Episodes whose numbers differ by up to [`MOST_REPEATS`] times this have the same seed, so two policies can meet the same luck.
pub const REPEAT: u64 = 1 << 44;
/// See [`REPEAT`].
pub const MOST_REPEATS: u64 = 15;

/// The randomness of an `episode` in the run with this `seed`.
#[inline]
pub fn episode_random(seed: u64, episode: u64) -> Random {
    stream(seed, Purpose::Episode, episode & !(MOST_REPEATS * REPEAT))
}

/// The stream of an `episode` in the run with this `seed`, and the seed that it first gives for a simulator's reset.
pub fn episode_stream(seed: u64, episode: u64) -> (Random, u32) {
    let mut random = episode_random(seed, episode);
    let reset = random.next_u32() >> 1;
    (random, reset)
}
