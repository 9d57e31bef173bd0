//! What an update learns from: a window of the stream, sorted by what each episode can show, or a round.

use super::{Delivery, Lane, Loss, Role, Stream, Turn, Window};
use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Widths;
use std::borrow::Cow;
use std::sync::Arc;

/// Whole episodes that have one role.
pub(crate) struct Cohort<'a> {
    pub role: Role,
    /// The network whose own episodes they are, unless they explored.
    pub policy: Option<Arc<Policy>>,
    /// The step at which they were to be cut.
    pub cut: u32,
    pub episodes: Cow<'a, Episodes>,
    /// Whether they held their noise, if they explored.
    pub is_held: bool,
}

/// What has been collected since the last update.
#[derive(Default)]
pub(crate) struct Harvest<'a> {
    /// The episodes that ended, those of the oldest policy first.
    pub cohorts: Vec<Cohort<'a>>,
    /// Episodes that were broken off. Their steps are sound, and their totals mean nothing.
    pub fragments: Vec<Arc<VectorSteps>>,
    /// The episodes of the turns that go on, from their first steps.
    pub unfinished: Vec<Arc<VectorSteps>>,
    /// The numbers of the episodes that failed on every try.
    pub failed: Vec<u64>,
    /// The new steps.
    pub steps: u64,
    /// Whether the stream goes on.
    pub is_streaming: bool,
    /// Those of a window's new steps.
    observations: Option<Observations>,
}

impl<'a> Harvest<'a> {
    /// That of a round, which is one `cohort`.
    pub(crate) fn of_round(cohort: Cohort<'a>, failed: &[u64]) -> Self {
        Self { steps: cohort.episodes.step_count() as u64, cohorts: vec![cohort], failed: failed.to_vec(), ..Self::default() }
    }

    /// The observations of the new steps.
    pub(crate) fn observations(&self) -> &Observations {
        self.observations.as_ref().unwrap_or_else(|| &self.cohorts[0].episodes.vector().observations)
    }

    /// The episodes that are over.
    pub(crate) fn episode_count(&self) -> u64 {
        (self.fragments.len() + self.cohorts.iter().map(|cohort| cohort.episodes.lengths.len()).sum::<usize>()) as u64
    }
}

impl Lane {
    /// Adds the steps of a `delivery` in this `turn`.
    fn take(&mut self, turn: &Turn, delivery: Delivery, widths: Widths, harvest: &mut Harvest) {
        let segments = match delivery {
            Delivery::Segments(segments) => segments,
            Delivery::Lost(_) => return harvest.fragments.extend(self.break_off()),
        };
        for segment in segments {
            let new = &segment.steps.observations;
            harvest.observations.get_or_insert_with(|| Observations::new(new.element())).append(new, 0..new.len());
            widths.splice(Arc::make_mut(&mut self.current), segment.steps);
            if segment.is_last {
                let episode = std::mem::take(&mut self.current);
                let is_fragment = turn.has_own_cut && episode.len() == turn.cut as usize && !episode.terminated[0];
                if is_fragment { &mut harvest.fragments } else { &mut self.ended }.push(episode);
            }
        }
    }

    /// Takes out the episode under way, if there is one.
    fn break_off(&mut self) -> Option<Arc<VectorSteps>> {
        Some(std::mem::take(&mut self.current)).filter(|steps| !steps.is_empty())
    }
}

impl Stream {
    /// Takes the `window` of its first plan. After the last plan, the turns that are not over are broken off.
    pub(crate) fn harvest(&mut self, window: Window, widths: Widths) -> Harvest<'static> {
        let plan = self.plans.pop_front().expect("a window was planned");
        self.windows += 1;
        let mut harvest = Harvest { is_streaming: !self.plans.is_empty(), ..Harvest::default() };
        let mut groups: Vec<(Turn, Vec<VectorSteps>)> = Vec::new();
        for (lane, deliveries) in self.lanes.iter_mut().zip(window) {
            for delivery in deliveries {
                let turn = lane.cursor.turn(&plan).clone();
                harvest.steps += u64::from(delivery.steps());
                harvest.failed.extend((delivery == Delivery::Lost(Loss::Failed)).then(|| lane.cursor.episode()));
                let is_over = lane.cursor.advance(&delivery);
                lane.take(&turn, delivery, widths, &mut harvest);
                if is_over && !lane.ended.is_empty() {
                    let episodes = lane.ended.drain(..).map(Arc::unwrap_or_clone);
                    let is_alike = |own: &Turn| {
                        (own.version, own.cut, own.hold, &own.policy) == (turn.version, turn.cut, turn.hold, &turn.policy)
                    };
                    match groups.iter_mut().find(|(own, _)| is_alike(own)) {
                        Some((_, all)) => all.extend(episodes),
                        None => groups.push((turn, episodes.collect())),
                    }
                }
            }
            if harvest.is_streaming {
                harvest.unfinished.extend(lane.ended.iter().chain([&lane.current]).filter(|steps| !steps.is_empty()).cloned());
            } else {
                harvest.fragments.append(&mut lane.ended);
                harvest.fragments.extend(lane.break_off());
            }
        }
        groups.sort_by_key(|(turn, _)| turn.version);
        for (Turn { role, policy, cut, hold, .. }, episodes) in groups {
            harvest.cohorts.push(Cohort {
                role,
                policy,
                cut,
                episodes: Cow::Owned(Episodes::of_each(episodes)),
                is_held: hold > 1,
            });
        }
        harvest
    }
}
