//! The parts of an observation that are images, and the convolutions that read them.

use super::scaling::{INPUT_LIMIT, Scaling};
use crate::observations::{Element, widen};
use crate::spaces::{Axis, VectorSpaces};
use fitgrad_numerics::layers::convolution::Stage;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A grid with a shorter side is read as a vector.
const LEAST_SIDE: usize = 5;
/// A side this long is first read in patches of 8 pixels, 4 apart, as by DQN (Mnih and others, 2015).
const LONG_SIDE: usize = 48;
/// A side is halved until it is no longer than this.
const SHORT_SIDE: usize = 12;

/// An image among the axes of an observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Its first axis.
    pub first: usize,
    /// Its frames, height, width and colours, the last fastest. A pixel's channels are the colours of all its frames.
    pub shape: [usize; 4],
    /// The convolutions that give its features.
    pub tower: Vec<Stage>,
}

/// The convolutions for an image of this `size` and these `channels`, the first with `narrowest` outputs.
fn tower(size: [usize; 2], channels: usize, narrowest: usize, features: usize) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    loop {
        let (size, channels) = stages.last().map_or((size, channels), |last| (last.positions(), last.outputs));
        let windows = size.map(|side| match side {
            LONG_SIDE.. if stages.is_empty() => (8, 4),
            _ if side > SHORT_SIDE => (4, 2),
            _ if stages.is_empty() => (3, 1),
            // What is left of a large image is still worth halving.
            _ if side > LEAST_SIDE && stages[0].stride != [1, 1] && stages[stages.len() - 1].kernel != [3, 3] => (3, 2),
            _ => (1, 1),
        });
        if windows == [(1, 1); 2] {
            stages.push(Stage { size, channels, kernel: size, stride: [1, 1], outputs: features });
            return stages;
        }
        let outputs = if stages.is_empty() { narrowest } else { 2 * narrowest };
        stages.push(Stage {
            size,
            channels,
            kernel: windows.map(|window| window.0),
            stride: windows.map(|window| window.1),
            outputs,
        });
    }
}

impl Image {
    /// The images of `spaces`: its grids of bytes, booleans or floats. The channels are on whichever end is shorter.
    ///
    /// A matrix of floats is as likely to be a table of unlike readings, so it is an image only if all have the same bounds.
    pub fn all(spaces: &VectorSpaces, narrowest: usize, features: usize) -> Vec<Self> {
        let is_grid = |(part, axes): &(&crate::spaces::Part, Range<usize>)| {
            let axes = &spaces.axes[axes.clone()];
            let are_alike = || axes.iter().all(|axis| matches!(axis, Axis::Real(_)) && *axis == axes[0]);
            let is_of_floats = || are_alike() && (part.shape.len() > 2 || axes.first() != Some(&Axis::Real(None)));
            (part.element == Element::Byte || is_of_floats()) && !part.name.ends_with("action_mask")
        };
        let grids = spaces.placed_parts().filter(is_grid);
        let image = |(part, axes): (&crate::spaces::Part, Range<usize>)| {
            let shape = match part.shape[..] {
                [height, width] => [1, height, width, 1],
                [frames, height, width] if frames < width && frames < height => [frames, height, width, 1],
                [height, width, colours] => [1, height, width, colours],
                [frames, height, width, colours] => [frames, height, width, colours],
                _ => return None,
            };
            let (size, channels) = ([shape[1], shape[2]], shape[0] * shape[3]);
            let is_large = size.iter().all(|&side| side >= LEAST_SIDE);
            is_large.then(|| Self { first: axes.start, shape, tower: tower(size, channels, narrowest, features) })
        };
        grids.filter_map(image).collect()
    }

    /// Whether `images` lie in order within this many `axes`, each with a tower that fits it.
    pub fn are_sound(images: &[Self], axes: usize) -> bool {
        let end = images.iter().try_fold(0, |end, image| {
            let numbers = image.shape.iter().try_fold(1usize, |size, &side| size.checked_mul(side)).filter(|&size| size > 0)?;
            let [frames, height, width, colours] = image.shape;
            let fits = image.first >= end && numbers <= axes && Stage::is_tower(&image.tower, [height, width], frames * colours);
            image.first.checked_add(numbers).filter(|_| fits)
        });
        end.is_some_and(|end| end <= axes)
    }

    /// Its axes.
    pub fn axes(&self) -> Range<usize> {
        self.first..self.first + self.shape.iter().product::<usize>()
    }

    /// The axis of each of its numbers, in the order in which its tower reads them.
    pub fn order(&self) -> impl Iterator<Item = usize> + '_ {
        let [frames, height, width, colours] = self.shape;
        let channels =
            move |pixel| (0..frames * colours).map(move |i| (i / colours * height * width + pixel) * colours + i % colours);
        (0..height * width).flat_map(channels).map(|place| self.first + place)
    }

    /// The multiplications of one pass.
    pub fn products(&self) -> usize {
        self.tower.iter().map(|stage| stage.patches() * stage.shape().size()).sum()
    }

    /// Writes its scaled `pixels`, from a whole `observation`.
    #[inline(always)]
    pub(super) fn draw<T: Copy + Into<f64>>(&self, scaling: &Scaling, observation: &[T], pixels: &mut [f32]) {
        let (axes, [frames, _, _, colours]) = (self.axes(), self.shape);
        let numbers = observation[axes.clone()].iter().zip(&scaling.shift[axes.clone()]).zip(&scaling.scale[axes.clone()]);
        let mut scaled =
            numbers.map(|((&x, &shift), scale)| ((widen(x) as f32 - shift as f32) * scale).clamp(-INPUT_LIMIT, INPUT_LIMIT));
        if frames == 1 {
            return pixels.iter_mut().zip(scaled).for_each(|(pixel, x)| *pixel = x);
        }
        for frame in 0..frames {
            for pixel in pixels.chunks_exact_mut(frames * colours) {
                pixel[frame * colours..][..colours].iter_mut().zip(&mut scaled).for_each(|(channel, x)| *channel = x);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spaces::{Actions, Axis, Part};

    fn images_of(shape: &[usize]) -> Vec<Image> {
        let mut spaces = VectorSpaces::new(vec![Axis::Real(None); shape.iter().product()], Actions::numbered(0, 2));
        spaces.parts.push(Part { name: String::new(), shape: shape.to_vec(), element: Element::Byte });
        Image::all(&spaces, 16, 128)
    }

    #[test]
    fn every_pixel_of_any_grid_is_read_and_the_cost_follows_its_size() {
        for (height, width) in (5..260).step_by(7).flat_map(|height| (5..260).step_by(11).map(move |width| (height, width))) {
            let images = images_of(&[height, width, 3]);
            assert!(Image::are_sound(&images, 3 * height * width) && images[0].products() < 2500 * height * width, "{images:?}");
            for stage in &images[0].tower {
                let mut is_read = vec![false; stage.numbers()];
                stage.lines().flatten().for_each(|first| is_read[first..][..stage.kernel[1] * stage.channels].fill(true));
                assert!(!is_read.contains(&false), "{stage:?}");
            }
        }
        assert!(images_of(&[3, 3, 2]).is_empty() && images_of(&[100]).is_empty());
    }

    #[test]
    fn frames_that_come_first_become_channels() {
        let image = images_of(&[2, 5, 6]).remove(0);
        let (observation, mut pixels): (Vec<u8>, _) = ((0..60).collect(), [0.0; 60]);
        image.draw(&Scaling { shift: vec![0.0; 60], scale: vec![0.25; 60] }, &observation, &mut pixels);
        assert_eq!(pixels[..4], [0.0, 7.5, 0.25, 7.75]);
        assert!(image.order().zip(pixels).all(|(axis, pixel)| axis as f32 == 4.0 * pixel));
    }
}
