//! Rollouts of an [`Environment`], with an episode in each of its seats.

mod pausing;

use super::Outlet;
use super::noise::Noise;
use crate::environments::{Environment, Seat};
use fitgrad_common::actions::{Slot, realise};
use fitgrad_common::episodes::{DONE, Dictionary, Episodes, Steps, TableSteps, VectorSteps, all_usable};
use fitgrad_common::observations::{Element, Observations};
use fitgrad_common::policy::{Policy, network::Pass, tabular::likeliest};
use fitgrad_common::random::{Random, choose};
use fitgrad_common::segments::{Segment, Widths};
use fitgrad_common::spaces::{Axis, Spaces, Spec, Table, VectorSpaces, is_usable};
use fitgrad_common::work::{Order, REPLACEMENT, episode_stream};
use fitgrad_common::{Result, fail, refuse, with_numbers};
use std::collections::BTreeMap;
use std::ops::Range;

pub(super) struct Driver {
    environment: Box<dyn Environment>,
    is_closed: bool,
    /// Whether its environment has failed, and may be in no state to go on.
    pub is_broken: bool,
    spaces: VectorSpaces,
    slots: Vec<Slot>,
    mask_axes: Option<Range<usize>>,
    signals: Vec<String>,
    widths: Widths,
    /// Those in use come first.
    seats: Vec<Seat>,
    /// The episode that is paused in each seat that has one, with its number.
    paused: BTreeMap<usize, (u64, Rollout)>,
    /// Room for the probabilities of the options, and for an action.
    probabilities: Vec<f64>,
    action: Vec<f32>,
}

/// The episode in a seat.
struct Rollout {
    episode: usize,
    random: Random,
    noise: Noise,
    /// Its steps that have not been sent.
    steps: VectorSteps,
    /// How many it has completed, and how many of those have been sent.
    taken: usize,
    sent: usize,
}

/// An order, and how to act in it.
pub(super) struct Work<'a> {
    pub policy: &'a Policy,
    /// The policy laid out for acting, if it is a network.
    pub pass: Option<&'a mut Pass>,
    pub greedy: bool,
    pub seed: u64,
    pub order: Order,
}

/// The steps of an order that have not been sent.
#[derive(Default)]
struct Unsent {
    rollouts: Vec<Rollout>,
    finished: Vec<Segment>,
}

impl Unsent {
    fn take(&mut self, widths: Widths) -> Vec<Segment> {
        let mut all = std::mem::take(&mut self.finished);
        for rollout in self.rollouts.iter_mut().filter(|rollout| rollout.taken > rollout.sent) {
            let count = rollout.taken - rollout.sent;
            all.push(Segment { place: rollout.episode as u32, steps: widths.cut(&rollout.steps, 0..count), is_last: false });
            rollout.steps = widths.cut(&rollout.steps, count..count);
            rollout.sent = rollout.taken;
        }
        all
    }
}

impl Driver {
    pub(super) fn new(environment: Box<dyn Environment>, as_vectors: bool) -> Result<(Spec, Self)> {
        let described = environment.describe();
        let slots = described.action.slots.clone();
        let spaces = VectorSpaces::of_form(described.axes, described.parts, described.action);
        let seat = |number| Seat { number, observation: Observations::new(spaces.element()), ..Seat::default() };
        let (seats, signals) =
            ((0..environment.seats()).map(seat).collect(), described.signals.iter().map(|signal| signal.name.clone()).collect());
        let widths = Widths::new(&spaces, described.signals.len());
        let (probabilities, action) = (vec![0.0; spaces.actions.options()], vec![0.0; slots.len()]);
        // From here on, an error closes it.
        let driver = Self {
            environment,
            is_closed: false,
            is_broken: false,
            mask_axes: spaces.mask_axes(),
            spaces,
            slots,
            signals,
            widths,
            seats,
            paused: BTreeMap::new(),
            probabilities,
            action,
        };
        if driver.seats.is_empty() || described.signals.first().is_none_or(|signal| signal.name != "reward") {
            refuse!("an environment needs a seat, and `reward` as its first signal");
        }
        let spaces = match driver.spaces.table().filter(|table| !as_vectors && !table.pairs.is_empty()) {
            Some(table) => Spaces::Table(table.into()),
            None => driver.spaces.check().map(|()| Spaces::Vector(driver.spaces.clone()))?,
        };
        Ok((Spec { spaces, signals: described.signals, time_limit: described.time_limit }, driver))
    }

    pub(super) fn close(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) { Ok(()) } else { self.environment.close() }
    }

    /// The episodes of `work`, unless they have gone to the `outlet`.
    pub(super) fn run(&mut self, mut work: Work, mut outlet: Option<Outlet>) -> Result<Option<Episodes>> {
        self.paused.clear();
        let mut unsent = Unsent::default();
        let rolled = self.roll_out(&mut work, &mut unsent, &mut outlet);
        // The steps before a failure are sent too, so that how many the learner has seen does not depend on the time.
        if let (Policy::Network(_), Some(mut outlet)) = (work.policy, outlet.filter(|outlet| outlet.has_begun || rolled.is_err()))
        {
            return rolled.and(outlet.send(unsent.take(self.widths))).map(|()| None);
        }
        rolled?;
        unsent.finished.sort_unstable_by_key(|episode| episode.place);
        let finished: Vec<VectorSteps> = unsent.finished.into_iter().map(|episode| episode.steps).collect();
        let Policy::Tabular(policy) = work.policy else { return Ok(Some(Episodes::of_each(finished))) };
        let steps = Steps::Table(self.tabulate(&policy.table, &finished, work.order.first.is_multiple_of(REPLACEMENT))?);
        Ok(Some(Episodes { lengths: finished.iter().map(|steps| steps.len() as u32).collect(), steps }))
    }

    fn roll_out(&mut self, work: &mut Work, unsent: &mut Unsent, outlet: &mut Option<Outlet>) -> Result<()> {
        let (seed, order) = (work.seed, work.order);
        let count = order.count as usize;
        unsent.rollouts = (0..count.min(self.seats.len())).map(|i| self.start(i, i, seed, order)).collect::<Result<_>>()?;
        let mut started = unsent.rollouts.len();
        while !unsent.rollouts.is_empty() {
            let Unsent { rollouts, finished } = unsent;
            self.step(work, 0, rollouts, None)?;
            for i in (0..rollouts.len()).rev() {
                let Some(segment) = self.finish_step(i, &mut rollouts[i], order.cut)? else { continue };
                finished.push(segment);
                if started < count {
                    rollouts[i] = self.start(i, started, seed, order)?;
                    started += 1;
                } else {
                    rollouts.swap_remove(i);
                    self.seats.swap(i, rollouts.len());
                }
            }
            let bytes = self.seats[..rollouts.len()].iter().map(|seat| seat.observation.bytes()).sum();
            if let Some(outlet) = outlet
                && !rollouts.is_empty()
                && outlet.is_due(bytes)
            {
                // A table's steps are small, so they travel whole.
                outlet.send(if work.pass.is_some() { unsent.take(self.widths) } else { Vec::new() })?;
            }
        }
        Ok(())
    }

    /// Acts in each of `rollouts`, which sit in the seats from `first` on, and steps the simulator.
    ///
    /// An action that is `forced` replaces the policy's. That is drawn all the same, so that later noise is as it was.
    fn step(&mut self, work: &mut Work, first: usize, rollouts: &mut [Rollout], forced: Option<&[f32]>) -> Result<()> {
        let Work { policy, pass, greedy, order, .. } = work;
        let seats = &mut self.seats[first..first + rollouts.len()];
        let mut outputs = [].chunks_exact(1);
        if let (Policy::Network(network), Some(pass)) = (&policy, pass) {
            let width = pass.width();
            outputs = pass.forward(network, seats.iter().map(|seat| (&seat.observation, 0))).chunks_exact(width);
        }
        let (probabilities, action) = (&mut self.probabilities, &mut self.action);
        for (rollout, seat) in rollouts.iter_mut().zip(seats.iter_mut()) {
            let (step, outputs) = (rollout.taken, outputs.next().unwrap_or(&[0.0]));
            let log_probability = match policy {
                Policy::Network(network) => rollout.noise.draw(order.hold, &mut rollout.random, |random| {
                    network.act(outputs, &seat.mask, (!*greedy).then_some(random), probabilities, action)
                }),
                Policy::Tabular(table) => {
                    table.probabilities(state(&self.spaces.axes, &seat.observation, 0)?, step, &seat.mask, probabilities);
                    action[0] =
                        if *greedy { likeliest(probabilities) } else { choose(probabilities, &mut rollout.random) } as f32;
                    0.0
                }
            };
            let action = forced.unwrap_or(action);
            if action.iter().chain(&outputs[..1]).any(|x| !x.is_finite()) {
                fail!("the policy's action is not finite, at step {step} of its episode");
            }
            rollout.steps.log_probabilities.push(log_probability);
            rollout.steps.actions.extend(action);
            vacate(seat);
            realise(&self.slots, action, &mut seat.action);
        }
        self.environment.step(seats).inspect_err(|_| self.is_broken = true)
    }

    /// Records the step that `rollout` has taken in the seat at `place`. If that ends its episode, returns the last segment.
    fn finish_step(&mut self, place: usize, rollout: &mut Rollout, cut: u32) -> Result<Option<Segment>> {
        self.record(place, &mut rollout.steps)?;
        rollout.taken += 1;
        let seat = &self.seats[place];
        if !(seat.terminated || seat.truncated || rollout.taken >= cut as usize) {
            return Ok(None);
        }
        rollout.steps.terminated = vec![seat.terminated];
        rollout.sent = rollout.taken;
        Ok(Some(Segment { place: rollout.episode as u32, steps: std::mem::take(&mut rollout.steps), is_last: true }))
    }

    /// Starts this `episode` of `order` in the seat at `place`.
    fn start(&mut self, place: usize, episode: usize, seed: u64, order: Order) -> Result<Rollout> {
        let (random, seed) = episode_stream(seed, order.first + episode as u64);
        let mut steps = VectorSteps::default();
        vacate(&mut self.seats[place]);
        self.environment.reset(&mut self.seats[place], seed).inspect_err(|_| self.is_broken = true)?;
        self.record(place, &mut steps)?;
        Ok(Rollout { episode, random, noise: Noise::default(), steps, taken: 0, sent: 0 })
    }

    /// Checks what the seat at `place` shows, and adds it to the `steps` of its episode.
    fn record(&mut self, place: usize, steps: &mut VectorSteps) -> Result<()> {
        let (seat, VectorSpaces { axes, actions, .. }) = (&mut self.seats[place], &self.spaces);
        let (step, options) = (steps.log_probabilities.len(), actions.options());
        if seat.observation.len() != axes.len() {
            fail!("an observation has {} numbers, and its space has {}", seat.observation.len(), axes.len());
        }
        if step > 0 && seat.signals.len() != self.signals.len() {
            fail!("a step has {} rewards and signals, and {} were declared", seat.signals.len(), self.signals.len());
        }
        if let Some((value, name)) = seat.signals.iter().zip(&self.signals).find(|(value, _)| !is_usable(**value)) {
            fail!("the signal `{name}` was {value:e}; it must be a number within ±1e15");
        }
        if seat.observation.element() != Element::Byte && !with_numbers!(&seat.observation, numbers => all_usable(numbers)) {
            fail!("an observation is not finite: it has NaN, an infinity or a number beyond ±1e15");
        }
        if ![0, options].contains(&seat.mask.len()) {
            fail!("the action mask has {} entries for {options} options", seat.mask.len());
        }
        seat.observation.narrow_mask(self.mask_axes.clone(), &mut seat.mask);
        if !seat.mask.is_empty() || !steps.masks.is_empty() {
            let is_stuck = actions.choices().any(|choice| seat.mask.get(choice).is_some_and(|own| !own.contains(&true)));
            if is_stuck && !seat.terminated && !seat.truncated {
                fail!("the action mask allows no action, though the episode goes on");
            }
            steps.masks.resize(step * options, true);
            steps.masks.extend(&seat.mask);
            steps.masks.resize((step + 1) * options, true);
        }
        steps.observations.append(&seat.observation, 0..axes.len());
        steps.signals.extend(seat.signals.iter().filter(|_| step > 0));
        Ok(())
    }

    /// `episodes` as steps of `table`. Those that `are_first` also tell of every pair that its state's own mask rules out.
    fn tabulate(&self, table: &Table, episodes: &[VectorSteps], are_first: bool) -> Result<TableSteps> {
        let (mut steps, mut dictionary, options) = (TableSteps::default(), Dictionary::default(), table.actions.len());
        for episode in episodes {
            let mut now = state(&self.spaces.axes, &episode.observations, 0)?;
            for (step, (&action, signals)) in
                episode.actions.iter().zip(episode.signals.chunks_exact(self.signals.len())).enumerate()
            {
                let mask = episode.masks.get(step * options..(step + 1) * options).unwrap_or_default();
                steps.barred.extend(table.pairs_of(now).zip(mask).filter(|(_, allowed)| !**allowed).map(|(pair, _)| pair as u32));
                let (pair, has_ended) =
                    (now * options + action as usize, episode.terminated[0] && step + 1 == episode.actions.len());
                now = if has_ended { DONE as usize } else { state(&self.spaces.axes, &episode.observations, step + 1)? };
                let outcome = dictionary.outcome(&mut steps, pair as u32, now as u32, signals);
                steps.outcomes.push(outcome);
            }
        }
        if let Some(axes) = self.mask_axes.as_ref().filter(|_| are_first) {
            for (label, row) in table.states.iter().zip(table.rows()) {
                let barred: Vec<usize> =
                    row.zip(label.split('|').skip(axes.start)).filter(|(_, x)| *x == "0").map(|(pair, _)| pair).collect();
                steps.barred.extend(barred.iter().filter(|_| barred.len() < options).map(|&pair| pair as u32));
            }
        }
        steps.barred.sort_unstable();
        steps.barred.dedup();
        Ok(steps)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.close().inspect_err(|error| tracing::warn!("{error}"));
    }
}

fn vacate(seat: &mut Seat) {
    seat.action.clear();
    seat.observation.clear();
    seat.signals.clear();
    seat.mask.clear();
    (seat.terminated, seat.truncated) = (false, false);
}

/// The number of the state in this `row` of `observations`.
fn state(axes: &[Axis], observations: &Observations, row: usize) -> Result<usize> {
    let values = (row * axes.len()..(row + 1) * axes.len()).map(|place| observations.at(place));
    axes.iter().zip(values.clone()).try_fold(0, |state, (axis, value)| match *axis {
        Axis::Whole(start, count) if (0.0..f64::from(count)).contains(&(value - start as f64)) => {
            Ok(state * count as usize + (value - start as f64) as usize)
        }
        _ => fail!("the observation {:?} lies outside its space", values.clone().collect::<Vec<_>>()),
    })
}
