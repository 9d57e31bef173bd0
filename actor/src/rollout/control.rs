//! Rollouts of the built-in control tasks, many episodes to one pass of the network.

use super::noise::Noise;
use crate::environments::control::{State, Task};
use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::network::{Network, Pass};
use fitgrad_common::random::Random;
use fitgrad_common::work::{Order, episode_random};

const LANES: usize = 48;

struct Lane {
    episode: usize,
    random: Random,
    noise: Noise,
    state: State,
    steps: VectorSteps,
}

pub(super) fn run(task: Task, policy: &Network, greedy: bool, seed: u64, order: Order) -> Episodes {
    let (count, axes) = (order.count as usize, policy.spaces.axes.len());
    let start = |episode: usize, room: usize| {
        let mut random = episode_random(seed, order.first + episode as u64);
        let mut observations = Vec::with_capacity((room + 1) * axes);
        let state = task.reset(&mut random);
        task.observe(&state, &mut observations);
        let steps = VectorSteps {
            observations: Observations::Singles(observations),
            actions: Vec::with_capacity(room),
            signals: Vec::with_capacity(room),
            log_probabilities: Vec::with_capacity(room),
            ..VectorSteps::default()
        };
        Lane { episode, random, noise: Noise::default(), state, steps }
    };
    let mut lanes: Vec<Lane> = (0..count.min(LANES)).map(|episode| start(episode, order.cut as usize)).collect();
    let (mut pass, mut scratch) = (Pass::new(policy), vec![0.0; policy.spaces.actions.options()]);
    let (mut finished, mut started, width) = (vec![VectorSteps::default(); count], lanes.len(), pass.width());
    while !lanes.is_empty() {
        let newest = lanes.iter().map(|lane| (&lane.steps.observations, lane.steps.actions.len()));
        let mut outputs = pass.forward(policy, newest).chunks_exact(width);
        lanes.retain_mut(|lane| {
            let (outputs, mut action) = (outputs.next().unwrap_or_default(), [0.0]);
            let log_probability = lane.noise.draw(order.hold, &mut lane.random, |random| {
                policy.act(outputs, &[], (!greedy).then_some(random), &mut scratch, &mut action)
            });
            let (reward, terminated) = task.step(&mut lane.state, action[0]);
            if let Observations::Singles(observations) = &mut lane.steps.observations {
                task.observe(&lane.state, observations);
            }
            lane.steps.actions.push(action[0]);
            lane.steps.signals.push(reward);
            lane.steps.log_probabilities.push(log_probability);
            if !terminated && lane.steps.actions.len() < order.cut as usize {
                return true;
            }
            let length = lane.steps.actions.len();
            lane.steps.terminated.push(terminated);
            finished[lane.episode] = std::mem::take(&mut lane.steps);
            started += 1;
            if started <= count {
                *lane = start(started - 1, (2 * length).min(order.cut as usize));
            }
            started <= count
        });
    }
    Episodes::of_each(finished)
}
