//! The stream of segments, in which collecting overlaps learning.
//!
//! Time is counted in steps. Each of `--parallel` *lanes* runs one episode after another. An update learns from a *window*, in
//! which every lane took the same number of steps, and then makes the [`Plan`] of the window after next. An exploring episode
//! takes up each window's new policy where it stands. An episode that is judged keeps the policy that it began with.
//!
//! All of this follows from the lengths of the episodes, so neither the actors nor their timing can reach the result.

mod harvest;

pub(crate) use harvest::{Cohort, Harvest};

use fitgrad_common::episodes::VectorSteps;
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Segment;
use fitgrad_common::work::Order;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;

/// The most episodes in one turn of a lane.
pub(crate) const MOST_EPISODES: u32 = 1 << 16;
/// The episodes of lanes are numbered from here, well above those of rounds.
const FIRST_EPISODE: u64 = 1 << 48;
/// One turn in this many is a trial.
const TRIAL_PERIOD: u64 = 5;

/// Whether the turn or the round with this `number` is a trial of the policy that would be written.
pub(crate) fn is_trial_turn(number: u64) -> bool {
    number.is_multiple_of(TRIAL_PERIOD)
}

/// Whether it is a further trial of a clone that is in the lead.
pub(crate) fn is_clone_turn(number: u64) -> bool {
    number % (2 * TRIAL_PERIOD) == 1
}

/// How exploring episodes hold the noise behind their actions.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Holds {
    /// The most steps of a hold.
    pub longest: u32,
    /// The share of the turns that have any.
    pub share: f64,
}

impl Holds {
    /// The most steps of a hold in the turn or the round with this `number`.
    pub(crate) fn of_turn(self, number: u64) -> u32 {
        if (number as f64 * std::f64::consts::GOLDEN_RATIO).fract() < self.share { self.longest } else { 1 }
    }
}

/// What some episodes are for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// They may hold their noise for several steps, and they follow the newest policy, so they are no policy's own.
    Exploring,
    /// They are of the policy that is being trained, as it was when they began.
    Training,
    /// They show what a policy that could be written is worth.
    Trial,
}

/// Which turns explore, among those that are no trials.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exploration {
    None,
    Half,
    All,
}

impl Exploration {
    pub(crate) fn includes(self, turn: u64) -> bool {
        self == Self::All || self == Self::Half && turn % 2 == 1
    }
}

/// The policies of one window.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Behaviours {
    pub newest: Arc<Policy>,
    /// The policy to try. Until there is one, the turns of trials show what the newest is worth.
    pub trial: Option<Arc<Policy>>,
    /// A clone of demonstrations to try again.
    pub clone: Option<Arc<Policy>>,
    pub exploration: Exploration,
    #[serde(default)]
    pub holds: Holds,
}

/// What the lanes are to do in one window.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The steps that each lane takes.
    pub steps: u32,
    /// The updates behind its policies.
    pub version: u64,
    /// The steps that an episode is expected to have.
    pub length: f64,
    /// The episodes of a turn that begins in it, and the step at which each is cut.
    pub(crate) count: u32,
    pub(crate) cut: u32,
    /// The later cut of a [probe](crate::ends), for one lane to take once. It is zero if none is due.
    #[serde(default)]
    pub(crate) probe: u32,
    pub(crate) behaviours: Behaviours,
}

/// A few episodes of one lane that have one role.
#[derive(Clone, Serialize, Deserialize)]
struct Turn {
    role: Role,
    /// The policy that they keep, unless they explore.
    policy: Option<Arc<Policy>>,
    /// That of the plan that they began under.
    version: u64,
    count: u32,
    cut: u32,
    hold: u32,
    /// Whether the cut is not the plan's: an early one, which puts the lanes at different stages of their episodes, or a probe's.
    #[serde(alias = "is_staggered")]
    has_own_cut: bool,
}

/// Where a lane is. The learner keeps one, and whoever orders the segments keeps one that is up to a window ahead.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    /// The number of its turn, which no other turn of the run has, and the number of lanes, by which that grows.
    number: u64,
    lanes: u32,
    /// The share of the usual cut that its next turn has, if that explores.
    cut_share: f64,
    /// The cut of its last probe.
    #[serde(default)]
    probed: u32,
    /// The turn, once it has begun.
    turn: Option<Turn>,
    /// The episodes of that turn which are over, and the steps of the one under way.
    ended: u32,
    taken: u32,
}

/// Why an episode under way could not go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The simulator failed on every try.
    Failed,
    /// Its actor is gone, and the same seed and actions led another simulator elsewhere.
    Diverged,
}

/// What came of one order of a lane.
#[derive(Clone, Debug, PartialEq)]
pub enum Delivery {
    /// A segment of each episode that took a step, in order. All but the last have ended.
    Segments(Vec<Segment>),
    /// The episode ends where it was, and is not judged.
    Lost(Loss),
}

/// The deliveries of each lane in one window.
pub type Window = Vec<Vec<Delivery>>;

impl Delivery {
    /// The steps that it holds.
    pub fn steps(&self) -> u32 {
        if let Self::Segments(segments) = self { segments.iter().map(|segment| segment.steps.len() as u32).sum() } else { 0 }
    }
}

impl Cursor {
    /// Its turn, which begins under `plan` if it has not begun.
    fn turn(&mut self, plan: &Plan) -> &Turn {
        let Behaviours { newest, trial, clone, exploration, holds } = &plan.behaviours;
        self.turn.get_or_insert_with(|| {
            let is_probe = plan.probe > self.probed.max(plan.cut) && self.number.is_multiple_of(self.lanes.into());
            let (role, policy) = match (trial, clone) {
                _ if is_probe => (Role::Exploring, None),
                (_, Some(clone)) if is_clone_turn(self.number) => (Role::Trial, Some(clone)),
                (Some(trial), _) if is_trial_turn(self.number) => (Role::Trial, Some(trial)),
                _ if !is_trial_turn(self.number) && exploration.includes(self.number) => (Role::Exploring, None),
                _ => (Role::Training, Some(newest)),
            };
            let (hold, share) = if role == Role::Exploring { (holds.of_turn(self.number), self.cut_share) } else { (1, 1.0) };
            let cut = if is_probe { plan.probe } else { (share * f64::from(plan.cut)).ceil() as u32 };
            self.probed = self.probed.max(cut);
            Turn {
                role,
                policy: policy.cloned(),
                version: plan.version,
                count: if is_probe { 1 } else { plan.count },
                cut,
                hold,
                has_own_cut: cut != plan.cut,
            }
        })
    }

    /// The number of the episode that is under way, or next.
    fn episode(&self) -> u64 {
        FIRST_EPISODE + self.number * u64::from(MOST_EPISODES) + u64::from(self.ended)
    }

    /// The order for at most this many further `steps` under `plan`, and its policy.
    pub fn order(&mut self, plan: &Plan, steps: u32) -> (Order, Arc<Policy>) {
        let (first, ended, taken) = (self.episode(), self.ended, self.taken);
        let turn = self.turn(plan);
        let order = Order { first, count: turn.count - ended, cut: turn.cut, hold: turn.hold, taken, steps: Some(steps) };
        (order, turn.policy.as_ref().unwrap_or(&plan.behaviours.newest).clone())
    }

    /// Moves past the `delivery` of its last order. Returns whether that ends its turn.
    pub fn advance(&mut self, delivery: &Delivery) -> bool {
        match delivery {
            Delivery::Lost(_) => (self.ended, self.taken) = (self.ended + 1, 0),
            Delivery::Segments(segments) => {
                for segment in segments {
                    self.ended += u32::from(segment.is_last);
                    self.taken = if segment.is_last { 0 } else { self.taken + segment.steps.len() as u32 };
                }
            }
        }
        let is_over = self.turn.take_if(|turn| self.ended >= turn.count).is_some();
        if is_over {
            self.number += u64::from(self.lanes);
            (self.ended, self.cut_share) = (0, 1.0);
        }
        is_over
    }
}

/// A lane, with the steps of its turn that have been learned from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lane {
    /// Where it is.
    pub cursor: Cursor,
    /// The episode under way, which has no steps if there is none.
    pub current: Arc<VectorSteps>,
    /// The episodes of the turn that have ended.
    ended: Vec<Arc<VectorSteps>>,
}

/// The lanes, and the windows that have been planned for them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stream {
    /// The windows that have been learned from.
    pub windows: u64,
    /// Each lane after those.
    pub lanes: Vec<Lane>,
    /// The plans of the next windows.
    pub plans: VecDeque<Plan>,
    /// Whether no more will be made.
    pub(crate) is_closing: bool,
}

impl Stream {
    /// One with no plans yet, whose turns are numbered from `first_turn` on.
    pub(crate) fn new(lanes: u32, first_turn: u64) -> Self {
        let lane = |lane: u32| {
            let cut_share = f64::from(lane + 1) / f64::from(lanes);
            let cursor =
                Cursor { number: first_turn + u64::from(lane), lanes, cut_share, probed: 0, turn: None, ended: 0, taken: 0 };
            Lane { cursor, current: Arc::default(), ended: Vec::new() }
        };
        Self { windows: 0, lanes: (0..lanes).map(lane).collect(), plans: VecDeque::new(), is_closing: false }
    }

    /// The steps of all lanes in the windows that have been planned.
    pub(crate) fn planned_steps(&self) -> u64 {
        self.lanes.len() as u64 * self.plans.iter().map(|plan| u64::from(plan.steps)).sum::<u64>()
    }

    /// A number above those of all its turns.
    pub(crate) fn next_turn(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.cursor.number + 1).max().unwrap_or(0)
    }
}
