//! Episodes as a critic sees them: with the step as an input if there is a horizon, and with returns to regress on.

use super::features::Features;
use super::scaling::learn_scaling;
use crate::problem::{Class, Problem};
use fitgrad_common::Result;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::spaces::{Axis, VectorSpaces};
use fitgrad_numerics::vector::extent;
use std::borrow::Cow;

pub(super) struct Timeline<'a> {
    pub episodes: &'a Episodes,
    pub observations: Cow<'a, [f32]>,
    spaces: VectorSpaces,
    pub discount: f64,
    /// Whether nothing follows each episode.
    pub ended: Vec<bool>,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(problem: &Problem, spaces: &VectorSpaces, episodes: &'a Episodes) -> Self {
        let (steps, objective, mut spaces) = (episodes.vector(), problem.objective, spaces.clone());
        let mut observations = Cow::from(&steps.observations[..]);
        if objective.horizon.is_some() {
            let times = episodes.lengths.iter().flat_map(|&length| 0..=length);
            observations = steps
                .observations
                .chunks_exact(spaces.axes.len())
                .zip(times)
                .flat_map(|(row, t)| row.iter().copied().chain([t as f32]))
                .collect();
            spaces.axes.push(Axis::Real(None));
        }
        let ended = steps
            .terminated
            .iter()
            .zip(&episodes.lengths)
            .map(|(&ended, &length)| ended || objective.horizon.is_some_and(|end| length >= end));
        // Fitted iteration needs a contraction, so undiscounted episodes are discounted over several of their lengths.
        let length = steps.probabilities.len() as f64 / episodes.lengths.len() as f64;
        let discount = if objective.total().is_finite() { objective.discount } else { 1.0 - 0.3 / length.clamp(30.0, 300.0) };
        Self { episodes, observations, spaces, discount, ended: ended.collect() }
    }

    /// The number of axes of an observation.
    pub(super) fn axes(&self) -> usize {
        self.spaces.axes.len()
    }

    /// Features that are scaled to these observations.
    pub(super) fn features(&self, class: &Class, heads: usize, seed: u64) -> Result<Features> {
        Features::new(class, &self.spaces, learn_scaling(&self.spaces.axes, &self.observations), heads, seed)
    }

    /// The range of Q when steps pay `pay`. What only last steps pay is earned once.
    pub(super) fn value_range(&self, problem: &Problem, pay: &[f64]) -> (f64, f64) {
        let episodes = || spans(&self.episodes.lengths).zip(&self.ended);
        let going =
            extent(episodes().flat_map(|(span, &ended)| &pay[span.start..span.end - usize::from(ended)]).copied().chain([0.0]));
        let last = extent(episodes().filter(|(_, ended)| **ended).map(|(span, _)| pay[span.end - 1]).chain([0.0]));
        let total = problem.objective.total().min(1.0 / (1.0 - self.discount));
        (going.0 * total + last.0, going.1 * total + last.1)
    }

    /// Multi-step returns: G = pay + γ(V' + trace' × (G' - Q')), clipped to `range`. `values` has V of each observation,
    /// and `onward(step)` gives a step's trace and Q.
    #[inline]
    pub(super) fn returns(
        &self,
        pay: &[f64],
        values: &[f64],
        range: (f64, f64),
        onward: impl Fn(usize, usize) -> (f64, f64),
    ) -> Vec<f64> {
        let mut returns = vec![0.0; pay.len()];
        for (episode, span) in spans(&self.episodes.lengths).enumerate() {
            let mut later = if self.ended[episode] { 0.0 } else { values[span.end + episode] };
            for step in span.rev() {
                returns[step] = (pay[step] + self.discount * later).max(range.0).min(range.1);
                let (trace, value) = onward(step, step + episode);
                later = values[step + episode] + trace * (returns[step] - value);
            }
        }
        returns
    }
}
