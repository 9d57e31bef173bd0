//! Rollouts of a tabular model, by alias tables.

use fitgrad_common::episodes::{DONE, Episodes, Steps, TableSteps};
use fitgrad_common::model::Model;
use fitgrad_common::policy::Tabular;
use fitgrad_common::random::Random;
use fitgrad_common::work::{Order, episode_random};
use rand::Rng;
use std::{ops::Range, sync::Arc};

/// Walker's alias tables for distributions that lie one after another.
#[derive(Default)]
struct Alias {
    /// For each outcome, the 32-bit threshold under which it is kept, and the outcome that replaces it otherwise.
    slots: Vec<(u32, u32)>,
}

impl Alias {
    fn new(probabilities: &[f64], rows: impl Iterator<Item = Range<usize>>) -> Self {
        let mut slots: Vec<(u32, u32)> = (0..probabilities.len() as u32).map(|i| (0, i)).collect();
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for row in rows {
            for i in row.clone() {
                let mass = probabilities[i] * row.len() as f64;
                if mass < 1.0 { &mut small } else { &mut large }.push((i, mass));
            }
            while let (Some((i, mass)), Some((donor, plenty))) = (small.last().copied(), large.pop()) {
                small.pop();
                slots[i] = ((mass * 2f64.powi(32)) as u32, donor as u32);
                let left = plenty + mass - 1.0;
                if left < 1.0 { &mut small } else { &mut large }.push((donor, left));
            }
            // What rounding leaves over has a mass of 1, and is its own alias.
            small.clear();
            large.clear();
        }
        Self { slots }
    }

    /// Draws from the `count` outcomes at `first`.
    #[inline(always)]
    fn draw(&self, first: u32, count: u32, bits: u64) -> u32 {
        let wide = u128::from(bits) * u128::from(count);
        let slot = first + (wide >> 64) as u32;
        let (threshold, alias) = self.slots[slot as usize];
        std::hint::select_unpredictable(((wide >> 32) as u32) < threshold, slot, alias)
    }
}

pub(super) struct Sampler {
    model: Arc<Model>,
    start: Alias,
    /// The pair of each entry.
    pair: Vec<u32>,
    /// For each entry, the first and the number of the entries of its next state; none after termination.
    onward: Vec<(u32, u32)>,
    /// How to draw under the current policy.
    draws: Option<Draws>,
    /// The number of each entry in the batch being built.
    numbers: Vec<u32>,
    /// Room for each lane's episode.
    trails: Vec<u32>,
}

enum Draws {
    /// One draw gives the action and its outcome together.
    Joint(Alias),
    /// A timed policy would need a joint table for each step, so it draws the pair and then the entry.
    Timed { pairs: Alias, entries: Alias },
}

/// Episodes are stepped side by side, so that one's table lookups overlap the others'.
const LANES: usize = 4;
/// Lanes are only used up to this cut, since each needs room for a whole episode.
const LONGEST_TRAIL: usize = 1 << 16;

impl Sampler {
    pub(super) fn new(model: Arc<Model>) -> Self {
        let pair = (0..model.table.pairs.len()).flat_map(|pair| model.entries(pair).map(move |_| pair as u32)).collect();
        let onward =
            model.next.iter().map(|&next| if next == DONE { (0, 0) } else { entries_of(&model, next as usize) }).collect();
        let start = Alias::new(&model.start, std::iter::once(0..model.start.len()));
        Self { start, pair, onward, draws: None, numbers: vec![u32::MAX; model.next.len()], trails: Vec::new(), model }
    }

    pub(super) fn forget_policy(&mut self) {
        self.draws = None;
    }

    fn draws(&self, policy: &Tabular) -> Draws {
        let model = &self.model;
        if policy.layers() > 1 {
            let entries = Alias::new(&model.probability, (0..model.table.pairs.len()).map(|pair| model.entries(pair)));
            return Draws::Timed { pairs: Alias::new(&policy.probabilities, policy.rows()), entries };
        }
        let joint: Vec<f64> =
            self.pair.iter().zip(&model.probability).map(|(&pair, p)| p * policy.probabilities[pair as usize]).collect();
        Draws::Joint(Alias::new(
            &joint,
            model.table.rows().map(|row| model.offsets[row.start] as usize..model.offsets[row.end] as usize),
        ))
    }

    fn begin(&self, seed: u64, episode: u64) -> (Random, usize) {
        let mut random = episode_random(seed, episode);
        let state = self.start.draw(0, self.model.start.len() as u32, random.next_u64());
        (random, state as usize)
    }

    pub(super) fn run(&mut self, policy: &Tabular, greedy: bool, seed: u64, order: Order) -> Episodes {
        let draws = self.draws.take().unwrap_or_else(|| if greedy { self.draws(&policy.greedy()) } else { self.draws(policy) });
        let (entries, spans) = match &draws {
            Draws::Joint(alias) if order.count as usize >= 4 * LANES && order.cut as usize <= LONGEST_TRAIL => {
                self.side_by_side(alias, seed, order)
            }
            _ => self.one_by_one(&draws, policy.layers(), seed, order),
        };
        self.draws = Some(draws);
        let (mut steps, mut used) = (TableSteps::default(), Vec::new());
        let mut outcomes = Vec::with_capacity(entries.len());
        for span in &spans {
            outcomes.extend(entries[span.clone()].iter().map(|&entry| {
                let number = &mut self.numbers[entry as usize];
                if *number == u32::MAX {
                    *number = used.len() as u32;
                    used.push(entry as usize);
                }
                *number
            }));
        }
        for entry in used {
            self.numbers[entry] = u32::MAX;
            steps.pair.push(self.pair[entry]);
            steps.next.push(self.model.next[entry]);
            steps.signals.extend(self.model.signals_of(entry));
        }
        Episodes {
            lengths: spans.iter().map(|span| span.len() as u32).collect(),
            steps: Steps::Table(TableSteps { outcomes, ..steps }),
        }
    }

    /// The entries of the episodes, and where each episode's lie.
    fn one_by_one(&self, draws: &Draws, layers: usize, seed: u64, order: Order) -> (Vec<u32>, Vec<Range<usize>>) {
        let (model, mut all, mut spans) = (&self.model, Vec::new(), Vec::new());
        for episode in (order.first..).take(order.count as usize) {
            let ((mut random, mut state), first) = (self.begin(seed, episode), all.len());
            for step in 0..order.cut as usize {
                let entry = match draws {
                    Draws::Joint(alias) => {
                        let (first, count) = entries_of(model, state);
                        alias.draw(first, count, random.next_u64())
                    }
                    Draws::Timed { pairs, entries } => {
                        let (layer, row) = (step.min(layers - 1) * model.table.pairs.len(), model.table.pairs_of(state));
                        let row = model.entries(
                            pairs.draw((layer + row.start) as u32, row.len() as u32, random.next_u64()) as usize - layer,
                        );
                        entries.draw(row.start as u32, row.len() as u32, random.next_u64())
                    }
                };
                all.push(entry);
                match model.next[entry as usize] {
                    DONE => break,
                    next => state = next as usize,
                }
            }
            spans.push(first..all.len());
        }
        (all, spans)
    }

    /// The same episodes as [`Sampler::one_by_one`] gives, several at a time.
    fn side_by_side(&mut self, alias: &Alias, seed: u64, order: Order) -> (Vec<u32>, Vec<Range<usize>>) {
        struct Lane {
            random: Random,
            onward: (u32, u32),
            episode: usize,
            /// Where the next entry goes in the trails, and where the episode is cut.
            place: usize,
            end: usize,
        }
        let (cut, count) = (order.cut as usize, order.count as usize);
        let mut trails = std::mem::take(&mut self.trails);
        trails.resize(LANES * cut, 0);
        let start = |episode: usize, end: usize| {
            let (random, state) = self.begin(seed, order.first + episode as u64);
            Lane { random, onward: entries_of(&self.model, state), episode, place: end - cut, end }
        };
        let mut lanes: [Lane; LANES] = std::array::from_fn(|i| start(i, (i + 1) * cut));
        let (mut all, mut spans, mut started, mut finished) = (Vec::new(), vec![0..0; count], LANES, 0);
        while finished < count {
            for lane in &mut lanes {
                let entry = alias.draw(lane.onward.0, lane.onward.1, lane.random.next_u64());
                (trails[lane.place], lane.onward) = (entry, self.onward[entry as usize]);
                lane.place += 1;
                if lane.onward.1 == 0 || lane.place == lane.end {
                    // Once the order has run out, a lane rolls out later episodes, which are dropped.
                    if let Some(span) = spans.get_mut(lane.episode) {
                        *span = all.len()..all.len() + lane.place + cut - lane.end;
                        all.extend_from_slice(&trails[lane.end - cut..lane.place]);
                        finished += 1;
                    }
                    *lane = start(started, lane.end);
                    started += 1;
                }
            }
        }
        self.trails = trails;
        (all, spans)
    }
}

/// The first and the number of the entries of all of a state's pairs.
#[inline]
fn entries_of(model: &Model, state: usize) -> (u32, u32) {
    let pairs = model.table.pairs_of(state);
    (model.offsets[pairs.start], model.offsets[pairs.end] - model.offsets[pairs.start])
}
