//! Rollouts of a simulator that runs outside Rust, one episode at a time.

use super::noise::Noise;
use crate::environments::{Simulator, View};
use fitgrad_common::episodes::{DONE, Dictionary, Episodes, Steps, TableSteps, VectorSteps};
use fitgrad_common::observations::{Element, Observations};
use fitgrad_common::policy::{Network, Policy, Tabular, network::Pass, tabular::likeliest};
use fitgrad_common::random::{Purpose, Random, choose, stream};
use fitgrad_common::spaces::{Axis, Spaces, Spec};
use fitgrad_common::work::Order;
use fitgrad_common::{Result, fail, with_numbers};
use rand::Rng;

pub(super) struct Driver {
    simulator: Box<dyn Simulator>,
    axes: Vec<Axis>,
    element: Element,
    actions: usize,
    view: View,
}

impl Driver {
    pub(super) fn new(simulator: Box<dyn Simulator>, as_vectors: bool) -> Result<(Spec, Self)> {
        let (vectors, signals, time_limit) = simulator.describe();
        let (axes, actions) = (vectors.axes.clone(), vectors.actions.count());
        let element = vectors.element();
        let spaces = match vectors.table().filter(|_| !as_vectors) {
            Some(table) => Spaces::Table(table.into()),
            None => vectors.check().map(|()| Spaces::Vector(vectors))?,
        };
        Ok((Spec { spaces, signals, time_limit }, Self { simulator, axes, element, actions, view: View::default() }))
    }

    pub(super) fn run(&mut self, policy: &Policy, greedy: bool, seed: u64, order: Order) -> Result<Episodes> {
        let streams = (order.first..).take(order.count as usize).map(|episode| stream(seed, Purpose::Episode, episode));
        match policy {
            Policy::Tabular(policy) => self.tabular(policy, greedy, streams, order.cut),
            Policy::Network(policy) => self.vector(policy, greedy, streams, order),
        }
    }

    /// Resets the simulator, or steps it if there is an action, and checks what it shows.
    fn advance(&mut self, action: Option<&[f32]>, random: &mut Random) -> Result<()> {
        match action {
            Some(action) => self.simulator.step(action, &mut self.view)?,
            None => self.simulator.reset(random.next_u32() >> 1, &mut self.view)?,
        }
        let View { observation, mask, .. } = &self.view;
        if observation.len() != self.axes.len() {
            fail!("an observation has {} numbers, and its space has {}", observation.len(), self.axes.len());
        }
        if !mask.is_empty() && mask.len() != self.actions {
            fail!("`action_mask` has {} entries for {} actions", mask.len(), self.actions);
        }
        let ended = action.is_some() && (self.view.terminated || self.view.truncated);
        if !mask.is_empty() && !mask.contains(&true) && !ended {
            fail!("`action_mask` allows no action, though the episode goes on");
        }
        Ok(())
    }

    fn state(&self) -> Result<usize> {
        self.axes.iter().zip(&self.view.observation).try_fold(0, |state, (axis, &value)| match *axis {
            Axis::Whole(start, count) if (0.0..f64::from(count)).contains(&(value - start as f64)) => {
                Ok(state * count as usize + (value - start as f64) as usize)
            }
            _ => fail!("the observation {:?} lies outside its space", self.view.observation),
        })
    }

    fn tabular(&mut self, policy: &Tabular, greedy: bool, streams: impl Iterator<Item = Random>, cut: u32) -> Result<Episodes> {
        let (mut steps, mut dictionary, mut lengths, mut allowed) =
            (TableSteps::default(), Dictionary::default(), Vec::new(), Vec::new());
        for mut random in streams {
            self.advance(None, &mut random)?;
            let (mut state, first) = (self.state()?, steps.outcomes.len());
            for step in 0..cut as usize {
                let (row, mask) = (policy.table.pairs_of(state), &self.view.mask);
                let mut probabilities = &policy.at(step)[row.clone()];
                if mask.contains(&false) {
                    steps.barred.extend(row.clone().zip(mask).filter(|(_, allowed)| !**allowed).map(|(pair, _)| pair as u32));
                    // The floor shares the choice among the allowed actions if the policy wants none of them.
                    allowed.clear();
                    allowed.extend(probabilities.iter().zip(mask).map(|(p, &allowed)| if allowed { p + 1e-300 } else { 0.0 }));
                    let total: f64 = allowed.iter().sum();
                    allowed.iter_mut().for_each(|p| *p /= total);
                    probabilities = &allowed;
                }
                let action = if greedy { likeliest(probabilities) } else { choose(probabilities, &mut random) };
                self.advance(Some(&[action as f32]), &mut random)?;
                state = if self.view.terminated { DONE as usize } else { self.state()? };
                let outcome = dictionary.outcome(&mut steps, (row.start + action) as u32, state as u32, &self.view.signals);
                steps.outcomes.push(outcome);
                if self.view.terminated || self.view.truncated {
                    break;
                }
            }
            lengths.push((steps.outcomes.len() - first) as u32);
        }
        steps.barred.sort_unstable();
        steps.barred.dedup();
        Ok(Episodes { lengths, steps: Steps::Table(steps) })
    }

    fn vector(
        &mut self,
        policy: &Network,
        greedy: bool,
        streams: impl Iterator<Item = Random>,
        order: Order,
    ) -> Result<Episodes> {
        let mut steps = VectorSteps { observations: Observations::new(self.element), ..VectorSteps::default() };
        let (mut lengths, mut pass) = (Vec::new(), Pass::new(policy));
        let (mut scratch, mut action) = (vec![0.0; self.actions], vec![0.0; policy.spaces.actions.width()]);
        let masked = self.simulator.has_masks();
        let record = |steps: &mut VectorSteps, view: &View| {
            steps.observations.push(&view.observation);
            if masked {
                steps.masks.extend((0..policy.spaces.actions.count()).map(|action| view.mask.get(action) != Some(&false)));
            }
        };
        for mut random in streams {
            self.advance(None, &mut random)?;
            record(&mut steps, &self.view);
            let first = steps.log_probabilities.len();
            let mut noise = Noise::default();
            for _ in 0..order.cut {
                let outputs =
                    with_numbers!(&steps.observations, all => pass.forward(policy, &all[all.len() - self.axes.len()..]));
                let act = |random: &mut Random| {
                    policy.act(outputs, &self.view.mask, (!greedy).then_some(random), &mut scratch, &mut action)
                };
                steps.log_probabilities.push(noise.draw(order.hold, &mut random, act));
                if action.iter().chain(&outputs[..1]).any(|x| !x.is_finite()) {
                    fail!("the observation {:?} is not finite", self.view.observation);
                }
                steps.actions.extend(&action);
                policy.clip(&mut action);
                self.advance(Some(&action), &mut random)?;
                record(&mut steps, &self.view);
                steps.signals.extend(&self.view.signals);
                if self.view.terminated || self.view.truncated {
                    break;
                }
            }
            steps.terminated.push(self.view.terminated);
            lengths.push((steps.log_probabilities.len() - first) as u32);
        }
        Ok(Episodes { lengths, steps: Steps::Vector(steps) })
    }
}
