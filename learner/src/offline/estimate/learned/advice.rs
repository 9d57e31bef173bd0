//! Where a policy on vectors should act differently.
//!
//! The states are cut into regions by one column at a time. In each, the logged steps that departed from the policy in one way
//! show their advantage r + γV′ - V. So no action is judged where the log did not take it.

use super::correction::{BLOCK, Correction, Held};
use super::steps::{Step, Steps};
use crate::offline::estimate::{Advice, Asked, Interval};
use fitgrad_common::actions::{Slot, places};
use fitgrad_common::columns::{Field, Kind, Schema};
use fitgrad_common::spaces::{Actions, Axis};
use fitgrad_numerics::layers::Tape;
use fitgrad_numerics::vector::mean_and_deviation;

/// A column of numbers is cut into at most this many regions, with about as many steps in each.
const BANDS: usize = 5;
/// The most steps of a fold that are looked at.
const MOST_STEPS: usize = 50_000;
/// With more pairs of a region and a departure than this, as for images, there is no advice.
const MOST_CANDIDATES: usize = 20_000;
/// Each fold needs this many departures in a region to say anything of them.
const LEAST_DEPARTURES: f64 = 8.0;
/// An option that the policy takes with a higher probability than this is no departure.
const USUAL: f32 = 0.9;
/// A quantity departs once it is this many logged deviations from the policy's.
const NOTICEABLE: f32 = 0.25;

/// How one axis of the observation sorts states into regions.
struct Cut {
    axis: usize,
    /// Whether the next axis says that the number is missing.
    is_gappy: bool,
    /// The least value of each region.
    edges: Vec<f64>,
    /// The number of its first region.
    first: usize,
}

#[derive(Clone, Copy)]
enum Departure {
    /// The part of an action, and the option that it takes.
    Option(usize, f32),
    /// The part, and the sign of its difference from the policy's.
    Direction(usize, f32),
}

/// The sums over one region, for one departure.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// The policy's occupancy of the states where it is one.
    occupancy: f64,
    count: f64,
    sum: f64,
    squares: f64,
}

impl Tally {
    fn gain(&self) -> f64 {
        self.occupancy * self.sum / self.count
    }

    fn variance(&self) -> f64 {
        self.occupancy.powi(2) * (self.squares - self.sum.powi(2) / self.count).max(0.0) / (self.count * (self.count - 1.0))
    }
}

/// The regions and the departures of a log, with the words for each.
pub(super) struct Adviser {
    cuts: Vec<Cut>,
    regions: Vec<String>,
    departures: Vec<(Departure, String)>,
}

/// At most [`BANDS`] bands of `values`: the least value of each, and its words.
fn bands(name: &str, mut values: Vec<f64>) -> Vec<(f64, String)> {
    values.sort_unstable_by(f64::total_cmp);
    let mut starts: Vec<usize> = (0..BANDS.min(values.len()))
        .map(|band| values.partition_point(|&value| value < values[band * values.len() / BANDS]))
        .chain([values.len()])
        .collect();
    starts.dedup();
    let spread = values.last().zip(values.first()).map_or(0.0, |(high, low)| high - low);
    let decimals = if values.iter().all(|value| value.fract() == 0.0) { 0.0 } else { (3.5 - spread.log10()).clamp(0.0, 12.0) };
    let band = |ends: &[usize]| {
        let [low, high] = [values[ends[0]], values[ends[1] - 1]].map(|value| format!("{value:.0$}", decimals as usize));
        (values[ends[0]], if low == high { format!("{name} {low}") } else { format!("{name} {low} to {high}") })
    };
    starts.windows(2).map(band).collect()
}

fn label(field: &Field, first: i64, position: u32) -> String {
    match &field.kind {
        Kind::Labels(labels) if (position as usize) < labels.len() => labels[position as usize].clone(),
        _ => (first + i64::from(position)).to_string(),
    }
}

/// `fields`, if they fill this `count` of axes, and otherwise a numbered field for each.
fn named(fields: Option<&[Field]>, role: &str, count: usize) -> Vec<Field> {
    let numbered = |i| Field { name: if count > 1 { format!("{role}_{i}") } else { role.into() }, kind: Kind::Number };
    let fields = fields.filter(|fields| fields.iter().map(|field| field.axes().len()).sum::<usize>() == count);
    fields.map_or_else(|| (0..count).map(numbered).collect(), <[Field]>::to_vec)
}

fn departures(steps: &Steps, schema: Option<&Schema>) -> Vec<(Departure, String)> {
    if let Actions::Discrete(labels) = &steps.spaces.actions {
        return labels.iter().enumerate().map(|(option, label)| (Departure::Option(0, option as f32), label.clone())).collect();
    }
    let slots = steps.spaces.slots();
    let fields = named(schema.map(|schema| &schema.actions[..]), "action", slots.len());
    let mut all = Vec::new();
    for ((slot, part), field) in slots.iter().zip(places(&slots)).zip(&fields) {
        match *slot {
            Slot::Choice { first, count } => all.extend((0..count).map(|option| {
                (Departure::Option(part, option as f32), format!("{} {}", field.name, label(field, first, option)))
            })),
            Slot::Quantity { .. } => all.extend(
                [(1.0, "higher"), (-1.0, "lower")]
                    .map(|(sign, word)| (Departure::Direction(part, sign), format!("a {word} {}", field.name))),
            ),
        }
    }
    all
}

fn stride(fold: &[Step]) -> usize {
    // An odd stride seldom keeps time with episodes of one length.
    fold.len().div_ceil(MOST_STEPS) | 1
}

impl Adviser {
    pub(super) fn new(steps: &Steps, schema: Option<&Schema>) -> Option<Self> {
        let axes = &steps.spaces.axes;
        let mut adviser = Self { cuts: Vec::new(), regions: Vec::new(), departures: departures(steps, schema) };
        let most_regions: usize = axes.iter().map(|axis| axis.inputs().max(BANDS + 1)).sum();
        if most_regions * adviser.departures.len() > MOST_CANDIDATES {
            return None;
        }
        let mut axis = 0;
        for field in named(schema.map(|schema| &schema.states[..]), "state", axes.len()) {
            let is_gappy = matches!(field.kind, Kind::Gappy(_));
            let regions: Vec<(f64, String)> = match axes[axis] {
                Axis::Whole(first, count) => (0..count)
                    .map(|i| ((first + i64::from(i)) as f64, format!("{} {}", field.name, label(&field, first, i))))
                    .collect(),
                Axis::Real(_) => {
                    let sample = steps.folds.iter().flat_map(|fold| fold.iter().step_by(stride(fold)));
                    let known = sample.filter(|step| !is_gappy || steps.observed(step, axis + 1) == 0.0);
                    bands(&field.name, known.map(|step| steps.observed(step, axis)).collect())
                }
            };
            let (edges, words): (Vec<f64>, Vec<String>) = regions.into_iter().unzip();
            adviser.cuts.push(Cut { axis, is_gappy, edges, first: adviser.regions.len() });
            adviser.regions.extend(words);
            adviser.regions.extend(is_gappy.then(|| format!("{} missing", field.name)));
            axis += field.axes().len();
        }
        Some(adviser)
    }

    fn regions_of<'a>(&'a self, steps: &'a Steps, step: &'a Step) -> impl Iterator<Item = usize> + 'a {
        self.cuts.iter().map(|cut| match cut.is_gappy && steps.observed(step, cut.axis + 1) != 0.0 {
            true => cut.first + cut.edges.len(),
            false => cut.first + cut.edges.partition_point(|&edge| edge <= steps.observed(step, cut.axis)).saturating_sub(1),
        })
    }

    /// A tally for each region and each departure in turn.
    pub(super) fn tally(&self, held: Held, correction: &Correction) -> Vec<Tally> {
        let (steps, draws, stride) = (held.setting.steps, held.setting.draws, stride(held.steps));
        let mut tallies = vec![Tally::default(); self.regions.len() * self.departures.len()];
        let sample: Vec<usize> = (0..held.steps.len()).step_by(stride).collect();
        let (mut tape, mut regions) = (Tape::default(), Vec::new());
        for block in sample.chunks(BLOCK) {
            let taken = held.rows(&mut tape, &block.iter().map(|&i| held.setting.taken(&held.steps[i])).collect::<Vec<_>>());
            let expected = held.expected(&mut tape, block.iter().map(|&i| held.steps[i].node));
            for (&i, excess) in block.iter().zip((taken - expected).dot(&correction.of_values)) {
                let (step, advantage) = (&held.steps[i], excess + correction.residuals[i]);
                let mean = |of: &dyn Fn(&[f32]) -> f32| {
                    (draws.width > 0).then(|| draws.at(step.node).map(|(weight, action)| weight * of(action)).sum::<f32>())
                };
                regions.clear();
                regions.extend(self.regions_of(steps, step));
                for (number, &(departure, _)) in self.departures.iter().enumerate() {
                    let has_departed = match departure {
                        Departure::Option(part, option) if mean(&|action| (action[part] == option).into()) > Some(USUAL) => {
                            continue;
                        }
                        Departure::Option(part, option) => steps.taken(step)[part] == option,
                        Departure::Direction(part, sign) => {
                            let usual = mean(&|action| steps.standardised(action, part)).unwrap_or(0.0);
                            sign * (steps.standardised(steps.taken(step), part) - usual) > NOTICEABLE
                        }
                    };
                    for region in &regions {
                        let tally = &mut tallies[region * self.departures.len() + number];
                        tally.occupancy += stride as f64 * correction.weights[i];
                        if has_departed {
                            tally.count += 1.0;
                            tally.sum += advantage;
                            tally.squares += advantage * advantage;
                        }
                    }
                }
            }
        }
        tallies
    }

    /// The `most` departures that would gain most, from the tallies of each fold's critics.
    ///
    /// Regions are many and overlap, so the intervals hold for all of them at once, by Bonferroni's correction.
    pub(super) fn conclude(&self, folds: [&[Vec<Tally>]; 2], most: usize, asked: Asked) -> Vec<Advice> {
        let is_tried = |tally: &Tally| tally.count >= LEAST_DEPARTURES && tally.occupancy > 0.0;
        let places = 0..self.regions.len() * self.departures.len();
        let tried: Vec<usize> =
            places.filter(|&place| folds.iter().copied().flatten().all(|own| is_tried(&own[place]))).collect();
        let asked = Asked { confidence: 1.0 - (1.0 - asked.confidence) / tried.len() as f64, ..asked };
        let advice = |&place: &usize| {
            let (mut estimate, mut sampling, mut approximation, mut count) = (0.0, 0.0, 0.0, 0.0);
            for critics in folds {
                let (mean, deviation) = mean_and_deviation(&critics.iter().map(|own| own[place].gain()).collect::<Vec<_>>());
                estimate += 0.5 * mean;
                sampling += 0.25 * critics.iter().map(|own| own[place].variance()).sum::<f64>() / critics.len() as f64;
                approximation += deviation * deviation;
                count += critics[0][place].count;
            }
            let reach = asked.deviations_among(count as usize) * (sampling + approximation).sqrt();
            Advice {
                state: self.regions[place / self.departures.len()].clone(),
                action: self.departures[place % self.departures.len()].1.clone(),
                gain: Interval { estimate, std_error: sampling.sqrt(), lower: estimate - reach, upper: estimate + reach },
            }
        };
        Advice::best(tried.iter().map(advice), most)
    }
}
