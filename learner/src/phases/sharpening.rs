//! Whether a policy does better without its randomness.
//!
//! A cumulative reward needs none if the observation is a whole state. If it is not, a fixed rule can repeat a mistake for ever.
//! Trials are of the sharpened policy, and the episodes between them are of the random one, so a run compares the two for free.

use fitgrad_numerics::vector::mean_and_error;
use serde::{Deserialize, Serialize};

/// The trials that are compared.
const TRIALS: usize = 8;
/// The random policy's return is a running mean over about this many cohorts of episodes, which is those between two trials.
const MEMORY: f64 = 3.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sharpening {
    random: Option<f64>,
    /// By how much each recent trial beat that.
    leads: Vec<f64>,
}

impl Sharpening {
    /// Takes the mean return of some episodes.
    pub(crate) fn observe(&mut self, mean: f64, is_trial: bool) {
        if is_trial {
            self.leads.extend(self.random.map(|random| mean - random));
            self.leads.drain(..self.leads.len().saturating_sub(TRIALS));
        } else {
            self.random = Some(self.random.map_or(mean, |random| random + (mean - random) / MEMORY));
        }
    }

    /// Whether the trials have been worse by over a standard error.
    pub(crate) fn hurts(&self) -> bool {
        self.leads.len() > 1 && {
            let (lead, error) = mean_and_error(&self.leads);
            lead + error < 0.0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trials_that_are_steadily_worse_show_harm() {
        let hurts = |trials: &[f64]| {
            let mut sharpening = Sharpening::default();
            for &trial in trials {
                sharpening.observe(10.0, false);
                sharpening.observe(trial, true);
            }
            sharpening.hurts()
        };
        assert!(hurts(&[4.0, 6.0, 5.0]));
        assert!(!hurts(&[10.0, 10.0]) && !hurts(&[0.0]) && !hurts(&[2.0, 17.0, 9.0]));
    }
}
