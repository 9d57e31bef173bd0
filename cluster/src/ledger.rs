//! The episodes that are wanted, and what has arrived of them. A *job* is cut into *parts*, each of which is one order.

use crate::assembly::Assembly;
use fitgrad_common::episodes::{Episodes, VectorSteps, spans};
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Widths;
use fitgrad_common::work::{Order, REPLACEMENT};
use fitgrad_learner::progress::Collected;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Episodes that the learner wants.
#[derive(Clone)]
pub struct Job {
    /// Which.
    pub order: Order,
    /// Of what.
    pub policy: Arc<Policy>,
    /// The steps that each is expected to have.
    pub length: f64,
    /// Those with the least are needed first.
    pub needed_at: u64,
}

/// What the tries at one part have come to.
#[derive(Default)]
pub(super) struct Tries {
    /// How often it has been given out.
    pub issues: u32,
    pub hangs: u32,
    /// The name of the actor behind each failure, and whether that has ever delivered.
    pub failures: Vec<(String, bool)>,
    /// The most steps that any of those sent.
    pub furthest: VectorSteps,
}

pub(super) struct Part {
    pub order: Order,
    pub tries: Tries,
    /// What each actor that holds it has sent.
    pub assemblies: BTreeMap<u64, Assembly>,
    /// The steps of each episode that it stands in for, up to the failure.
    discarded: Vec<VectorSteps>,
    episodes: Option<Episodes>,
}

struct Entry {
    job: Job,
    /// How many of its episodes are in parts, and how many have arrived.
    carved: u32,
    arrived: u32,
    /// The steps of those, with any that were discarded.
    steps: u64,
}

/// The jobs, by their first episodes, and the parts by theirs.
#[derive(Default)]
pub struct Ledger {
    jobs: BTreeMap<u64, Entry>,
    parts: BTreeMap<u64, Part>,
    /// The jobs with episodes in no part, and the parts that need an actor, after when they are needed.
    uncarved: BTreeSet<(u64, u64)>,
    due: BTreeSet<(u64, u64)>,
}

/// What a part is known by, whichever episode stands in for its first.
pub(super) fn key(order: Order) -> u64 {
    order.first % REPLACEMENT
}

impl Part {
    fn awaits(&self, order: Order) -> bool {
        self.order == order && self.episodes.is_none()
    }

    fn new(order: Order) -> Self {
        Self { order, tries: Tries::default(), assemblies: BTreeMap::new(), discarded: Vec::new(), episodes: None }
    }
}

impl Ledger {
    /// Asks for `job`, whose episodes no other has.
    pub fn post(&mut self, job: Job) {
        self.uncarved.insert((job.needed_at, job.order.first));
        self.jobs.insert(job.order.first, Entry { job, carved: 0, arrived: 0, steps: 0 });
    }

    /// The job of a `part`.
    pub(super) fn job_of(&self, part: u64) -> &Job {
        &self.jobs.range(..=part).next_back().expect("a part is of a job").1.job
    }

    /// The job to carve the next part from, and its episodes that are in none yet.
    pub(super) fn next_job(&self) -> Option<(&Job, u32)> {
        let entry = &self.jobs[&self.uncarved.first()?.1];
        Some((&entry.job, entry.job.order.count - entry.carved))
    }

    /// Makes a part of the next `count` episodes of the job at `first`.
    pub(super) fn carve(&mut self, first: u64, count: u32) -> u64 {
        let entry = self.jobs.get_mut(&first).expect("the job was just named");
        let order = Order { first: first + u64::from(entry.carved), count, ..entry.job.order };
        entry.carved += count;
        if entry.carved == entry.job.order.count {
            self.uncarved.remove(&(entry.job.needed_at, first));
        }
        self.parts.insert(order.first, Part::new(order));
        order.first
    }

    /// The part of `order`, unless that has been answered, cut in two or replaced.
    pub(super) fn open(&mut self, order: Order) -> Option<&mut Part> {
        self.parts.get_mut(&key(order)).filter(|part| part.awaits(order))
    }

    /// Whether there is such a part.
    pub(super) fn is_open(&self, order: Order) -> bool {
        self.parts.get(&key(order)).is_some_and(|part| part.awaits(order))
    }

    /// The parts that need an actor, the most urgent first.
    pub(super) fn due(&self) -> impl Iterator<Item = &Part> {
        self.due.iter().map(|(_, part)| &self.parts[part])
    }

    /// Says whether an open `part` needs an actor.
    pub(super) fn set_due(&mut self, part: u64, is_due: bool) {
        let place = (self.job_of(part).needed_at, part);
        _ = if is_due { self.due.insert(place) } else { self.due.remove(&place) };
    }

    /// The order of a `part`.
    pub(super) fn order(&self, part: u64) -> Order {
        self.parts[&part].order
    }

    /// Cuts the open part of `order` in two, to find which of its episodes fails.
    pub(super) fn halve(&mut self, order: Order) {
        let half = order.count / 2;
        for order in
            [Order { count: half, ..order }, Order { first: order.first + u64::from(half), count: order.count - half, ..order }]
        {
            self.parts.insert(order.first, Part::new(order));
            self.set_due(order.first, true);
        }
    }

    /// Lets another episode stand in for the one of `order`.
    pub(super) fn replace(&mut self, order: Order) {
        let Some(part) = self.open(order) else { return };
        part.discarded.push(std::mem::take(&mut part.tries).furthest);
        part.assemblies.clear();
        part.order.first = part.order.first.wrapping_add(REPLACEMENT);
        self.set_due(key(order), true);
    }

    /// Takes the `episodes` of `order`, unless they have come already. Returns whether that completes a job.
    pub(super) fn fill(&mut self, order: Order, episodes: Episodes) -> bool {
        let Some(part) = self.open(order) else { return false };
        let steps = episodes.step_count() + part.discarded.iter().map(VectorSteps::len).sum::<usize>();
        part.episodes = Some(episodes);
        part.assemblies.clear();
        self.set_due(key(order), false);
        let (_, entry) = self.jobs.range_mut(..=key(order)).next_back().expect("a part is of a job");
        entry.arrived += order.count;
        entry.steps += steps as u64;
        entry.arrived == entry.job.order.count
    }

    /// The steps that the job at `first` has taken, once it is complete.
    pub fn finished_steps(&self, first: u64) -> Option<u64> {
        self.jobs.get(&first).filter(|entry| entry.arrived == entry.job.order.count).map(|entry| entry.steps)
    }

    /// Takes out the job at `first`, if it is complete.
    pub fn take(&mut self, first: u64) -> Option<Collected> {
        self.finished_steps(first)?;
        let count = u64::from(self.jobs.remove(&first)?.job.order.count);
        let (mut all, mut failed) = (Vec::new(), Vec::new());
        for (key, part) in self.parts.extract_if(first..first + count, |_, _| true) {
            failed.extend((0..part.discarded.len() as u64).map(|times| key.wrapping_add(times.wrapping_mul(REPLACEMENT))));
            all.extend(part.episodes);
        }
        Some(Collected { episodes: Episodes::join(all), failed })
    }

    /// Shows `each` the vector episodes of the job at `first` in turn, as far as none is missing before them: their columns,
    /// their steps in those, and how many episodes come before them there.
    fn walk(&self, first: u64, mut each: impl FnMut(&VectorSteps, std::ops::Range<usize>, usize)) {
        let count = self.jobs.get(&first).map_or(0, |entry| u64::from(entry.job.order.count));
        for (_, part) in self.parts.range(first..first + count) {
            part.discarded.iter().for_each(|steps| each(steps, 0..steps.len(), 0));
            let Some(episodes) = &part.episodes else {
                let furthest = part.assemblies.values().max_by_key(|assembly| assembly.step_count());
                return furthest.into_iter().flat_map(Assembly::leading).for_each(|steps| each(steps, 0..steps.len(), 0));
            };
            spans(&episodes.lengths).enumerate().for_each(|(before, span)| each(episodes.vector(), span, before));
        }
    }

    /// How many of the first steps of the job at `first` have arrived.
    pub fn leading_steps(&self, first: u64) -> u64 {
        let mut count = 0;
        self.walk(first, |_, steps, _| count += steps.len() as u64);
        count
    }

    /// Its episodes, as far as they had come after this `count` of those steps.
    pub fn leading(&self, first: u64, count: u64, widths: Widths) -> Vec<VectorSteps> {
        let (mut all, mut left) = (Vec::new(), count as usize);
        self.walk(first, |columns, steps, before| {
            let taken = steps.len().min(left);
            left -= taken;
            if taken > 0 {
                let terminated = vec![taken == steps.len() && columns.terminated[before]];
                all.push(VectorSteps { terminated, ..widths.cut(columns, steps.start..steps.start + taken, before) });
            }
        });
        all
    }
}
