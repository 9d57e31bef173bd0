//! What a utility of vectors is measured on: parts of the observation, signals, and perhaps the action.

use crate::cells::Coordinate;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::{Actions, Axis, Spec, VectorSpaces, unit_scale};
use rand::RngExt;

/// A point counts a bounded axis in this many units. The similarity of points then tells about 20 places apart on it.
const RESOLUTIONS: f64 = 35.0;
/// The unit of an unbounded axis, in that axis's own.
const UNBOUNDED_RESOLUTION: f64 = 0.2;
/// Wider points are projected at random,
const WIDEST: usize = 512;
/// to this many numbers (a count sketch).
const SKETCH: usize = 128;

/// Turns steps into points.
#[derive(Clone)]
pub struct Coordinates {
    pub(super) chosen: Vec<(Coordinate, Axis)>,
    pub(super) actions: Option<Actions>,
    /// The numbers of an observation, and the signals of a step.
    sizes: [usize; 2],
    /// Where each number goes in a projected point, and its sign there. Empty if points are not projected.
    sketch: Vec<(usize, f32)>,
}

fn resolved(bounds: Option<(f32, f32)>, value: f64) -> f32 {
    let (centre, half) = unit_scale(bounds);
    ((value - centre) / if bounds.is_some() { 2.0 * half / RESOLUTIONS } else { UNBOUNDED_RESOLUTION }) as f32
}

impl Coordinates {
    /// Those of `over`, or else the whole observation, with the action if `has_actions`.
    pub fn new(spec: &Spec, spaces: &VectorSpaces, over: &[Coordinate], has_actions: bool) -> Self {
        let all: Vec<Coordinate> = (0..spaces.axes.len()).map(Coordinate::Axis).collect();
        let axis = |&coordinate: &Coordinate| match coordinate {
            Coordinate::Axis(j) => (coordinate, spaces.axes[j]),
            Coordinate::Signal(j) => {
                (coordinate, spec.signals[j].range.map_or(Axis::Real(None), |(low, high)| Axis::between(low, high)))
            }
        };
        let mut coordinates = Self {
            chosen: if over.is_empty() { &all } else { over }.iter().map(axis).collect(),
            actions: (has_actions && over.is_empty()).then(|| spaces.actions.clone()),
            sizes: [spaces.axes.len(), spec.signals.len()],
            sketch: Vec::new(),
        };
        if coordinates.width() > WIDEST {
            let mut random = stream(0, Purpose::Features, 0);
            let draw = |_| (random.random_range(0..SKETCH), if random.random() { 1.0 } else { -1.0 });
            coordinates.sketch = (0..coordinates.width()).map(draw).collect();
        }
        coordinates
    }

    /// The numbers in a point.
    pub fn width(&self) -> usize {
        let of_axes: usize = self.chosen.iter().map(|(_, axis)| axis.inputs()).sum();
        if self.sketch.is_empty() { of_axes + self.actions.as_ref().map_or(0, Actions::count) } else { SKETCH }
    }

    /// Calls `each` with the number of every step, and its chosen values.
    pub(super) fn visit(&self, episodes: &Episodes, mut each: impl FnMut(usize, &[f64])) {
        let mut values = Vec::new();
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            for step in span {
                values.clear();
                values.extend(self.chosen.iter().map(|(one, _)| one.at(episodes.vector(), self.sizes, step + episode, step)));
                each(step, &values);
            }
        }
    }

    /// The point of each step, in rows. Whole numbers and choices are coded one-hot.
    pub fn points(&self, episodes: &Episodes) -> Vec<f32> {
        let width = self.width();
        let mut points = vec![0.0; episodes.step_count() * width];
        self.visit(episodes, |step, values| {
            let point = &mut points[step * width..][..width];
            let mut put = |place: usize, value: f32| match self.sketch.get(place) {
                Some(&(place, sign)) => point[place] += sign * value,
                None => point[place] += value,
            };
            let mut first = 0;
            for (&(_, axis), &value) in self.chosen.iter().zip(values) {
                match axis {
                    Axis::Real(bounds) => put(first, resolved(bounds, value)),
                    Axis::Whole(start, count) => {
                        put(first + ((value - start as f64) as usize).min(count as usize - 1), RESOLUTIONS as f32);
                    }
                }
                first += axis.inputs();
            }
            let Some(actions) = &self.actions else { return };
            let action = &episodes.vector().actions[step * actions.width()..][..actions.width()];
            for (choice, &position) in actions.choices().zip(action) {
                put(first + choice.start + position as usize, RESOLUTIONS as f32);
            }
            for (j, (&bounds, &x)) in actions.bounds().iter().zip(actions.components(action)).enumerate() {
                let taken = bounds.map_or(x, |(low, high)| x.clamp(low, high));
                put(first + actions.options() + j, resolved(bounds, taken.into()));
            }
        });
        points
    }
}
