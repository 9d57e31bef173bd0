//! Imitation of vectors: F = -KL(d ‖ q), whose shadow reward is log(q/d).
//!
//! Training takes that ratio from a classifier, as AIRL does (Fu, Luo and Levine, 2018). The value that is reported cannot
//! rest on what the policy was trained to fool, so it takes the ratio of two kernel estimates.

use super::classifier::Classifier;
use super::similarity::{Similarity, neighbourly_factors};
use super::{Coordinates, Memory, Plane, Sample, Sampled, Weighing};
use crate::learning::Learning;
use crate::objective::Objective;
use crate::utility::divergence::UNIFORM_SHARE;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::random::Random;
use std::sync::Arc;

/// The most demonstrated points that the classifier learns from,
const CLASSIFIED: usize = 20_000;
/// and that the kernel compares with.
const COMPARED: usize = 2048;
/// The kernel's bandwidth reaches this share of those.
const NEIGHBOUR_SHARE: f64 = 0.01;

/// The imitation of some demonstrations.
pub struct Imitation {
    /// The demonstrations.
    pub episodes: Arc<Episodes>,
    /// Whether they have actions.
    pub has_actions: bool,
    coordinates: Coordinates,
    classifier: Classifier,
    classified: Sample,
    /// q under γᵗ, and under the weights of training.
    compared: [Sample; 2],
    factors: Vec<f32>,
}

/// The points of `episodes`, each followed by whether its step terminated.
fn flagged(coordinates: &Coordinates, episodes: &Episodes) -> Vec<f32> {
    /// As large as a flag of the observation.
    const RAISED: f32 = 35.0;
    let width = coordinates.width();
    let mut points = vec![0.0; episodes.step_count() * (width + 1)];
    let rows = points.chunks_exact_mut(width + 1);
    rows.zip(coordinates.points(episodes).chunks_exact(width)).for_each(|(to, from)| to[..width].copy_from_slice(from));
    for (span, &terminated) in spans(&episodes.lengths).zip(&episodes.vector().terminated) {
        points[span.end * (width + 1) - 1] = RAISED * f32::from(terminated);
    }
    points
}

impl Imitation {
    /// The imitation of `episodes` on these `coordinates`.
    pub fn new(episodes: Arc<Episodes>, has_actions: bool, coordinates: Coordinates, objective: Objective) -> Self {
        let points = flagged(&coordinates, &episodes);
        let [discounted, classified] = [Weighing::Discounted, Weighing::Thorough]
            .map(|weighing| Sample::of(&episodes, &points, objective, weighing, |_| true).thinned(CLASSIFIED));
        let compared = [discounted.thinned(COMPARED), classified.thinned(COMPARED)];
        let factors = neighbourly_factors(&compared[1], NEIGHBOUR_SHARE);
        Self { episodes, has_actions, coordinates, classifier: Classifier::new(&classified), classified, compared, factors }
    }

    /// The chance that a demonstrated step is like no other. It is near 1 unless states repeat.
    pub(crate) fn novelty(&self) -> f64 {
        self.classified.novelty()
    }

    /// Whether the actions are among what is matched.
    pub(crate) fn matches_actions(&self) -> bool {
        self.coordinates.actions.is_some()
    }
}

impl Sampled for Imitation {
    fn estimator(&self) -> String {
        "imitation: the KL divergence of kernel density estimates, with a bandwidth from the demonstrations".into()
    }

    fn width(&self) -> usize {
        self.coordinates.width() + 1
    }

    fn points(&self, episodes: &Episodes) -> Vec<f32> {
        flagged(&self.coordinates, episodes)
    }

    fn tangent(&self, sample: &Sample) -> Plane<'_> {
        let is_thorough = sample.weighing == Weighing::Thorough;
        let (shown, mut factors) = (&self.compared[usize::from(is_thorough)], self.factors.clone());
        factors[self.coordinates.width()] *= f32::from(is_thorough);
        let [of_shown, of_own] = [shown, sample].map(|sample| Similarity::new(sample, factors.clone()));
        // As on a table, q has a little of every cell. Here there are as many cells as demonstrated points.
        let (floor, total) = (UNIFORM_SHARE / (1 + shown.masses.len()) as f64, sample.total());
        let log_ratio = move |q: f64, d: f64| (((1.0 - UNIFORM_SHARE) * q + floor) / d.max(floor)).ln() / total;
        let rewards =
            move |points: &[f32]| of_shown.at(points).into_iter().zip(of_own.at(points)).map(|(q, d)| log_ratio(q, d)).collect();
        Plane { rewards: Box::new(rewards), done: log_ratio(shown.done / total, sample.done / total), constant: 0.0 }
    }

    fn shadow_reward(&self, memory: &Memory, learning: &Learning) -> Plane<'_> {
        let (total, limit) = (self.classified.total(), learning.log_ratio_limit);
        let logits = self.classifier.logits(&memory.weights, learning);
        let rewards = move |points: &[f32]| logits(points).iter().map(|logit| limit * (logit / limit).tanh() / total).collect();
        Plane { rewards: Box::new(rewards), done: 0.0, constant: 0.0 }
    }

    fn descend(&self, memory: &mut Memory, steps: f64, learning: &Learning, random: &mut Random) {
        let mut own = memory.recent.clone();
        own.blend(learning.past_share, &memory.past);
        let updates = ((learning.classifier_updates * steps).ceil() as u64).min(learning.most_classifier_updates);
        self.classifier.fit(&mut memory.weights, [&self.classified, &own], updates, learning, random);
    }

    fn weighing(&self) -> Weighing {
        Weighing::Thorough
    }

    fn imitation(&self) -> Option<&Imitation> {
        Some(self)
    }

    fn range(&self) -> (f64, f64) {
        (f64::NEG_INFINITY, 0.0)
    }
}
