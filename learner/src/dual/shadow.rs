//! The descent of the minimax: shadow rewards that have parameters, and what they pay for each step.

use crate::objective::Objective;
use crate::problem::Problem;
use crate::replay::{Episode, Labels, RECENCY, Replay, joined};
use crate::utility::sampled::{Coordinate, Memory, Plane, Sample, Sampled, Weighing, crossed};
use fitgrad_common::episodes::{Episodes, Steps, spans};
use fitgrad_common::random::Random;
use fitgrad_numerics::vector::dot;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The points of each of a memory's samples, unless they would hold over [`REMEMBERED_NUMBERS`].
const REMEMBERED: usize = 4096;
const REMEMBERED_NUMBERS: usize = 1 << 21;
/// A round is scored on about this many points, in at most [`GROUPS`] groups of episodes.
const SCORED: usize = 1024;
const GROUPS: usize = 4;
/// The replay keeps the points of its steps if they are no wider than this.
const WIDEST_KEPT: usize = 128;
/// It is labelled in batches of about this many numbers.
const BATCH_NUMBERS: usize = 1 << 18;

/// One term's shadow reward.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Shadow {
    memory: Memory,
    /// The episodes since it last moved.
    pending: Sample,
    /// The mean of z.
    level: f64,
    /// The recent mean square of z's change in a step, over twice its variance. That is one less its autocorrelation.
    roughness: Option<f64>,
}

/// Those of all the goal's [`Sampled`] terms.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Shadows {
    terms: Vec<Shadow>,
    /// How often they have moved.
    version: u64,
    /// The steps that they have taken in, and those that are pending.
    steps: f64,
    pending_steps: f64,
    /// The mean and the mean square of each signal that utilities are measured on.
    signal_moments: Vec<[f64; 2]>,
}

fn sample_of(
    utility: &dyn Sampled,
    problem: &Problem,
    episodes: &Episodes,
    points: &[f32],
    keep: impl Fn(usize) -> bool,
) -> Sample {
    Sample::of(episodes, points, problem.objective, utility.weighing(), keep)
}

/// `episodes`, with these `columns` after their signals.
fn widened<'a>(episodes: &'a Episodes, columns: &[Vec<f64>]) -> Cow<'a, Episodes> {
    let mut wider = Cow::Borrowed(episodes);
    if !columns.is_empty()
        && let Steps::Vector(steps) = &mut wider.to_mut().steps
    {
        let row = |step: usize| episodes.signals(step).iter().copied().chain(columns.iter().map(move |column| column[step]));
        steps.signals = (0..episodes.step_count()).flat_map(row).collect();
    }
    wider
}

/// `episodes`, whose first steps also pay the value of each term on them all, give or take each one's own part in it.
pub(crate) fn scored<'a>(problem: &Problem, episodes: &'a Episodes) -> Cow<'a, Episodes> {
    let column = |(_, utility): (f64, &dyn Sampled)| {
        let (points, count) = (utility.points(episodes), episodes.lengths.len().min(GROUPS));
        let group = |number| sample_of(utility, problem, episodes, &points, |i| i % count == number).thinned(SCORED / count);
        let groups: Vec<Sample> = (0..count).map(group).collect();
        let plane = utility.tangent(&Sample::pooled(&groups));
        let mut values: Vec<f64> = groups.iter().map(|group| plane.at(group)).collect();
        // A small sample alone cannot show a large entropy. Imitation compares rounds of one episode too, so it takes the low side.
        if count > 1 && utility.imitation().is_none() {
            values.iter_mut().zip(crossed(utility, &groups)).for_each(|(low, high)| *low = 0.5 * (*low + high));
        }
        let each = episodes.lengths.len() as f64 / count as f64;
        let mean = groups.iter().zip(&values).map(|(group, value)| group.episodes * value).sum::<f64>() / (each * count as f64);
        let mut column = vec![0.0; episodes.step_count()];
        for (i, span) in spans(&episodes.lengths).enumerate() {
            column[span.start] = mean + each.sqrt() * (values[i % count] - mean);
        }
        column
    };
    widened(episodes, &problem.goal.sampled().map(column).collect::<Vec<_>>())
}

impl Shadow {
    fn measure(&mut self, plane: &Plane, episodes: &Episodes, points: &[f32], rate: f64) {
        let recent = self.memory.recent.thinned(SCORED);
        let paid = (plane.rewards)(&recent.points);
        self.level = dot(&recent.masses, &paid) / recent.live();
        let variance =
            recent.masses.iter().zip(&paid).map(|(mass, z)| mass * (z - self.level).powi(2)).sum::<f64>() / recent.live();
        let count = episodes.step_count().min(REMEMBERED);
        let paid = (plane.rewards)(&points[..count * (points.len() / episodes.step_count())]);
        let pairs = spans(&episodes.lengths).flat_map(|span| span.start + 1..span.end.min(count));
        let changes: Vec<f64> = pairs.map(|step| paid[step] - paid[step - 1]).collect();
        let roughness = (dot(&changes, &changes) / changes.len() as f64 / (2.0 * variance)).min(1.0);
        self.roughness = Some(self.roughness.map_or(roughness, |before| before + rate * (roughness - before)));
    }

    /// Turns the z of one episode's steps into rewards that have the same best policy, and are easier to learn from.
    ///
    /// Their level is taken away, and given back to an end. Where z changes slowly, the return that it predicts is a
    /// potential (Ng, Harada and Russell, 1999), so that a step is paid at once for the change that it makes.
    fn shape(&self, problem: &Problem, plane: &Plane, terminated: bool, paid: &mut [f64]) {
        let objective @ Objective { discount, horizon } = problem.objective;
        if !objective.total().is_finite() {
            return;
        }
        let kept = 1.0 - self.roughness.unwrap_or(1.0);
        let lasting = (kept / (1.0 - discount * kept) - problem.settings.learning.shaping_steps).max(0.0);
        let (last, mut before) = (paid.len() - 1, None);
        let done = if self.memory.recent.weighing == Weighing::Thorough { paid[last] } else { plane.done };
        for (step, z) in paid.iter_mut().enumerate() {
            *z -= self.level;
            let has_ended = step == last && terminated || horizon.is_some_and(|end| step + 1 >= end as usize);
            let potential = lasting.min(objective.after(step)) * *z;
            *z += if has_ended { 0.0 } else { discount * potential } - before.unwrap_or(potential);
            before = Some(potential);
        }
        if terminated {
            paid[last] += objective.after(last) * (done - self.level);
        }
    }
}

impl Shadows {
    /// Takes in `episodes` of the newest policy. The shadow rewards move once they have earned the labelling of `replayed` steps.
    pub(crate) fn descend(&mut self, problem: &Problem, episodes: &Episodes, replayed: u64, random: &mut Random) {
        let learning = &problem.settings.learning;
        self.terms.resize_with(problem.cells.layout.estimated, Shadow::default);
        self.pending_steps += episodes.step_count() as f64;
        let is_due = self.version == 0 || learning.relabelling * self.pending_steps >= replayed as f64;
        // Later steps weigh more in the past, as they do in the replay.
        let past_rate = ((1.0 + RECENCY) * self.pending_steps / (self.steps + self.pending_steps)).min(1.0);
        for (shadow, (_, utility)) in self.terms.iter_mut().zip(problem.goal.sampled()) {
            let (points, most) = (utility.points(episodes), REMEMBERED.min(REMEMBERED_NUMBERS / utility.width()));
            shadow.pending =
                Sample::pooled([&shadow.pending, &sample_of(utility, problem, episodes, &points, |_| true)]).thinned(most);
            if is_due {
                let pending = std::mem::take(&mut shadow.pending);
                let rate = (pending.episodes / learning.memory_episodes).max(learning.least_memory_rate);
                let rate = rate.min(learning.most_occupancy_rate).max(past_rate);
                for (sample, rate) in [(&mut shadow.memory.recent, rate), (&mut shadow.memory.past, past_rate)] {
                    sample.blend(rate, &pending);
                    *sample = sample.thinned(most);
                }
                utility.descend(&mut shadow.memory, self.pending_steps, learning, random);
                shadow.measure(&utility.shadow_reward(&shadow.memory, learning), episodes, &points, rate);
            }
        }
        if is_due {
            self.follow_signals(problem, episodes, past_rate);
            self.steps += std::mem::take(&mut self.pending_steps);
            self.version += 1;
        }
    }

    fn follow_signals(&mut self, problem: &Problem, episodes: &Episodes, rate: f64) {
        self.signal_moments.resize(problem.cells.over_signals().count(), [0.0; 2]);
        for (moments, signal) in self.signal_moments.iter_mut().zip(problem.cells.over_signals()) {
            for (moment, power) in moments.iter_mut().zip(1..) {
                let sum: f64 = (0..episodes.step_count()).map(|step| episodes.signals(step)[signal].powi(power)).sum();
                *moment += rate * (sum / episodes.step_count() as f64 - *moment);
            }
        }
    }

    fn planes<'a>(&self, problem: &'a Problem) -> Vec<Plane<'a>> {
        let terms = self.terms.iter().zip(problem.goal.sampled());
        terms.map(|(shadow, (_, utility))| utility.shadow_reward(&shadow.memory, &problem.settings.learning)).collect()
    }

    /// `episodes`, with what each shadow reward pays after their signals.
    pub(crate) fn paid<'a>(&self, problem: &Problem, episodes: &'a Episodes) -> Cow<'a, Episodes> {
        let mut columns = Vec::new();
        for ((shadow, plane), (_, utility)) in self.terms.iter().zip(self.planes(problem)).zip(problem.goal.sampled()) {
            let mut paid = (plane.rewards)(&utility.points(episodes));
            for (span, &terminated) in spans(&episodes.lengths).zip(&episodes.vector().terminated) {
                shadow.shape(problem, &plane, terminated, &mut paid[span]);
            }
            columns.push(paid);
        }
        widened(episodes, &columns)
    }

    /// Gives every episode of `replay` the labels of the newest shadow rewards.
    pub(crate) fn label(&self, problem: &Problem, replay: &mut Replay) {
        let Some(widest) = problem.goal.sampled().map(|(_, utility)| utility.width()).max() else { return };
        let planes = self.planes(problem);
        let (mut batch, mut numbers) = (Vec::new(), 0);
        for episode in replay.episodes_mut().filter(|episode| episode.labels.version != self.version) {
            numbers += (episode.length() * widest).max(episode.steps.observations.len());
            batch.push(episode);
            if numbers >= BATCH_NUMBERS {
                self.label_batch(problem, &planes, &mut std::mem::take(&mut batch));
                numbers = 0;
            }
        }
        if !batch.is_empty() {
            self.label_batch(problem, &planes, &mut batch);
        }
    }

    fn label_batch(&self, problem: &Problem, planes: &[Plane], batch: &mut [&mut Episode]) {
        let terms = self.terms.len();
        for episode in batch.iter_mut() {
            let points = std::mem::take(&mut episode.labels.points);
            let rewards = vec![0.0; episode.length() * terms];
            episode.labels = Labels { version: self.version, rewards, context: self.context(problem, episode), points };
            episode.labels.points.resize(terms, Vec::new());
        }
        for (term, ((shadow, plane), (_, utility))) in self.terms.iter().zip(planes).zip(problem.goal.sampled()).enumerate() {
            let lacking = batch.iter().map(|episode| &**episode).filter(|episode| episode.labels.points[term].is_empty());
            let fresh = if lacking.clone().next().is_some() { utility.points(&joined(lacking)) } else { Vec::new() };
            let (mut fresh, mut points) = (&fresh[..], Vec::new());
            for episode in batch.iter_mut() {
                let size = episode.length() * utility.width();
                let kept = &mut episode.labels.points[term];
                if kept.is_empty() {
                    kept.extend(fresh.split_off(..size).expect("a point for each step"));
                }
                points.extend_from_slice(kept);
                if utility.width() > WIDEST_KEPT {
                    *kept = Vec::new();
                }
            }
            let mut paid = &mut (plane.rewards)(&points)[..];
            for episode in batch.iter_mut() {
                let own = paid.split_off_mut(..episode.length()).expect("a reward for each step");
                shadow.shape(problem, plane, episode.steps.terminated[0], own);
                episode.labels.rewards.iter_mut().skip(term).step_by(terms).zip(own).for_each(|(to, from)| *to = *from);
            }
        }
    }

    /// For each observation, the standardised signals that z reads, as the step before left them.
    fn context(&self, problem: &Problem, episode: &Episode) -> Vec<f32> {
        let sizes = [0, problem.cells.layout.signals];
        let mut context = Vec::with_capacity((episode.length() + 1) * self.signal_moments.len());
        for row in 0..=episode.length() {
            for (signal, [mean, square]) in problem.cells.over_signals().zip(&self.signal_moments) {
                let value = Coordinate::Signal(signal).at(&episode.steps, sizes, row, row.saturating_sub(1));
                context
                    .push(((value - mean) / (square - mean * mean).max(1e-12 * square).max(1e-300).sqrt()).clamp(-20.0, 20.0)
                        as f32);
            }
        }
        context
    }
}
