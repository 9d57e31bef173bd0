//! A small network whose logit is log(q/d), the log ratio of two samples.
//!
//! It is fitted by logistic regression on mixtures of their points (mixup; Zhang and others, 2018), with weight decay. Both
//! keep it smooth where the samples do not meet, so that it still shows the way from one to the other.

use super::Sample;
use crate::learning::Learning;
use crate::optimizer::adam::Adam;
use fitgrad_common::policy::network::first_parameters;
use fitgrad_common::random::{Random, WeightedSampler};
use fitgrad_numerics::layers::{Activation, Gradient, Mlp, Shape, Tape};
use fitgrad_numerics::threads::pooled;
use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Standardised inputs are clipped to this.
const INPUT_LIMIT: f32 = 10.0;
/// The rows of one pass.
const ROWS: usize = 256;

/// A classifier's parameters, with their optimiser.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Weights {
    values: Vec<f32>,
    adam: Adam,
}

/// How a classifier sees points.
pub(super) struct Classifier {
    means: Vec<f32>,
    factors: Vec<f32>,
}

impl Classifier {
    /// One whose inputs are standardised as the points of `sample` would be.
    pub(super) fn new(sample: &Sample) -> Self {
        Self { means: sample.means().iter().map(|&mean| mean as f32).collect(), factors: sample.standardising() }
    }

    fn shapes(&self, learning: &Learning) -> Vec<Shape> {
        Shape::all(&[self.means.len(), learning.classifier_width, 1], Activation::NormalisedRelu)
    }

    #[inline(always)]
    fn write(&self, point: impl Iterator<Item = f32>, inputs: &mut [f32]) {
        for ((input, x), (mean, factor)) in inputs.iter_mut().zip(point).zip(self.means.iter().zip(&self.factors)) {
            *input = ((x - mean) * factor).clamp(-INPUT_LIMIT, INPUT_LIMIT);
        }
    }

    /// Takes this many `steps` towards telling the first of two `samples` from the second.
    pub(super) fn fit(&self, weights: &mut Weights, samples: [&Sample; 2], steps: u64, learning: &Learning, random: &mut Random) {
        let shapes = self.shapes(learning);
        if weights.values.is_empty() {
            weights.values = first_parameters(&shapes, self.means.len(), random);
        }
        let urns = samples.map(|sample| WeightedSampler::new(sample.masses.clone()));
        let mut layers = Mlp::new(&shapes, &weights.values).trainable(0);
        let (mut tape, mut gradient) = (Tape::default(), Gradient::default());
        for _ in 0..steps {
            // These have the distribution Beta(½, ½).
            let shares: Vec<f32> =
                (0..ROWS).map(|_| (std::f32::consts::FRAC_PI_2 * random.random::<f32>()).sin().powi(2)).collect();
            for (inputs, share) in layers.inputs(&mut tape, ROWS).zip(&shares) {
                let [positive, negative] = [0, 1].map(|i| &samples[i].points[urns[i].draw(random) * inputs.len()..]);
                self.write(positive.iter().zip(negative).map(|(one, other)| other + share * (one - other)), inputs);
            }
            layers.forward(&mut tape);
            let (logits, derivatives) = tape.outputs_and_derivatives();
            for (row, share) in shares.iter().enumerate() {
                derivatives[row * layers.width()] = share - (1.0 + (-logits[row * layers.width()]).exp()).recip();
            }
            gradient.clear();
            layers.backward(&mut tape, &mut gradient);
            let mut total = vec![0.0; weights.values.len()];
            layers.add_gradient(&gradient, &mut total);
            for (value, x) in weights.values.iter_mut().zip(weights.adam.direction(&total)) {
                *value += (learning.classifier_rate * (x - learning.classifier_decay * f64::from(*value))) as f32;
            }
            layers.load(&weights.values);
        }
    }

    /// The function that gives the logit of each of some points.
    pub(super) fn logits(&self, weights: &Weights, learning: &Learning) -> impl Fn(&[f32]) -> Vec<f64> + Sync + use<'_> {
        let (layers, width) = (Mlp::new(&self.shapes(learning), &weights.values), self.means.len());
        move |points| {
            let mut found = vec![0.0; points.len() / width];
            let blocks = found.par_chunks_mut(ROWS).zip(points.par_chunks(ROWS * width));
            pooled(|| {
                blocks.for_each_init(Tape::default, |tape, (found, points)| {
                    let rows = layers.inputs(tape, found.len()).zip(points.chunks_exact(width));
                    rows.for_each(|(inputs, point)| self.write(point.iter().copied(), inputs));
                    let logits = layers.forward(tape).iter().step_by(layers.width());
                    found.iter_mut().zip(logits).for_each(|(found, &logit)| *found = logit.into());
                })
            });
            found
        }
    }
}
