//! Two changes of basis for a layer that reads patches of an image. Neither changes what the layer can express.
//!
//! Most of an image is background, which all inputs have in common and which drowns the few that tell states apart. So the
//! step is taken as if the inputs were centred (Schraudolph, 1998), and the weights of the constant input make up for it:
//!
//! ```text
//! W x + w c  =  W (x - x̄) + w' c      w = w' - W x̄ / c
//! ```
//!
//! A layer that reads a whole grid would have to learn the same thing at each position. So its weights are a sum of their
//! own and of ones that all positions share, as if the grid were also pooled.

use super::soap::Moments;
use fitgrad_numerics::floats::Floats;
use fitgrad_numerics::layers::{CONSTANT_INPUT, Gradient, convolution::Stage};
use fitgrad_numerics::simd;
use serde::{Deserialize, Serialize};

/// The weights that all positions share learn this many times as fast as those of one position.
const SHARED_GAIN: f32 = 10.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Patches {
    /// The length of a row of weights.
    width: usize,
    /// The moments of the weights that positions share, which have a row for each channel.
    shared: Option<Moments>,
    /// x̄ / c.
    #[serde(skip)]
    centre: Vec<f32>,
    #[serde(skip)]
    of_shared: Floats,
}

impl Patches {
    pub(super) fn new(stage: Stage) -> Self {
        let width = stage.shape().width();
        let shared = (stage.patches() == 1).then(|| Moments::zeros(stage.channels * width));
        Self { width, shared, centre: Vec::new(), of_shared: Floats::default() }
    }

    /// Turns `gradient`, which is the sum of `parts`, into that by W and w', and finds that by the shared weights.
    pub(super) fn enter(&mut self, gradient: &mut [f32], parts: &[&Gradient]) {
        self.centre = vec![0.0; parts[0].mean_input().len()];
        for part in parts {
            simd::add_scaled(&mut self.centre, (parts.len() as f32 * CONSTANT_INPUT).recip(), part.mean_input());
        }
        let (weights, constant) = gradient.split_at_mut(self.centre.len() * self.width);
        let of_shared = self.of_shared.zeroed(self.shared.as_ref().map_or(0, Moments::len));
        simd::vectorised(
            #[inline(always)]
            || {
                for (row, centre) in weights.chunks_exact_mut(self.width).zip(&self.centre) {
                    simd::add_scaled(row, -centre, constant);
                }
                if !of_shared.is_empty() {
                    weights.chunks_exact(of_shared.len()).for_each(|position| simd::add_scaled(of_shared, 1.0, position));
                }
            },
        );
    }

    /// Turns a `direction` of W and w' into one of the layer's own weights, with the step of the shared ones.
    pub(super) fn leave(&mut self, direction: &mut [f32], steps: u64) {
        let (weights, constant) = direction.split_at_mut(self.centre.len() * self.width);
        self.shared.iter_mut().for_each(|moments| moments.adam(&mut self.of_shared, steps));
        simd::vectorised(
            #[inline(always)]
            || {
                if self.shared.is_some() {
                    for position in weights.chunks_exact_mut(self.of_shared.len()) {
                        simd::add_scaled(position, SHARED_GAIN, &self.of_shared);
                    }
                }
                for (row, centre) in weights.chunks_exact(self.width).zip(&self.centre) {
                    simd::add_scaled(constant, -centre, row);
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use crate::optimizer::soap::{Pace, Soap};
    use fitgrad_common::policy::network::first_parameters;
    use fitgrad_common::random::{Purpose, stream};
    use fitgrad_numerics::layers::convolution::{ConvolutionTape, Convolutions, Stage};

    /// A grid of 9 by 9 has a grey background and one spot, whose colour the first feature should tell. Returns the mean error at
    /// the positions that training left out.
    fn error_elsewhere(optimizer: impl Fn(&Convolutions, Stage) -> Soap) -> f32 {
        let stage = Stage { size: [9, 9], channels: 4, kernel: [9, 9], stride: [1, 1], outputs: 16 };
        let mut parameters = first_parameters(&[stage.shape()], stage.numbers(), &mut stream(0, Purpose::Parameters, 0));
        // Random weights at the positions that are left out would be noise that nothing could learn.
        parameters[..stage.numbers() * 16].fill(0.0);
        let mut layer = Convolutions::new(vec![vec![stage]], &parameters).trainable();
        let (mut soap, mut average) = (optimizer(&layer, stage), layer.layers()[0].clone());
        let (mut image_tape, mut gradients) = (ConvolutionTape::default(), Vec::new());
        image_tape.is_kept = true;
        let errors = |layer: &Convolutions, image_tape: &mut ConvolutionTape, first: usize| {
            let mut features = [0.0; 80 * 16];
            layer.forward(image_tape, &mut features.chunks_exact_mut(16).collect::<Vec<_>>(), |row, _, pixels| {
                pixels.fill(0.5);
                pixels[4 * (first + row / 2) + row % 2] = 3.0;
            });
            let total =
                |row: usize| features[16 * row..][..8].iter().sum::<f32>() - features[16 * row + 8..][..8].iter().sum::<f32>();
            (0..80).map(|row| 2.0 * (row % 2) as f32 - 1.0 - total(row)).collect::<Vec<f32>>()
        };
        for _ in 0..300 {
            let derivatives: Vec<f32> =
                errors(&layer, &mut image_tape, 0).iter().flat_map(|&error| [[error; 8], [-error; 8]].concat()).collect();
            gradients.iter_mut().for_each(fitgrad_numerics::layers::Gradient::clear);
            layer.backward(&mut image_tape, &derivatives, &mut gradients);
            let pace = Pace { rate: 0.0004, following: 1.0, ridge: 0.0, decay: 0.0 };
            soap.step(&mut layer.layers_mut()[0], &mut average, &[&gradients[0]], pace);
        }
        errors(&layer, &mut image_tape, 40).iter().map(|error| error.abs()).sum::<f32>() / 80.0
    }

    #[test]
    fn what_is_learned_at_some_positions_carries_over_to_the_others() {
        let plain = error_elsewhere(|layer, _| Soap::new(&layer.layers()[0], 0));
        let shared = error_elsewhere(|layer, stage| Soap::of_stage(&layer.layers()[0], stage));
        assert!(shared < 0.5 * plain, "{shared}, {plain}");
    }
}
