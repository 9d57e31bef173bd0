//! Named, portable random streams.

use rand::{RngExt, SeedableRng};

/// The generator behind every random choice. Its output is fixed by its published definition.
pub type Random = rand_xoshiro::Xoshiro256PlusPlus;

/// What a stream is for. Streams of different purposes are unrelated.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// One episode: its start, actions and transitions.
    Episode = 1,
    /// A policy's first parameters.
    Parameters,
    /// Random features.
    Features,
    /// The learner's choices in one update.
    Update,
    /// One resampling of the data.
    Resample,
}

/// The stream that depends on these three alone.
#[inline]
pub fn stream(seed: u64, purpose: Purpose, index: u64) -> Random {
    let scramble = |x: u64| {
        let x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        x ^ (x >> 32)
    };
    Random::seed_from_u64(scramble(scramble(scramble(seed).wrapping_add(purpose as u64)).wrapping_add(index)))
}

/// A standard normal draw.
pub fn normal(random: &mut Random) -> f64 {
    random.sample(rand_distr::StandardNormal)
}

/// An index drawn with the given probabilities. One of probability zero is never drawn.
#[inline]
pub fn choose(probabilities: &[f64], random: &mut Random) -> usize {
    // Counting, unlike searching, has no branch to mispredict.
    let (mut left, mut drawn): (f64, _) = (random.random(), 0);
    for p in probabilities {
        left -= p;
        drawn += usize::from(left >= 0.0);
    }
    if drawn < probabilities.len() { drawn } else { probabilities.iter().rposition(|&p| p > 0.0).unwrap_or(0) }
}

/// Draws indices in proportion to some weights, in logarithmic time.
pub struct WeightedSampler(Vec<f64>);

impl WeightedSampler {
    /// There must be at least one of the `weights`.
    pub fn new(mut weights: Vec<f64>) -> Self {
        (1..weights.len()).for_each(|i| weights[i] += weights[i - 1]);
        Self(weights)
    }

    /// One index.
    pub fn draw(&self, random: &mut Random) -> usize {
        let level = random.random::<f64>() * self.0[self.0.len() - 1];
        self.0.partition_point(|&sum| sum <= level).min(self.0.len() - 1)
    }
}
