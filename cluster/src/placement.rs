//! Which actor holds each episode that is paused between two orders, and in which of its simulators.

use std::collections::{BTreeMap, BTreeSet};

/// Where an episode is paused.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub actor: u64,
    pub simulator: u32,
}

#[derive(Default)]
pub(super) struct Homes {
    /// By the number of the episode.
    homes: BTreeMap<u64, Home>,
    /// The simulators of each actor that hold one.
    occupied: BTreeMap<u64, BTreeSet<u32>>,
}

impl Homes {
    pub(super) fn of(&self, episode: u64) -> Option<Home> {
        self.homes.get(&episode).copied()
    }

    /// How many episodes an `actor` holds.
    pub(super) fn count(&self, actor: u64) -> usize {
        self.occupied.get(&actor).map_or(0, BTreeSet::len)
    }

    /// The first of an `actor`'s simulators that holds none. It may have yet to be made.
    pub(super) fn free_simulator(&self, actor: u64) -> u32 {
        let Some(occupied) = self.occupied.get(&actor) else { return 0 };
        occupied.iter().zip(0..).find(|(taken, number)| *taken != number).map_or(occupied.len() as u32, |(_, number)| number)
    }

    pub(super) fn insert(&mut self, episode: u64, home: Home) {
        self.homes.insert(episode, home);
        self.occupied.entry(home.actor).or_default().insert(home.simulator);
    }

    pub(super) fn remove(&mut self, episode: u64) {
        if let Some(Home { actor, simulator }) = self.homes.remove(&episode) {
            self.occupied.entry(actor).or_default().remove(&simulator);
        }
    }

    /// Forgets all that an `actor` holds.
    pub(super) fn evict(&mut self, actor: u64) {
        if self.occupied.remove(&actor).is_some() {
            self.homes.retain(|_, home| home.actor != actor);
        }
    }
}
