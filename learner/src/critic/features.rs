//! The features ψ of vector observations: random Fourier features, tile coding and polynomials.

use crate::problem::Class;
use crate::replay::{moments::Moments, time_input};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::scaling::Scaling;
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::spaces::Axis;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::simd::{self, Left, padded};
use rand::RngExt;
use serde::{Deserialize, Serialize};

/// The most features of an observation, and the most weights over all heads of a continuous action.
const MOST_FEATURES: usize = 4096;
/// The tiles along each of a tiling's two inputs. They span ±2.5 deviations.
const TILES: usize = 6;

/// How the observations of some episodes become inputs. With a horizon, the time is the last one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inputs {
    axes: Vec<Axis>,
    scaling: Scaling,
    horizon: Option<u32>,
}

impl Inputs {
    /// Inputs that are scaled to `episodes`.
    pub(crate) fn new(axes: &[Axis], episodes: &Episodes, horizon: Option<u32>) -> Self {
        let moments = Moments::of(axes.len(), &episodes.vector().observations);
        Self { axes: axes.to_vec(), scaling: moments.scaling(axes), horizon }
    }
}

/// A map from scaled observations to features. The first feature is constant.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Features {
    inputs: usize,
    used: usize,
    kind: Kind,
}

#[derive(Clone, Serialize, Deserialize)]
enum Kind {
    /// Frequencies in turns, a row for each input, and then a row of phases.
    Fourier(Vec<f32>),
    /// Each tiling's two inputs and their offsets.
    Tiles(Vec<[(usize, f32); 2]>),
    /// Each monomial after the constant, as an earlier one times an input.
    Polynomial(Vec<(usize, usize)>),
}

impl Features {
    /// Features of `class` over `inputs` inputs, of which `active` are not zero. One regression holds them `together` times.
    pub(crate) fn new(class: &Class, inputs: usize, active: usize, together: usize, seed: u64) -> Result<Self> {
        let mut random = stream(seed, Purpose::Features, 0);
        let (used, kind) = match *class {
            Class::Usual | Class::Learned => refuse!("this regression needs fixed features: fourier, tiles, polynomial or raw"),
            Class::Given(_) => {
                refuse!("a feature file is for labelled states; for vectors, --features takes fourier, tiles, polynomial or raw")
            }
            Class::Fourier(count) if count <= MOST_FEATURES => {
                let (width, active) = (padded(count), (active as f64).sqrt());
                let mut matrix = vec![0.0; (inputs + 1) * width];
                for j in 0..count {
                    // No one length scale suits every problem, so the features have a range of them.
                    let frequency = 0.5 * 6f64.powf(random.random()) / active / std::f64::consts::TAU;
                    (0..inputs).for_each(|i| matrix[i * width + j] = (frequency * normal(&mut random)) as f32);
                    matrix[inputs * width + j] = random.random();
                }
                (count, Kind::Fourier(matrix))
            }
            Class::Tiles(count) if count <= MOST_FEATURES => {
                let tiling = |i: usize| {
                    [i % inputs, (i + random.random_range(1..inputs.max(2))) % inputs].map(|input| (input, random.random()))
                };
                (1 + count * TILES * TILES, Kind::Tiles((0..count).map(tiling).collect()))
            }
            Class::Fourier(count) | Class::Tiles(count) => (count, Kind::Tiles(Vec::new())),
            Class::Polynomial(degree) => {
                let (mut terms, mut level) = (Vec::<(usize, usize)>::new(), 0..1usize);
                for _ in 0..degree.min(MOST_FEATURES) {
                    for earlier in level.clone() {
                        let first = earlier.checked_sub(1).map_or(0, |term| terms[term].1);
                        terms.extend(
                            (first..inputs).map(|input| (earlier, input)).take(MOST_FEATURES.saturating_sub(terms.len())),
                        );
                    }
                    level = level.end..terms.len() + 1;
                }
                (terms.len() + 1, Kind::Polynomial(terms))
            }
        };
        if used * together > MOST_FEATURES {
            refuse!("the features give one regression more than {MOST_FEATURES} weights; ask --features for fewer");
        }
        Ok(Self { inputs, used, kind })
    }

    /// The number of features.
    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// The length of a row of [`Features::compute`], padding included.
    pub(crate) fn width(&self) -> usize {
        padded(self.used)
    }

    /// Writes the features of rows of `inputs`, in rows of [`Features::width`].
    pub(crate) fn compute(&self, inputs: &[f32], features: &mut Vec<f32>) {
        let width = self.width();
        features.resize(inputs.len() / self.inputs * width, 0.0);
        if let Kind::Fourier(matrix) = &self.kind {
            let (frequencies, phases) = matrix.split_at(self.inputs * width);
            simd::multiply(features, Left::rows(inputs, self.inputs), frequencies, width, Some(phases));
            simd::cosine_of_turns(features);
        }
        for (row, inputs) in features.chunks_exact_mut(width).zip(inputs.chunks_exact(self.inputs)) {
            self.finish(row, inputs);
        }
    }

    /// Shows `each` the features of every observation of `episodes`, a block of rows at a time.
    pub(crate) fn blocks(&self, view: &Inputs, episodes: &Episodes, mut each: impl FnMut(&[f32])) {
        const ROWS: usize = 48;
        let observations = &episodes.vector().observations;
        let count = observations.len() / view.axes.len();
        let mut times = episodes.lengths.iter().flat_map(|&length| 0..=length as usize);
        let (mut inputs, mut block) = (Vec::new(), Vec::new());
        for first in (0..count).step_by(ROWS) {
            inputs.resize(ROWS.min(count - first) * self.inputs, 0.0);
            for (row, inputs) in (first..).zip(inputs.chunks_exact_mut(self.inputs)) {
                let (own, time) = inputs.split_at_mut(self.inputs - usize::from(view.horizon.is_some()));
                view.scaling.apply(&view.axes, observations, row, own);
                if let Some(horizon) = view.horizon {
                    time[0] = time_input(times.next().unwrap_or_default(), horizon);
                }
            }
            self.compute(&inputs, &mut block);
            each(&block);
        }
    }

    #[inline]
    fn finish(&self, row: &mut [f32], inputs: &[f32]) {
        row[0] = 1.0;
        match &self.kind {
            // The inputs themselves take the first places, so that trends carry beyond the data.
            Kind::Fourier(_) => {
                row[1..].iter_mut().zip(inputs).take(self.used / 3).for_each(|(feature, input)| *feature = *input);
                row[self.used..].iter_mut().for_each(|padding| *padding = 0.0);
            }
            Kind::Tiles(tilings) => {
                row[1..].fill(0.0);
                for (i, tiling) in tilings.iter().enumerate() {
                    let [a, b] = tiling.map(|(input, offset)| ((inputs[input] + 2.5 + offset) as usize).min(TILES - 1));
                    row[1 + (i * TILES + a) * TILES + b] = 1.0;
                }
            }
            Kind::Polynomial(terms) => {
                terms.iter().enumerate().for_each(|(i, &(earlier, input))| row[i + 1] = row[earlier] * inputs[input])
            }
        }
    }
}
