//! The randomness behind an episode's actions, which an exploring order holds for several steps at a time.
//!
//! A hold lasts n steps or more with probability 3/n, much as in εz-greedy (Dabney, Ostrovski and Barreto, 2021). So each
//! doubling of the length has about an equal share of the time.

use fitgrad_common::random::Random;
use rand::{RngExt, SeedableRng};

/// The fewest steps of a hold. Shorter ones differ little from fresh noise, which other episodes have.
const SHORTEST: f64 = 3.0;

/// The stream that the last action was drawn from, and for how many more steps it is used.
#[derive(Default)]
pub(super) struct Noise(Option<(Random, u32)>);

impl Noise {
    /// Shows `act` the stream to draw an action from, which is the same for at most `longest` steps in a row.
    #[inline]
    pub(super) fn draw<T>(&mut self, longest: u32, random: &mut Random, act: impl FnOnce(&mut Random) -> T) -> T {
        if longest <= 1 {
            return act(random);
        }
        self.0.take_if(|(_, left)| *left == 0);
        let (held, left) =
            self.0.get_or_insert_with(|| (Random::from_rng(random), ((SHORTEST / random.random::<f64>()) as u32).min(longest)));
        *left -= 1;
        act(&mut held.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, stream};

    #[test]
    fn a_hold_lasts_n_steps_or_more_three_times_in_n_up_to_the_longest() {
        for longest in [1, 16] {
            let (mut noise, mut random) = (Noise::default(), stream(0, Purpose::Episode, 0));
            let draws: Vec<u64> = (0..100_000).map(|_| noise.draw(longest, &mut random, |stream| stream.random())).collect();
            let lengths: Vec<usize> = draws.chunk_by(|a, b| a == b).map(<[u64]>::len).collect();
            for n in [1, 2, 5, 16, 17] {
                let share = lengths.iter().filter(|&&length| length >= n).count() as f64 / lengths.len() as f64;
                assert!((share * (n as f64 / 3.0).max(1.0) - f64::from(n <= longest as usize)).abs() < 0.08, "{n}: {share}");
            }
        }
    }
}
