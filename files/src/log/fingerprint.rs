//! Recognises the episodes that a policy was trained on, in any format and order, and among others.

use fitgrad_common::episodes::{Episodes, Steps, spans};
use fitgrad_common::spaces::Spaces;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

/// The most episodes that are remembered.
const KEPT: usize = 256;
/// Logs overlap if at least this share of the new one's episodes seem to be the old one's.
const LEAST_SHARE: f64 = 0.05;

/// Hashes of a log's episodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The sum of all.
    whole: u64,
    episodes: u64,
    /// The least of those that occur once.
    sample: Vec<u64>,
    /// How many occur once, and twice.
    repeats: [u64; 2],
}

/// Mixes `word` into `hash`. It is stored, so it cannot be a library's hash, which may change.
fn mixed(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15 + 1;
    (product >> 64) as u64 ^ product as u64
}

/// The hash of each episode's states, actions and rewards, in single precision.
fn hashes(spaces: &Spaces, episodes: &Episodes) -> Vec<u64> {
    let bits = |x: f64| u64::from((x as f32 + 0.0).to_bits());
    let of_text = |hash: u64, text: &str| text.bytes().fold(mixed(hash, 256), |hash, byte| mixed(hash, byte.into()));
    let of_pairs: Vec<u64> = match spaces {
        Spaces::Table(table) => {
            (0..table.pairs.len()).map(|pair| of_text(of_text(0, table.labels(pair).0), table.labels(pair).1)).collect()
        }
        Spaces::Vector(_) => Vec::new(),
    };
    let of_step = |hash: u64, episode: usize, step: usize| match (&episodes.steps, spaces) {
        (Steps::Vector(steps), Spaces::Vector(spaces)) => {
            let (axes, width) = (spaces.axes.len(), spaces.actions.width());
            let state = (0..axes).map(|j| steps.observations.at((step + episode) * axes + j));
            state
                .chain(steps.actions[step * width..][..width].iter().map(|&x| x.into()))
                .fold(hash, |hash, x| mixed(hash, bits(x)))
        }
        _ => mixed(hash, of_pairs[episodes.table().pair[episodes.table().outcomes[step] as usize] as usize]),
    };
    let of_episode = |(episode, span): (usize, std::ops::Range<usize>)| {
        span.fold(0, |hash, step| mixed(of_step(hash, episode, step), bits(episodes.signals(step)[0])))
    };
    spans(&episodes.lengths).enumerate().map(of_episode).collect()
}

impl Fingerprint {
    /// That of `episodes`.
    pub fn new(spaces: &Spaces, episodes: &Episodes) -> Self {
        let (all, mut counts) = (hashes(spaces, episodes), HashMap::<u64, u64>::default());
        all.iter().for_each(|&hash| *counts.entry(hash).or_default() += 1);
        let mut sample: Vec<u64> = counts.iter().filter(|(_, count)| **count == 1).map(|(hash, _)| *hash).collect();
        let repeats = [sample.len(), counts.values().filter(|count| **count == 2).count()].map(|count| count as u64);
        sample.sort_unstable();
        sample.truncate(KEPT);
        Self { whole: all.iter().fold(0, |sum, hash| hash.wrapping_add(sum)), episodes: all.len() as u64, sample, repeats }
    }

    /// Whether `episodes` have more in common with its own than a second log of the same system would.
    pub fn overlaps(&self, spaces: &Spaces, episodes: &Episodes) -> bool {
        let all = hashes(spaces, episodes);
        let known: HashSet<u64> = all.iter().copied().collect();
        let (ratio, once) = (all.len() as f64 / self.episodes as f64, self.repeats[0] as f64);
        let is_same = all.iter().fold(0, |sum, hash| hash.wrapping_add(sum)) == self.whole;
        // By Good and Turing, an episode that occurred once recurs at this rate in a log of the same size.
        let rate = 2.0 * (self.repeats[1] as f64 + f64::from(self.repeats[0] < self.episodes)) / once;
        let expected = self.sample.len() as f64 * (1.0 - (-rate * ratio).exp());
        let excess = self.sample.iter().filter(|hash| known.contains(hash)).count() as f64 - expected;
        // A few short episodes may meet by chance, though none did within the log.
        let luck = 5.0 * expected.sqrt() + if episodes.step_count() < 20 * all.len() { 3.0 } else { 0.0 };
        is_same || excess > luck && excess / self.sample.len() as f64 / ratio >= LEAST_SHARE
    }
}
