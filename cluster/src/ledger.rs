//! The episodes that are wanted, and what has arrived of them. A *job* is cut into *parts*, each of which is one order.
//!
//! A job of a lane, which can pause, is always one part, and ends in a [`Delivery`].

use crate::assembly::Assembly;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::work::{History, Order, REPLACEMENT};
use fitgrad_learner::progress::Collected;
use fitgrad_learner::stream::Delivery;
use fitgrad_learner::training::Round;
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
    /// The first episode so far.
    pub history: Arc<History>,
}

impl From<Round> for Job {
    fn from(Round { policy, order, length, .. }: Round) -> Self {
        Self { order, policy: policy.into(), length, needed_at: 0, history: Arc::default() }
    }
}

/// What the tries at one part have come to.
#[derive(Default)]
pub(super) struct Tries {
    /// How often it has been given out.
    pub issues: u32,
    pub hangs: u32,
    /// The name of the actor behind each failure, and whether that has ever delivered.
    pub failures: Vec<(String, bool)>,
}

pub(super) struct Part {
    pub order: Order,
    pub tries: Tries,
    /// What each actor that holds it has sent.
    pub assemblies: BTreeMap<u64, Assembly>,
    /// How many episodes have failed in its place.
    replaced: u64,
    episodes: Option<Episodes>,
}

struct Entry {
    job: Job,
    /// How many of its episodes are in parts, and how many have arrived.
    carved: u32,
    arrived: u32,
}

/// The jobs, by their first episodes, and the parts by theirs.
#[derive(Default)]
pub struct Ledger {
    jobs: BTreeMap<u64, Entry>,
    parts: BTreeMap<u64, Part>,
    /// The jobs with episodes in no part, and the parts that need an actor, after when they are needed.
    uncarved: BTreeSet<(u64, u64)>,
    due: BTreeSet<(u64, u64)>,
    /// What came of the jobs of lanes, by their first episodes.
    deliveries: Vec<(u64, Delivery)>,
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
        Self { order, tries: Tries::default(), assemblies: BTreeMap::new(), replaced: 0, episodes: None }
    }
}

impl Ledger {
    /// Asks for `job`, whose episodes no other has.
    pub fn post(&mut self, job: Job) {
        let order = job.order;
        self.uncarved.insert((job.needed_at, order.first));
        self.jobs.insert(order.first, Entry { job, carved: 0, arrived: 0 });
        if order.steps.is_some() {
            let part = self.carve(order.first, order.count);
            self.set_due(part, true);
        }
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

    /// Cuts the open part of `order` in two, to find which of its episodes fails. A lane asks again for the second half itself.
    pub(super) fn halve(&mut self, order: Order) {
        let half = order.count / 2;
        let second = Order { first: order.first + u64::from(half), count: order.count - half, ..order };
        for order in [Order { count: half, ..order }].into_iter().chain(order.steps.is_none().then_some(second)) {
            self.parts.insert(order.first, Part::new(order));
            self.set_due(order.first, true);
        }
    }

    /// Lets another episode stand in for the one of `order`.
    pub(super) fn replace(&mut self, order: Order) {
        let Some(part) = self.open(order) else { return };
        part.tries = Tries::default();
        part.replaced += 1;
        part.assemblies.clear();
        part.order.first = part.order.first.wrapping_add(REPLACEMENT);
        self.set_due(key(order), true);
    }

    /// Takes the `episodes` of the open part of `order`.
    pub(super) fn fill(&mut self, order: Order, episodes: Episodes) {
        let Some(part) = self.open(order) else { return };
        part.episodes = Some(episodes);
        part.assemblies.clear();
        self.set_due(key(order), false);
        let (_, entry) = self.jobs.range_mut(..=key(order)).next_back().expect("a part is of a job");
        entry.arrived += order.count;
    }

    /// Ends the job of a lane, whose open part has this `order`.
    pub(super) fn deliver(&mut self, order: Order, delivery: Delivery) {
        self.set_due(order.first, false);
        self.parts.remove(&order.first);
        self.jobs.remove(&order.first);
        self.deliveries.push((order.first, delivery));
    }

    /// Takes out what came of the jobs of lanes, each after the job's first episode.
    pub fn take_deliveries(&mut self) -> Vec<(u64, Delivery)> {
        std::mem::take(&mut self.deliveries)
    }

    /// Takes out the job at `first`, if it is complete.
    pub fn take(&mut self, first: u64) -> Option<Collected> {
        self.jobs.get(&first).filter(|entry| entry.arrived == entry.job.order.count)?;
        let count = u64::from(self.jobs.remove(&first)?.job.order.count);
        let (mut all, mut failed) = (Vec::new(), Vec::new());
        for (key, part) in self.parts.extract_if(first..first + count, |_, _| true) {
            failed.extend((0..part.replaced).map(|times| key.wrapping_add(times.wrapping_mul(REPLACEMENT))));
            all.extend(part.episodes);
        }
        Some(Collected { episodes: Episodes::join(all), failed })
    }
}
