//! The randomness behind an episode's actions, which an exploring order holds for several steps at a time.

use fitgrad_common::random::Random;
use rand::{RngExt, SeedableRng};

/// The stream that the last action was drawn from, if it may be used again.
#[derive(Default)]
pub(super) struct Noise(Option<Random>);

impl Noise {
    /// Shows `act` the stream to draw an action from. With a `hold` over 1, that is the same as last time but for one time in `hold`.
    #[inline]
    pub(super) fn draw<T>(&mut self, hold: u32, random: &mut Random, act: impl FnOnce(&mut Random) -> T) -> T {
        if hold <= 1 {
            return act(random);
        }
        self.0.take_if(|_| random.random_ratio(1, hold));
        act(&mut self.0.get_or_insert_with(|| Random::from_rng(random)).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, stream};

    #[test]
    fn noise_is_held_for_as_long_as_was_ordered() {
        for hold in [1, 16] {
            let (mut noise, mut random) = (Noise::default(), stream(0, Purpose::Episode, 0));
            let mut draws: Vec<u64> = (0..32_000).map(|_| noise.draw(hold, &mut random, |stream| stream.random())).collect();
            draws.dedup();
            assert!((32_000.0 / draws.len() as f64 / f64::from(hold) - 1.0).abs() < 0.1);
        }
    }
}
