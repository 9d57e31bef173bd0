//! Where a policy leaves the log behind.
//!
//! A classifier scores each pair by how much more like the policy than the behaviour it is. Scores of a network mean little by
//! themselves, so the other fold shows where the log ends: at its own highest score, if far more of the policy lies beyond
//! that than between the next highest. Where an action is only rare, its logged steps are spread evenly to the top.

use super::correction::BLOCK;
use super::networks::{Pair, Setting, Trainee, minibatches, sample};
use super::steps::Step;
use fitgrad_common::random::{Random, normal};
use fitgrad_common::spaces::Actions;
use fitgrad_numerics::layers::{Mlp, Tape};

/// The usual gap between the highest logged scores is the larger mean over this many. A few can all be narrow by chance.
const GAPS: [usize; 2] = [8, 32];

pub(super) struct Support {
    /// Its output is about log(π/μ).
    layers: Mlp,
    /// The score at which the log ends, for each action of a lone choice, or else for all.
    edges: Vec<f64>,
}

fn kind(setting: Setting, (_, action): Pair) -> usize {
    if let Actions::Discrete(_) = setting.steps.spaces.actions { action[0] as usize } else { 0 }
}

fn classifier(setting: Setting, fold: &[Step], random: &mut Random) -> Mlp {
    let (learning, mut trainee) = (setting.learning, Trainee::new(setting, random));
    let components = setting.steps.spaces.actions.bounds().len();
    for progress in minibatches(fold, learning.support_passes, learning) {
        let batch = sample(fold, learning, random);
        let mut pairs: Vec<Pair> = batch.iter().map(|step| setting.taken(step)).collect();
        pairs.extend(setting.chosen(batch.iter().map(|step| step.node)));
        let weights: Vec<f32> = batch.iter().flat_map(|step| setting.draws.at(step.node)).map(|(weight, _)| weight).collect();
        for (row, &(node, action)) in trainee.online.inputs(&mut trainee.tape, pairs.len()).zip(&pairs) {
            setting.steps.write(node, action, row);
            // No log has the very number that a policy picks, so numbers that are near count.
            row.iter_mut().rev().take(components).for_each(|input| *input += (learning.support_blur * normal(random)) as f32);
        }
        let slope = |row: usize, logit: f64| match (row.checked_sub(batch.len()), (1.0 + (-logit).exp()).recip()) {
            (Some(own), chance) => f64::from(weights[own]) * (1.0 - chance),
            (None, chance) => -chance,
        };
        trainee.step(slope, progress, learning);
    }
    trainee.slow
}

impl Support {
    pub(super) fn new(setting: Setting, [training, tested]: [&[Step]; 2], random: &mut Random) -> Self {
        let (layers, mut tape, learning) = (classifier(setting, training, random), Tape::default(), setting.learning);
        let kinds = if let Actions::Discrete(labels) = &setting.steps.spaces.actions { labels.len() } else { 1 };
        let (mut logged, mut chosen) = (vec![Vec::new(); kinds], vec![Vec::new(); kinds]);
        for block in tested.chunks(BLOCK) {
            let pairs: Vec<Pair> = block.iter().map(|step| setting.taken(step)).collect();
            setting
                .run(&layers, &mut tape, &pairs)
                .zip(&pairs)
                .for_each(|(score, &pair)| logged[kind(setting, pair)].push(score));
            let pairs = setting.chosen(block.iter().map(|step| step.node));
            let weights = block.iter().flat_map(|step| setting.draws.at(step.node)).map(|(weight, _)| weight);
            for ((score, &pair), weight) in setting.run(&layers, &mut tape, &pairs).zip(&pairs).zip(weights) {
                chosen[kind(setting, pair)].push([score as f32, weight]);
            }
        }
        let edge = |(mut logged, chosen): (Vec<f64>, Vec<[f32; 2]>)| {
            logged.sort_unstable_by(|a, b| b.total_cmp(a));
            let beyond = |edge: f64| {
                chosen.iter().filter(|[score, _]| f64::from(*score) > edge).map(|[_, weight]| f64::from(*weight)).sum::<f64>()
            };
            let top = logged.first().copied().unwrap_or(f64::NEG_INFINITY);
            let mean_gap = |gaps: usize| match gaps.min(logged.len().saturating_sub(1)) {
                0 => 0.0,
                gaps => (beyond(logged[gaps]) - beyond(top)) / gaps as f64,
            };
            let usual = GAPS.map(mean_gap).into_iter().fold(1.0, f64::max);
            if beyond(top) > learning.support_gap * usual { top } else { top.max(learning.support_ratio.ln()) }
        };
        Self { edges: logged.into_iter().zip(chosen).map(edge).collect(), layers }
    }

    /// The part of these `visits` to observations in which the policy takes an action that the log has no evidence for there.
    pub(super) fn lacking(&self, setting: Setting, visits: &[(u32, f64)]) -> f64 {
        let (mut tape, mut sum) = (Tape::default(), 0.0);
        for block in visits.chunks(BLOCK) {
            let nodes = || block.iter().map(|visit| visit.0);
            let pairs = setting.chosen(nodes());
            let is_beyond = |(score, &pair): (f64, &Pair)| f64::from(score > self.edges[kind(setting, pair)]);
            let chances = setting.expected(nodes(), setting.run(&self.layers, &mut tape, &pairs).zip(&pairs).map(is_beyond));
            sum += chances.iter().zip(block).map(|(chance, visit)| chance * visit.1).sum::<f64>();
        }
        sum
    }
}
