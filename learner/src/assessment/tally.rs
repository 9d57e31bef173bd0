//! Sums over fresh episodes of one policy. Their size does not grow with the episodes.

use super::Seen;
use super::samples::Samples;
use crate::markov::counts::Counts;
use crate::problem::Problem;
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::spaces::{Actions, Spaces};
use fitgrad_numerics::vector::{add_scaled, scaled};
use serde::{Deserialize, Serialize};

/// Episodes are dealt into this many groups, for the jackknife, unless those would hold over [`MOST_NUMBERS`].
const GROUPS: usize = 32;
const MOST_NUMBERS: usize = 4_000_000;
/// The most strata that end before an episode does.
const SHORT_STRATA: u32 = 5;

/// The mean of something that each episode gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    /// The number of episodes.
    pub count: f64,
    mean: f64,
    squares: f64,
    greatest: f64,
}

impl Mean {
    pub(crate) fn add(&mut self, value: f64) {
        self.greatest = if self.count == 0.0 { value } else { self.greatest.max(value) };
        self.count += 1.0;
        let change = value - self.mean;
        self.mean += change / self.count;
        self.squares += change * (value - self.mean);
    }

    /// The mean, which is NaN with no episode.
    pub fn mean(self) -> f64 {
        if self.count > 0.0 { self.mean } else { f64::NAN }
    }

    /// Its standard error, which is NaN with fewer than two.
    pub fn std_error(self) -> f64 {
        (self.variance() / self.count).sqrt()
    }

    /// The variance of one episode's value, likewise.
    pub(crate) fn variance(self) -> f64 {
        if self.count > 1.0 { self.squares / (self.count - 1.0) } else { f64::NAN }
    }

    /// The greatest value of any episode.
    pub fn greatest(self) -> f64 {
        self.greatest
    }
}

/// The undiscounted totals of some episodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// Of each signal. The first is the return.
    pub signals: Vec<Mean>,
    /// Of the steps.
    pub length: Mean,
    /// How many were cut before the environment or a horizon had ended them.
    #[serde(default)]
    pub unfinished: f64,
    /// How many terminated.
    #[serde(default)]
    pub terminated: f64,
    /// For each real component of the action, the steps at which it was within a tenth of its range from a bound.
    #[serde(default)]
    pub at_bounds: Vec<f64>,
}

impl Totals {
    /// Those of the last of `episodes` that have about `steps` steps, or of all.
    pub(crate) fn add(&mut self, episodes: &Episodes, signals: usize, steps: usize) {
        self.signals.resize(signals, Mean::default());
        let (first, mut totals) = (episodes.step_count().saturating_sub(steps), vec![0.0; signals]);
        for span in spans(&episodes.lengths).filter(|span| span.end > first) {
            self.length.add(span.len() as f64);
            totals.fill(0.0);
            span.for_each(|step| add_scaled(&mut totals, 1.0, episodes.signals(step)));
            self.signals.iter_mut().zip(&totals).for_each(|(mean, &total)| mean.add(total));
        }
    }

    fn count_bounds(&mut self, actions: &Actions, episodes: &Episodes) {
        self.at_bounds.resize(actions.bounds().len(), 0.0);
        for action in episodes.vector().actions.chunks_exact(actions.width()).filter(|_| !actions.bounds().is_empty()) {
            for ((count, bounds), &value) in self.at_bounds.iter_mut().zip(actions.bounds()).zip(actions.components(action)) {
                *count += f64::from(bounds.is_some_and(|(low, high)| (value - low).min(high - value) <= 0.1 * (high - low)));
            }
        }
    }

    /// Those of the signal at this position.
    pub fn of(&self, signal: usize) -> Mean {
        self.signals.get(signal).copied().unwrap_or_default()
    }
}

/// The steps of episodes between two times.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stratum {
    /// The episodes that were allowed to run through it.
    pub episodes: f64,
    pub steps: f64,
    /// The sum of their occupancies in it.
    occupancy: Vec<f64>,
}

/// The sums of some episodes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sums {
    pub strata: Vec<Stratum>,
    /// The undiscounted steps of the last quarter before the cut. Its `episodes` are those that terminated there.
    late: Stratum,
    /// Over the episodes that were cut, Σ γᵗ at the cut, and Σ of the γᵗ from there on.
    cut_weight: f64,
    cut_time: f64,
}

/// What follows the cuts, for each episode.
pub(super) struct Tail {
    /// An estimate of its occupancy: it goes on, and ends, as the last quarter did.
    pub occupancy: Vec<f64>,
    pub weight: f64,
    pub time: f64,
}

impl Sums {
    pub(super) fn add(&mut self, scale: f64, other: &Self) {
        self.strata.resize(other.strata.len(), Stratum::default());
        for (own, other) in self.strata.iter_mut().chain([&mut self.late]).zip(other.strata.iter().chain([&other.late])) {
            own.episodes += scale * other.episodes;
            own.steps += scale * other.steps;
            own.occupancy.resize(other.occupancy.len(), 0.0);
            add_scaled(&mut own.occupancy, scale, &other.occupancy);
        }
        self.cut_weight += scale * other.cut_weight;
        // A time that is infinite stays so, whatever is taken away.
        self.cut_time = if other.cut_time.is_finite() { self.cut_time + scale * other.cut_time } else { f64::INFINITY };
    }

    pub(super) fn tail(&self) -> Tail {
        let whole = self.strata[self.strata.len() - 1].episodes;
        let (remaining, hazard) = (self.cut_time / self.cut_weight, self.late.episodes / self.late.steps);
        let each = self.cut_weight / whole * remaining / (1.0 + hazard * (remaining - 1.0).max(0.0)) / self.late.steps;
        Tail {
            occupancy: scaled(if each > 0.0 && each.is_finite() { each } else { 0.0 }, &self.late.occupancy),
            weight: self.cut_weight / whole,
            time: self.cut_time / whole,
        }
    }

    /// The estimate of the occupancy: the mean of each stratum, and the tail.
    pub(super) fn occupancy(&self) -> Vec<f64> {
        let mut occupancy = self.tail().occupancy;
        self.strata.iter().for_each(|stratum| add_scaled(&mut occupancy, stratum.episodes.recip(), &stratum.occupancy));
        occupancy
    }
}

/// What fresh episodes have shown of one policy.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tally {
    /// Those of the whole episodes.
    pub totals: Totals,
    /// The step at which each stratum ends. An episode that is cut at the last is whole.
    pub(super) cuts: Vec<u32>,
    pub(super) groups: Vec<Sums>,
    pub(super) counts: Option<Counts>,
    /// The places of an occupancy that are left out, since the goal does not read them.
    pub(super) skipped: usize,
    pub(super) episodes: u64,
    /// The points of each sampled term.
    #[serde(default)]
    pub(super) samples: Vec<Samples>,
}

impl Tally {
    /// For episodes that are cut at `cut`.
    pub fn new(problem: &Problem, cut: u32) -> Self {
        let layout = &problem.cells.layout;
        let counts = matches!(problem.spec.spaces, Spaces::Table(_)).then(|| Counts::new(layout.table.clone(), layout.signals));
        let skipped = if problem.goal.is_of_totals() { layout.pairs() } else { 0 };
        Self { totals: Totals::default(), cuts: vec![cut], groups: Vec::new(), counts, skipped, episodes: 0, samples: Vec::new() }
    }

    /// Lets episodes also be cut each time that γᵗ has halved. Late steps count for little, so few episodes need them.
    pub(super) fn stratified(mut self, discount: f64) -> Self {
        let (half_life, cut) = ((0.5f64.ln() / discount.ln()).abs().ceil().max(1.0), self.cut());
        self.cuts = (1..=SHORT_STRATA).map(|j| (f64::from(j) * half_life) as u32).filter(|&short| short <= cut / 3).collect();
        self.cuts.push(cut);
        self
    }

    /// Moves its only cut to `cut`, which no episode so far has reached.
    pub fn move_cut(&mut self, cut: u32) {
        self.cuts = vec![cut];
    }

    /// It, with no model of a table, so that its estimate is the episodes' own mean.
    pub(crate) fn without_model(self) -> Self {
        Self { counts: None, ..self }
    }

    pub(crate) fn cut(&self) -> u32 {
        self.cuts[self.cuts.len() - 1]
    }

    pub(super) fn sums(&self) -> Sums {
        let mut sums = Sums::default();
        self.groups.iter().for_each(|group| sums.add(1.0, group));
        sums
    }

    /// Takes `episodes` that were cut at `cut`, which ends a stratum, and that have been `seen`.
    pub fn add(&mut self, problem: &Problem, episodes: &Episodes, cut: u32, seen: &Seen) {
        let longest = seen.longest(self.cut());
        let (layout, objective) = (&problem.cells.layout, problem.objective);
        let (strata, places) = (self.cuts.partition_point(|&end| end <= cut), layout.pairs() + layout.signals - self.skipped);
        let end = objective.end(problem.spec.time_limit);
        let is_whole = strata == self.cuts.len();
        if is_whole {
            self.totals.add(episodes, layout.signals, usize::MAX);
            if let Spaces::Vector(spaces) = &problem.spec.spaces {
                self.totals.count_bounds(&spaces.actions, episodes);
            }
            self.samples.resize_with(layout.estimated, Samples::default);
            for (samples, (_, utility)) in self.samples.iter_mut().zip(problem.goal.sampled()) {
                samples.add(utility, objective, episodes);
            }
        }
        self.counts.iter_mut().for_each(|counts| counts.add(episodes));
        let pairs = if self.skipped < layout.pairs() { problem.cells.of(episodes) } else { Vec::new() };
        let visit = |stratum: &mut Stratum, weight: f64, step: usize| {
            let (masses, totals) = stratum.occupancy.split_at_mut(places - layout.signals);
            pairs.get(step).and_then(|&pair| masses.get_mut(pair as usize)).into_iter().for_each(|mass| *mass += weight);
            add_scaled(totals, weight, episodes.signals(step));
            stratum.steps += 1.0;
        };
        let most_groups = (MOST_NUMBERS / places / (self.cuts.len() + 1)).clamp(4, GROUPS);
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            if self.groups.len() < most_groups {
                let empty = Stratum { occupancy: vec![0.0; places], ..Stratum::default() };
                self.groups.push(Sums { strata: vec![empty.clone(); self.cuts.len()], late: empty, ..Sums::default() });
            }
            let group = &mut self.groups[self.episodes as usize % most_groups];
            self.episodes += 1;
            let mut steps = span.clone().zip(objective.weights());
            let mut start = 0;
            for (stratum, &end) in group.strata.iter_mut().zip(&self.cuts).take(strata) {
                stratum.episodes += 1.0;
                steps.by_ref().take((end - start) as usize).for_each(|(step, weight)| visit(stratum, weight, step));
                start = end;
            }
            if is_whole {
                let has_ended = episodes.terminated(episode, &span);
                self.totals.terminated += f64::from(has_ended);
                self.totals.unfinished += f64::from(!has_ended && span.len() >= cut as usize && end.is_none_or(|end| cut < end));
                let first_late = 3 * if has_ended { longest as usize } else { span.len() } / 4;
                span.clone().skip(first_late).for_each(|step| visit(&mut group.late, 1.0, step));
                group.late.episodes += f64::from(has_ended && span.len() > first_late);
                if !has_ended && objective.remaining(span.len()) > 0.0 {
                    group.cut_weight += objective.discount.powi(span.len() as i32);
                    group.cut_time += objective.remaining(span.len());
                }
            }
        }
    }
}
