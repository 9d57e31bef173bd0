//! Which side of a run is waiting for the other.

use std::time::Duration;

/// The shares are of about this many of the last seconds.
const MEMORY: f64 = 5.0;

/// The recent shares of their time that the learner and the actors have spent waiting.
#[derive(Clone, Copy, Default)]
pub struct Waiting {
    /// The learner's, for episodes.
    pub learner: f64,
    /// The mean actor's, for an order.
    pub actors: f64,
    seconds: f64,
}

impl Waiting {
    /// Takes a `time` in which the learner waited or did not, and this share of `actors` did.
    pub(super) fn add(&mut self, time: Duration, learner: bool, actors: f64) {
        self.seconds = self.seconds * (-time.as_secs_f64() / MEMORY).exp() + time.as_secs_f64();
        let share = time.as_secs_f64() / self.seconds.max(1e-9);
        self.learner += share * (f64::from(learner) - self.learner);
        self.actors += share * (actors - self.actors);
    }
}

impl std::fmt::Display for Waiting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (who, share) =
            if self.learner >= self.actors { ("learner waits", self.learner) } else { ("actors wait", self.actors) };
        write!(formatter, "{who} {:.0}%", 100.0 * share)
    }
}
