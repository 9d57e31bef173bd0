//! The dual player: it turns a utility and its limits into a shadow reward, which descends while the policy ascends.
//!
//! Every rule that is particular to limits, to imitation or to another utility is behind [`Dual`] and [`needs`].

pub(crate) mod calibration;
mod limits;
pub(crate) mod multipliers;
pub(crate) mod needs;
mod shadow;

use crate::assessment::margin::Test;
use crate::losses::entropy::EntropyTarget;
use crate::phases::outcomes::outcomes;
use crate::phases::selection::{Outcomes, Selection};
use crate::policy::demonstrated::Cloned;
use crate::policy::networks::{sharpened, sharpened_apart};
use crate::problem::Problem;
use crate::progress::Clock;
use crate::replay::Replay;
use crate::sections::{self, Archive};
use crate::utility::{Goal, Utility};
use calibration::{Anchors, Calibration};
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use multipliers::Multipliers;
use needs::Needs;
use shadow::{Shadows, scored};
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Dual {
    multipliers: Multipliers,
    shadows: Shadows,
    anchors: Anchors,
    /// The search for a policy that just keeps the limits, once training is over.
    pub calibration: Option<Calibration>,
    /// The demonstrations, if their actions are to be matched.
    demonstrations: Option<Arc<Replay>>,
}

impl Dual {
    pub(crate) fn new(problem: &Problem) -> Self {
        let shown = problem.goal.imitation().filter(|imitation| imitation.has_actions && imitation.matches_actions());
        Self {
            multipliers: Multipliers::default(),
            shadows: Shadows::default(),
            anchors: Anchors::default(),
            calibration: None,
            demonstrations: shown.map(|shown| Arc::new(Replay::of(&shown.episodes, &problem.cells))),
        }
    }

    /// Saves or restores it.
    pub(crate) fn archive(&mut self, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::MULTIPLIERS, &mut self.multipliers)?;
        archive.section(sections::ANCHORS, &mut self.anchors)?;
        archive.section(sections::CALIBRATION, &mut self.calibration)?;
        archive.section(sections::SHADOWS, &mut self.shadows).map(drop)
    }

    /// Forgets every occupancy, for a utility that is now estimated another way.
    pub(crate) fn forget_occupancies(&mut self) {
        self.multipliers.occupancy.clear();
        self.multipliers.history = Default::default();
        self.calibration = None;
    }

    /// What the kinks of the utility are smoothed by.
    pub(crate) fn slack(&self) -> f64 {
        self.multipliers.slack
    }

    /// The utility, with its limits priced in.
    pub(crate) fn lagrangian(&self, goal: &Goal) -> Goal {
        self.multipliers.priced(goal)
    }

    /// The shadow reward, unless it needs an occupancy and no episode has shown one yet.
    pub(crate) fn shadow_reward(&self, problem: &Problem) -> Option<Vec<f64>> {
        let goal = &problem.goal;
        if self.multipliers.occupancy.is_empty() {
            return goal.is_cumulative().then(|| goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward);
        }
        Some(self.multipliers.shadow_reward(goal, &problem.settings.learning))
    }

    /// Moves the prices and the occupancy by the `episodes` of one policy. Returns what they show of it, unless it is the
    /// policy of a calibration, which is no candidate.
    pub(crate) fn descend(
        &mut self,
        problem: &Problem,
        clock: Clock,
        test: &Test,
        selection: &mut Selection,
        policy: &Network,
        episodes: &Episodes,
    ) -> Option<Outcomes> {
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        let outcomes = outcomes(problem, &self.multipliers, policy, &scored(problem, episodes));
        selection.observe(&outcomes, problem, &self.cost_ceilings(selection, problem, test));
        self.set_targets(selection, problem, test, learning.calibration_steps * test.steps);
        let count = outcomes.measure.episodes;
        if let Some(calibration) = &mut self.calibration {
            calibration.average(&outcomes.occupancy, count);
            calibration.record(outcomes.measure);
            calibration.aim(&selection.targets);
            return None;
        }
        let aims = self.aims(selection, problem, clock, &outcomes.measure);
        self.multipliers.observe(goal, &outcomes.occupancy, count, &aims, learning);
        if !goal.limits.is_empty() {
            self.anchors.observe(policy, outcomes.measure.clone(), &selection.targets, clock.steps);
        }
        Some(outcomes)
    }

    /// Moves the shadow rewards of the terms that are known by a sample of steps, for a replay of `replayed` steps.
    pub(crate) fn descend_sampled(&mut self, problem: &Problem, episodes: &Episodes, replayed: u64, random: &mut Random) {
        self.shadows.descend(problem, episodes, replayed, random);
    }

    /// Gives every step of `replay` the shadow rewards of those terms.
    pub(crate) fn label(&self, problem: &Problem, replay: &mut Replay) {
        self.shadows.label(problem, replay);
    }

    /// `episodes`, with those shadow rewards after their signals.
    pub(crate) fn labelled<'a>(&self, problem: &Problem, episodes: &'a Episodes) -> Cow<'a, Episodes> {
        self.shadows.paid(problem, episodes)
    }

    /// What the agent must allow for, at this `progress` of a run that may have begun from a clone.
    pub(crate) fn needs(&self, problem: &Problem, policy: &Network, cloned: Option<&Cloned>, progress: f64) -> Needs<'_> {
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        let needs = Needs::of(goal, policy, learning);
        // The pull is gone by the middle of the run, unless imitation is the whole goal.
        let is_alone = goal.terms.len() == 1 && goal.limits.is_empty();
        let pull = learning.demonstration_pull * if is_alone { 1.0 } else { (1.0 - 2.0 * progress).max(0.0) };
        let shown_share = cloned.map_or(0.0, |cloned| cloned.entropy_share);
        Needs {
            least_entropy: needs.least_entropy.map(|least| EntropyTarget { share: least.share.max(shown_share), ..least }),
            demonstrations: self.demonstrations.as_deref().map(|replay| (replay, pull)),
            ..needs
        }
    }

    /// An early cut of episodes, where only their discounted totals or their distribution matter and some have had `longest` steps.
    pub(crate) fn cut(&self, problem: &Problem, longest: u32) -> Option<u32> {
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        let weight = if self.calibration.is_some() { learning.calibration_weight } else { learning.distribution_weight };
        let faded = (weight.ln() / problem.objective.discount.ln()).abs().ceil();
        let has_totals = goal.terms.iter().any(|(_, utility)| utility.is_of_totals());
        let is_discounted = self.calibration.is_some() || goal.is_of_distribution() && !has_totals;
        let may_cut = is_discounted && goal.limits.iter().all(|limit| !limit.per_episode);
        (may_cut && 2.0 * faded < f64::from(longest)).then_some(faded.max(1.0) as u32)
    }

    /// `policy`, without whatever noise the goal has no use for.
    pub(crate) fn as_written(
        &self,
        selection: &Selection,
        problem: &Problem,
        cloned: Option<&Cloned>,
        policy: Network,
    ) -> Network {
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        match cloned {
            Some(cloned) => cloned.sharpened(policy, learning),
            // A cumulative reward needs no randomness.
            None if goal.is_cumulative() => sharpened(policy, learning.sharpness),
            // States alone say nothing of the noise in real actions, which is seldom wanted.
            None if goal.imitation().is_some() => sharpened_apart(policy, 1.0, learning.sharpness),
            None if goal.is_linear() && self.has_cheap_limits(selection, problem) => {
                sharpened_apart(policy, 1.0, learning.sharpness)
            }
            None => policy,
        }
    }

    /// Whether some limit has a price, and is dear enough to be worth a calibration.
    pub(crate) fn is_binding(&self, selection: &Selection, problem: &Problem) -> bool {
        self.multipliers.of_limits.iter().any(|multiplier| multiplier.integral > 0.0)
            && !self.has_cheap_limits(selection, problem)
    }
}
