//! Batches of whole episodes, as columns.

use crate::observations::{Observations, widen};
use crate::spaces::{Spaces, Spec, is_usable};
use crate::{Result, fail, with_numbers};
use foldhash::{HashMap, fast::FixedState};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

/// The next state of a step that ended its episode.
pub const DONE: u32 = u32::MAX;

/// Whole episodes, one after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episodes {
    /// The number of steps in each episode, at least 1.
    pub lengths: Vec<u32>,
    /// The steps of them all.
    pub steps: Steps,
}

/// Steps of either kind of spaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Steps {
    /// Steps between labelled states.
    Table(TableSteps),
    /// Steps between vectors.
    Vector(VectorSteps),
}

/// Tabular steps, coded by dictionary. An *outcome* is a distinct pair, next state and signals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSteps {
    /// The outcome of each step.
    pub outcomes: Vec<u32>,
    /// The pair of each outcome.
    pub pair: Vec<u32>,
    /// The next state of each outcome, or [`DONE`].
    pub next: Vec<u32>,
    /// The signals of each outcome, in rows.
    pub signals: Vec<f64>,
    /// Pairs that an action mask ruled out.
    pub barred: Vec<u32>,
}

/// Vector steps. An episode has one more observation than steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VectorSteps {
    /// The observations, in rows.
    pub observations: Observations,
    /// The action of each step, in rows: the position of each choice, and then each real component before clipping.
    pub actions: Vec<f32>,
    /// The signals of each step, in rows.
    pub signals: Vec<f64>,
    /// The logarithm of the probability, or density, with which each action was drawn. NaN where a log does not say.
    pub log_probabilities: Vec<f32>,
    /// For each observation, whether each option is allowed. Empty if the environment has no masks.
    pub masks: Vec<bool>,
    /// Whether each episode terminated, rather than being cut short.
    pub terminated: Vec<bool>,
}

impl VectorSteps {
    /// The number of steps.
    #[inline]
    pub fn len(&self) -> usize {
        self.log_probabilities.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.log_probabilities.is_empty()
    }

    /// The episodes of `parts`, one after another.
    pub fn join(parts: &[&Self]) -> Self {
        fn column<T: Copy>(parts: &[&VectorSteps], of: fn(&VectorSteps) -> &[T]) -> Vec<T> {
            parts.iter().map(|part| of(part)).collect::<Vec<_>>().concat()
        }
        let mut observations = Observations::new(parts.first().map(|part| part.observations.element()).unwrap_or_default());
        observations.reserve(parts.iter().map(|part| part.observations.len()).sum());
        parts.iter().for_each(|part| observations.append(&part.observations, 0..part.observations.len()));
        // Where only some episodes had masks, the others allowed everything.
        let rows = |part: &Self| part.log_probabilities.len() + part.terminated.len();
        let options = parts.iter().find(|part| !part.masks.is_empty()).map_or(0, |part| part.masks.len() / rows(part));
        let mut masks = Vec::new();
        for part in parts.iter().filter(|_| options > 0) {
            let end = masks.len() + options * rows(part);
            masks.extend(&part.masks);
            masks.resize(end, true);
        }
        Self {
            observations,
            masks,
            actions: column(parts, |part| &part.actions),
            signals: column(parts, |part| &part.signals),
            log_probabilities: column(parts, |part| &part.log_probabilities),
            terminated: column(parts, |part| &part.terminated),
        }
    }
}

/// Gives each distinct outcome one number, in order of first appearance.
#[derive(Default)]
pub struct Dictionary(HashMap<u64, u32>);

impl Dictionary {
    /// The number of this outcome in `steps`, to whose dictionary it is added if it is new.
    pub fn outcome(&mut self, steps: &mut TableSteps, pair: u32, next: u32, signals: &[f64]) -> u32 {
        let mut hasher = FixedState::default().build_hasher();
        (pair, next).hash(&mut hasher);
        signals.iter().for_each(|signal| hasher.write_u64(signal.to_bits()));
        // Two outcomes with one hash take successive keys.
        let mut key = hasher.finish();
        loop {
            let fresh = steps.pair.len() as u32;
            let known = *self.0.entry(key).or_insert(fresh) as usize;
            if known == fresh as usize {
                steps.pair.push(pair);
                steps.next.push(next);
                steps.signals.extend(signals);
                return fresh;
            }
            if (steps.pair[known], steps.next[known]) == (pair, next)
                && steps.signals[known * signals.len()..].starts_with(signals)
            {
                return known as u32;
            }
            key = key.wrapping_add(1);
        }
    }
}

impl TableSteps {
    /// The signals of one outcome.
    #[inline]
    pub fn signals_of(&self, outcome: usize) -> &[f64] {
        let width = self.signals.len() / self.pair.len();
        &self.signals[outcome * width..][..width]
    }
}

/// Whether all `numbers` can be learned from.
pub fn all_usable<T: Copy + Into<f64>>(numbers: &[T]) -> bool {
    numbers.iter().fold(true, |all, &x| all & is_usable(widen(x)))
}

/// The steps of each episode, given their lengths.
pub fn spans(lengths: &[u32]) -> impl Iterator<Item = Range<usize>> + Clone + '_ {
    lengths.iter().scan(0, |end, &length| {
        *end += length as usize;
        Some(*end - length as usize..*end)
    })
}

impl Episodes {
    /// The number of steps.
    pub fn step_count(&self) -> usize {
        self.lengths.iter().map(|&length| length as usize).sum()
    }

    /// These single vector `episodes` as one batch.
    pub fn of_each(mut episodes: Vec<VectorSteps>) -> Self {
        let lengths = episodes.iter().map(|steps| steps.len() as u32).collect();
        let steps =
            if episodes.len() == 1 { episodes.remove(0) } else { VectorSteps::join(&episodes.iter().collect::<Vec<_>>()) };
        Self { lengths, steps: Steps::Vector(steps) }
    }

    /// Joins batches of one kind, at least one. The result is the same however the episodes were divided among them.
    pub fn join(mut batches: Vec<Self>) -> Self {
        if let [Self { steps: Steps::Vector(_), .. }] = batches[..] {
            return batches.remove(0);
        }
        let lengths: Vec<u32> = batches.iter().flat_map(|batch| &batch.lengths).copied().collect();
        if let Steps::Vector(_) = batches[0].steps {
            return Self {
                lengths,
                steps: Steps::Vector(VectorSteps::join(&batches.iter().map(Self::vector).collect::<Vec<_>>())),
            };
        }
        let outcomes = Vec::with_capacity(batches.iter().map(Self::step_count).sum());
        let (mut all, mut dictionary) = (TableSteps { outcomes, ..TableSteps::default() }, Dictionary::default());
        for more in batches.iter().map(Self::table) {
            let renumber = |i| dictionary.outcome(&mut all, more.pair[i], more.next[i], more.signals_of(i));
            let numbers: Vec<u32> = (0..more.pair.len()).map(renumber).collect();
            all.outcomes.extend(more.outcomes.iter().map(|&outcome| numbers[outcome as usize]));
            all.barred.extend(&more.barred);
        }
        Self { lengths, steps: Steps::Table(all) }
    }

    /// The steps of tabular episodes.
    ///
    /// # Panics
    /// If the episodes are of vector spaces.
    pub fn table(&self) -> &TableSteps {
        let Steps::Table(steps) = &self.steps else { panic!("tabular episodes were expected") };
        steps
    }

    /// The steps of vector episodes.
    ///
    /// # Panics
    /// If the episodes are of tabular spaces.
    pub fn vector(&self) -> &VectorSteps {
        let Steps::Vector(steps) = &self.steps else { panic!("vector episodes were expected") };
        steps
    }

    /// The signals of one step.
    #[inline]
    pub fn signals(&self, step: usize) -> &[f64] {
        match &self.steps {
            Steps::Table(steps) => steps.signals_of(steps.outcomes[step] as usize),
            Steps::Vector(steps) => {
                let width = steps.signals.len() / steps.log_probabilities.len();
                &steps.signals[step * width..][..width]
            }
        }
    }

    /// Whether the episode with this number and these steps terminated.
    pub fn terminated(&self, episode: usize, span: &Range<usize>) -> bool {
        match &self.steps {
            Steps::Table(steps) => steps.next[steps.outcomes[span.end - 1] as usize] == DONE,
            Steps::Vector(steps) => steps.terminated[episode],
        }
    }

    /// The undiscounted sum of each episode's rewards.
    pub fn returns(&self) -> Vec<f64> {
        spans(&self.lengths).map(|span| span.map(|step| self.signals(step)[0]).sum()).collect()
    }

    /// The episodes in at most `parts` runs of nearly equal numbers.
    pub fn split(&self, parts: usize) -> Vec<Self> {
        let (all, parts): (Vec<_>, _) = (spans(&self.lengths).enumerate().collect(), parts.min(self.lengths.len()));
        (0..parts).map(|i| self.gather(all[all.len() * i / parts..all.len() * (i + 1) / parts].iter().cloned())).collect()
    }

    /// The episodes whose numbers `keep` accepts.
    pub fn select(&self, keep: impl Fn(usize) -> bool) -> Self {
        self.gather(spans(&self.lengths).enumerate().filter(|(episode, _)| keep(*episode)))
    }

    fn gather(&self, kept: impl Iterator<Item = (usize, Range<usize>)> + Clone) -> Self {
        let lengths = kept.clone().map(|(_, span)| span.len() as u32).collect();
        let steps = match &self.steps {
            Steps::Table(all) => Steps::Table(TableSteps {
                outcomes: kept.map(|(_, span)| &all.outcomes[span]).collect::<Vec<_>>().concat(),
                pair: all.pair.clone(),
                next: all.next.clone(),
                signals: all.signals.clone(),
                barred: all.barred.clone(),
            }),
            Steps::Vector(all) => {
                fn copy<T: Copy>(to: &mut Vec<T>, from: &[T], count: usize, rows: &Range<usize>) {
                    let width = from.len() / count;
                    to.extend(&from[rows.start * width..rows.end * width]);
                }
                let (mut some, count) = (VectorSteps::default(), all.log_probabilities.len());
                for (episode, span) in kept {
                    let rows = span.start + episode..span.end + episode + 1;
                    let axes = all.observations.len() / (count + self.lengths.len());
                    some.observations.append(&all.observations, rows.start * axes..rows.end * axes);
                    copy(&mut some.masks, &all.masks, count + self.lengths.len(), &rows);
                    copy(&mut some.actions, &all.actions, count, &span);
                    copy(&mut some.signals, &all.signals, count, &span);
                    copy(&mut some.log_probabilities, &all.log_probabilities, count, &span);
                    some.terminated.push(all.terminated[episode]);
                }
                Steps::Vector(some)
            }
        };
        Self { lengths, steps }
    }

    /// Checks that the columns agree with each other and with `spec`, and that every number is usable.
    pub fn check(&self, spec: &Spec) -> Result<()> {
        let (count, signals) = (self.step_count(), spec.signals.len());
        let all_below = |values: &[u32], end: usize| values.iter().fold(true, |all, &value| all & (value < end as u32));
        let (sound, values) = match (&self.steps, &spec.spaces) {
            (Steps::Table(steps), Spaces::Table(table)) => {
                let sound = steps.outcomes.len() == count
                    && steps.next.len() == steps.pair.len()
                    && steps.signals.len() == steps.pair.len() * signals
                    && all_below(&steps.outcomes, steps.pair.len())
                    && all_below(&steps.pair, table.pairs.len())
                    && all_below(&steps.barred, table.pairs.len())
                    && steps.next.iter().all(|&next| next == DONE || (next as usize) < table.states.len());
                (sound, &steps.signals)
            }
            (Steps::Vector(steps), Spaces::Vector(spaces)) => {
                let rows = count + self.lengths.len();
                let is_offered = |(place, choice): (usize, Range<usize>)| {
                    let mut taken = steps.actions.iter().skip(place).step_by(spaces.actions.width());
                    taken.all(|position| (0.0..choice.len() as f32).contains(position))
                };
                if !with_numbers!(&steps.observations, numbers => all_usable(numbers)) || !all_usable(&steps.actions) {
                    fail!("an observation or an action is NaN, infinite or beyond ±1e15");
                }
                let sound = steps.observations.len() == rows * spaces.axes.len()
                    && steps.actions.len() == count * spaces.actions.width()
                    && steps.signals.len() == count * signals
                    && steps.log_probabilities.len() == count
                    && steps.log_probabilities.iter().fold(true, |all, &x| all & (x < f32::INFINITY))
                    && steps.terminated.len() == self.lengths.len()
                    && (steps.masks.is_empty() || steps.masks.len() == rows * spaces.actions.options())
                    && spaces.actions.choices().enumerate().all(is_offered);
                (sound, &steps.signals)
            }
            _ => fail!("the episodes are of another kind of environment"),
        };
        if !sound || self.lengths.contains(&0) {
            fail!("the episodes' columns disagree with each other or with the environment");
        }
        match values.iter().position(|&value| !is_usable(value)) {
            Some(i) => {
                fail!("the signal `{}` was {:e}; it must be a number within ±1e15", spec.signals[i % signals].name, values[i])
            }
            None => Ok(()),
        }
    }
}
