//! The migration from format 1.
//!
//! It keeps the settings, the clock, the policies, the counts, the replay and the multipliers. Critics and optimisers are
//! refitted, so a run goes on from all that it had learned, though not with the same bits.

mod types;

use super::checkpoint::{Checkpoint, ReplayIndex};
use crate::dual::multipliers::{Multiplier, Multipliers};
use crate::phases::schedule::Schedule;
use crate::phases::selection::{Candidate, Selection};
use crate::replay::Episode;
use crate::sections::{self, Sections};
use fitgrad_common::episodes::{Episodes, Steps, VectorSteps};
use fitgrad_common::error::Context;
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::{Network, gaussian::Gaussian, scaling::Scaling};
use fitgrad_common::spaces::{Actions, Axis, VectorSpaces};
use fitgrad_common::{Result, fail};
use fitgrad_numerics::layers::Activation;

pub(super) fn migrate(body: &[u8]) -> Result<Checkpoint> {
    let (old, rest): (types::Checkpoint, _) = postcard::take_from_bytes(body).or_fail("it is damaged")?;
    if !rest.is_empty() {
        fail!("it is damaged: it does not end where its contents do");
    }
    let mut sections = Sections::default();
    sections.put(sections::CLOCK, &old.clock);
    sections.put(sections::LENGTHS, &old.lengths);
    sections.put(sections::FINDINGS, &old.findings);
    let mut episodes = Vec::new();
    match old.learner {
        types::Learner::Table(learner) => {
            sections.put(sections::COUNTS, &learner.counts);
            sections.put(sections::TABLE, &learner.policy);
            sections.put(sections::BEHAVIOUR, &learner.behaviour);
            sections.put(sections::SLACK, &learner.slack);
            sections.put(sections::MARGINS, &learner.margins);
            sections.put(sections::DISCOVERY, &learner.discovery);
        }
        types::Learner::Network(learner) => {
            // The findings are those of the candidate that was written. Its undiscounted return was never kept, so it is tried again.
            let written = learner.candidates.into_iter().rfind(|candidate| candidate.occupancy == old.findings.occupancy);
            let mut selection = Selection::default();
            selection.candidates.extend(written.map(|written| Candidate {
                policy: network(written.policy),
                made: old.clock.steps,
                episodes: written.episodes,
                occupancy: written.occupancy,
                value: written.value,
                total: None,
                limited: Vec::new(),
                is_clone: false,
                cut_at: None,
            }));
            let trial = selection.candidates.first().map(|written| written.policy.clone());
            let schedule = Schedule {
                trial,
                keeps_scaling: true,
                trained_at: old.clock.steps,
                longest: old.lengths.longest,
                ..Schedule::default()
            };
            let types::Shadow { occupancy, slack, prices, size } = learner.shadow;
            let of_limits = prices.into_iter().map(|(integral, price)| Multiplier { integral, price, usual: integral }).collect();
            sections.put(sections::NETWORK, &network(learner.policy));
            sections.put(sections::CANDIDATES, &selection);
            sections.put(sections::SCHEDULE, &schedule);
            sections.put(sections::MULTIPLIERS, &Multipliers { occupancy, slack, of_limits, size, ..Multipliers::default() });
            for old in learner.replay.into_iter().rev() {
                episodes.extend(Episode::all(&round(old)));
            }
        }
    }
    Ok(Checkpoint { settings: old.settings, seconds: old.seconds, sections, replay: ReplayIndex::default(), episodes })
}

fn network(old: types::Network) -> Network {
    let axis = |axis| match axis {
        types::Axis::Real(bounds) => Axis::Real(bounds),
        types::Axis::Whole(start, count) => Axis::Whole(start, count),
    };
    let actions = match old.actions {
        types::Actions::Discrete(labels) => Actions::Discrete(labels),
        types::Actions::Box(bounds) => Actions::Box(bounds),
    };
    Network {
        spaces: VectorSpaces::new(old.axes.into_iter().map(axis).collect(), actions),
        scaling: Scaling { shift: old.shift.into_iter().map(f64::from).collect(), scale: old.scale },
        hidden: old.hidden,
        activation: Activation::Tanh,
        gaussian: Gaussian::Clipped,
        parameters: old.parameters,
        images: Vec::new(),
        units: Vec::new(),
    }
}

fn round(old: types::Round) -> Episodes {
    let steps = VectorSteps {
        observations: Observations::Singles(old.observations),
        actions: old.actions,
        signals: old.signals,
        log_probabilities: old.probabilities.into_iter().map(f32::ln).collect(),
        masks: old.masks,
        terminated: old.terminated,
    };
    Episodes { lengths: old.lengths, steps: Steps::Vector(steps) }
}
