//! Convolutions of images. Each is a normalised layer that is run on every patch of its input (im2col).
//!
//! An image is in rows of pixels, with the channels fastest. A *tower* takes one image through [`Stage`]s to a single pixel,
//! whose channels are its features.

use super::{Activation, Gradient, Mlp, Shape, Tape};
use crate::floats::Floats;
use crate::simd::{self, LANES, WIDE_LANES};
use serde::{Deserialize, Serialize};

/// A pass that will not be undone takes about this many numbers of patches at a time, so that they stay in the cache.
const CACHED_NUMBERS: usize = 1 << 16;

/// The mean of a batch's patches is that of about this many.
const AVERAGED_PATCHES: usize = 256;

/// One convolution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// The height and the width of its input.
    pub size: [usize; 2],
    /// The channels of its input.
    pub channels: usize,
    /// The height and the width of a patch.
    pub kernel: [usize; 2],
    /// The distances between patches. The last along each side lies against the edge, so that no pixel is left out.
    pub stride: [usize; 2],
    /// The channels of its output, a multiple of [`WIDE_LANES`].
    pub outputs: usize,
}

impl Stage {
    /// The height and the width of its output.
    pub fn positions(self) -> [usize; 2] {
        [0, 1].map(|side| (self.size[side] - self.kernel[side]).div_ceil(self.stride[side]) + 1)
    }

    /// The pixels of its output.
    pub fn patches(self) -> usize {
        self.positions().iter().product()
    }

    /// The layer that reads a patch.
    pub fn shape(self) -> Shape {
        let inputs = self.kernel[0] * self.kernel[1] * self.channels + 1;
        Shape { inputs, outputs: self.outputs, activation: Some(Activation::NormalisedRelu) }
    }

    /// The numbers of its input.
    pub fn numbers(self) -> usize {
        self.size[0] * self.size[1] * self.channels
    }

    /// For each patch, where each of its lines of pixels starts in the input.
    #[inline]
    pub fn lines(self) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let [down, across] = self.positions();
        let edge = move |side: usize, position: usize| (position * self.stride[side]).min(self.size[side] - self.kernel[side]);
        let corners = (0..down).flat_map(move |y| (0..across).map(move |x| edge(0, y) * self.size[1] + edge(1, x)));
        corners.map(move |corner| (0..self.kernel[0]).map(move |line| (corner + line * self.size[1]) * self.channels))
    }

    /// Whether `tower` takes an image of this `size` and these `channels` to a single pixel.
    pub fn is_tower(tower: &[Self], mut size: [usize; 2], mut channels: usize) -> bool {
        for stage in tower {
            let fits = (0..2).all(|side| (1..=size[side]).contains(&stage.kernel[side]) && stage.stride[side] > 0);
            let has_outputs = (1..1 << 16).contains(&stage.outputs) && stage.outputs.is_multiple_of(WIDE_LANES);
            if !fits || !has_outputs || (stage.size, stage.channels) != (size, channels) {
                return false;
            }
            (size, channels) = (stage.positions(), stage.outputs);
        }
        !tower.is_empty() && size == [1, 1]
    }

    /// Copies the patches of `image` to the next rows of `inputs`.
    #[inline]
    fn unfold<'a>(self, image: &[f32], inputs: &mut impl Iterator<Item = &'a mut [f32]>) {
        let length = self.kernel[1] * self.channels;
        simd::vectorised(
            #[inline(always)]
            || {
                for (lines, row) in self.lines().zip(inputs) {
                    lines.zip(row.chunks_exact_mut(length)).for_each(|(first, line)| copy_short(line, &image[first..][..length]));
                }
            },
        );
    }

    fn mean_patch(self, tape: &Tape) -> Vec<f32> {
        let inputs = self.shape().inputs;
        // An odd stride does not keep to a few columns.
        let rows = tape.inputs.chunks_exact(inputs).step_by(tape.rows.div_ceil(AVERAGED_PATCHES) | 1);
        let (mut mean, share) = (vec![0.0; inputs - 1], (rows.len() as f32).recip());
        simd::vectorised(
            #[inline(always)]
            || {
                for row in rows {
                    simd::add_scaled(&mut mean, share, row);
                }
            },
        );
        mean
    }

    /// Adds the next rows of `derivatives`, which are by patches, to those by `image`.
    #[inline(always)]
    fn fold<'a>(self, derivatives: &mut impl Iterator<Item = &'a [f32]>, image: &mut [f32]) {
        let length = self.kernel[1] * self.channels;
        for (lines, row) in self.lines().zip(derivatives) {
            for (first, line) in lines.zip(row.chunks_exact(length)) {
                simd::add_scaled(&mut image[first..][..length], 1.0, line);
            }
        }
    }
}

/// Copies a few vectors' worth, for which a call to `memcpy` would cost more than the copying. The last vector may overlap.
#[inline(always)]
fn copy_short(to: &mut [f32], from: &[f32]) {
    let (Some(last), Some(&of_last)) = (to.last_chunk_mut::<LANES>(), from.last_chunk()) else { return to.copy_from_slice(from) };
    *last = of_last;
    // Adding zero keeps the compiler from making that call after all.
    to.as_chunks_mut::<LANES>().0.iter_mut().zip(from.as_chunks::<LANES>().0).for_each(|(to, from)| *to = from.map(|x| x + 0.0));
}

/// What a pass over images leaves behind.
#[derive(Clone, Default)]
pub struct ConvolutionTape {
    /// Whether a backward pass will follow. If not, only the last few images are kept.
    pub is_kept: bool,
    tapes: Vec<Tape>,
    pixels: Floats,
}

/// The towers of an observation's images. Their features follow one another.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Convolutions {
    towers: Vec<Vec<Stage>>,
    /// The layer of each stage of each tower.
    layers: Vec<Mlp>,
}

impl Convolutions {
    /// These `towers`, with the `parameters` of each stage in turn. They can only run forwards.
    pub fn new(towers: Vec<Vec<Stage>>, mut parameters: &[f32]) -> Self {
        let layer = |stage: &Stage| {
            Mlp::new(&[stage.shape()], parameters.split_off(..stage.shape().size()).expect("parameters match the stages"))
        };
        Self { layers: towers.iter().flatten().map(layer).collect(), towers }
    }

    /// The same, ready for backward passes.
    pub fn trainable(self) -> Self {
        let reaches = self.towers.iter().flat_map(|tower| tower.iter().enumerate());
        let reaches = reaches.map(|(i, stage)| if i > 0 { stage.shape().inputs - 1 } else { 0 });
        Self { layers: self.layers.into_iter().zip(reaches).map(|(layer, reach)| layer.trainable(reach)).collect(), ..self }
    }

    /// The layer of each stage.
    pub fn layers(&self) -> &[Mlp] {
        &self.layers
    }

    /// The same, for an optimiser.
    pub fn layers_mut(&mut self) -> &mut [Mlp] {
        &mut self.layers
    }

    /// The parameters, as [`Convolutions::new`] takes them.
    pub fn parameters(&self) -> impl Iterator<Item = f32> {
        self.layers.iter().flat_map(Mlp::parameters)
    }

    /// Adds `gradients` to the start of `total`, which is laid out as the parameters are.
    pub fn add_gradients(&self, gradients: &[Gradient], mut total: &mut [f64]) {
        for ((layer, gradient), stage) in self.layers.iter().zip(gradients).zip(self.towers.iter().flatten()) {
            layer.add_gradient(gradient, total.split_off_mut(..stage.shape().size()).expect("a place for each parameter"));
        }
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.towers.iter().map(|tower| tower[tower.len() - 1].outputs).sum()
    }

    /// Writes the `features` of some observations, a row each. `draw(row, tower, pixels)` writes an image.
    pub fn forward(
        &self,
        image_tape: &mut ConvolutionTape,
        features: &mut [&mut [f32]],
        draw: impl Fn(usize, usize, &mut [f32]),
    ) {
        image_tape.tapes.resize_with(self.layers.len(), Tape::default);
        let (mut layers, mut tapes, mut offset) = (&self.layers[..], &mut image_tape.tapes[..], 0);
        for (number, tower) in self.towers.iter().enumerate() {
            let own = layers.split_off(..tower.len()).expect("a layer for each stage");
            let tapes = tapes.split_off_mut(..tower.len()).expect("a tape for each stage");
            let cached = (CACHED_NUMBERS / (tower[0].patches() * tower[0].shape().inputs)).max(1).next_multiple_of(6);
            let (block, width) = (if image_tape.is_kept { features.len() } else { cached }, tower[tower.len() - 1].outputs);
            for (first, features) in (0..).step_by(block).zip(features.chunks_mut(block)) {
                let mut inputs = own[0].inputs(&mut tapes[0], features.len() * tower[0].patches());
                for row in first..first + features.len() {
                    draw(row, number, image_tape.pixels.reuse(tower[0].numbers()));
                    tower[0].unfold(&image_tape.pixels, &mut inputs);
                }
                drop(inputs);
                let outputs = climb(tower, own, tapes, features.len());
                features
                    .iter_mut()
                    .zip(outputs.chunks_exact(width))
                    .for_each(|(to, from)| to[offset..][..width].copy_from_slice(from));
            }
            offset += width;
        }
    }

    /// Propagates `derivatives`, in rows of [`Convolutions::width`], through a image_tape that was kept, and adds to each layer's gradient.
    pub fn backward(&self, image_tape: &mut ConvolutionTape, derivatives: &[f32], gradients: &mut Vec<Gradient>) {
        assert!(image_tape.is_kept, "the forward pass kept every image");
        gradients.resize_with(self.layers.len(), Gradient::default);
        let (mut first, mut offset) = (0, 0);
        for tower in &self.towers {
            let (last, width) = (first + tower.len() - 1, tower[tower.len() - 1].outputs);
            let rows = image_tape.tapes[last].outputs_and_derivatives().1.chunks_exact_mut(width);
            rows.zip(derivatives.chunks_exact(self.width())).for_each(|(to, from)| to.copy_from_slice(&from[offset..][..width]));
            for (i, stage) in (first..last + 1).zip(tower).rev() {
                let (lower, own) = image_tape.tapes.split_at_mut(i);
                self.layers[i].backward(&mut own[0], &mut gradients[i]);
                gradients[i].mean_input = stage.mean_patch(&own[0]);
                if i > first {
                    let mut patches = self.layers[i].finish_backward(&mut own[0]);
                    let images = lower[i - 1].outputs_and_derivatives().1.chunks_exact_mut(stage.numbers());
                    simd::vectorised(
                        #[inline(always)]
                        || images.for_each(|image| stage.fold(&mut patches, image)),
                    );
                }
            }
            (first, offset) = (last + 1, offset + width);
        }
    }
}

/// The features of the `images` whose patches are on the first tape.
fn climb<'t>(tower: &[Stage], layers: &[Mlp], tapes: &'t mut [Tape], images: usize) -> &'t [f32] {
    let (first, later) = tapes.split_first_mut().expect("a tower has a stage");
    let mut outputs = layers[0].forward(first);
    for ((stage, layer), tape) in tower[1..].iter().zip(&layers[1..]).zip(later) {
        let mut inputs = layer.inputs(tape, images * stage.patches());
        outputs.chunks_exact(stage.numbers()).for_each(|image| stage.unfold(image, &mut inputs));
        drop(inputs);
        outputs = layer.forward(tape);
    }
    outputs
}
