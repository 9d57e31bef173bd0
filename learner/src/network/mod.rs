//! Training a network: the rounds that all three estimators share.

mod cloning;
pub(crate) mod offline;
mod on_policy;
mod outcomes;
mod policies;
pub(crate) mod schedule;

use crate::estimator::fitted::{Fitted, Task};
use crate::experience::moments::Moments;
use crate::experience::numbered::{as_vectors, tabulate, vectorise};
use crate::experience::replay::{Episode, Replay};
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Lesson, Stop, Wish};
use crate::regression::state_values::StateValues;
use crate::stop::selection::Selection;
use crate::stop::{Record, gap_at_ceiling};
use crate::stored::sections::{self, Archive};
use crate::uncertainty::Gauges;
use crate::utility::Utility;
use crate::utility::multipliers::Multipliers;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::Spaces;
use fitgrad_numerics::vector::extent;
use on_policy::{Fresh, OnPolicy};
use outcomes::{outcomes, sampled_occupancy};
use policies::{first_network, sharpened};
use schedule::{Schedule, is_warming_up, progress, updates_earned};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
enum AnyEstimator {
    Fitted(Box<Fitted>),
    OnPolicy(Box<OnPolicy>),
}

#[derive(Clone)]
pub(crate) struct NetworkLearner {
    policy: Network,
    pub replay: Replay,
    multipliers: Multipliers,
    selection: Selection,
    schedule: Schedule,
    estimator: AnyEstimator,
    moments: Moments,
    record: Record,
    gauges: Gauges,
}

fn for_actors(problem: &Problem, network: &Network) -> Policy {
    match &problem.spec.spaces {
        Spaces::Table(table) => Policy::Tabular(tabulate(network, table)),
        Spaces::Vector(_) => Policy::Network(network.clone()),
    }
}

impl AnyEstimator {
    fn new(problem: &Problem, policy: &Network) -> Result<Self> {
        if problem.settings.estimator == Estimator::Fitted {
            return Ok(Self::Fitted(Box::new(Fitted::new(problem, policy)?)));
        }
        // Features are drawn at each update, so a class that does not fit is refused now.
        StateValues::features(problem, &policy.spaces, 0).map(|_| Self::OnPolicy(Box::default()))
    }
}

impl NetworkLearner {
    pub(crate) fn new(problem: &Problem) -> Result<Self> {
        let gaussian = if problem.settings.estimator == Estimator::Fitted { Gaussian::Squashed } else { Gaussian::Clipped };
        let policy = first_network(problem, &as_vectors(problem).1, gaussian)?;
        Ok(Self {
            replay: Replay::default(),
            multipliers: Multipliers::default(),
            selection: Selection::default(),
            schedule: Schedule { keeps_scaling: problem.settings.start.is_some(), ..Schedule::default() },
            estimator: AnyEstimator::new(problem, &policy)?,
            moments: Moments::new(&policy.scaling, 0.0),
            record: Record::default(),
            gauges: Gauges::default(),
            policy,
        })
    }

    /// Saves or restores everything but the replay. What a checkpoint lacks is made anew for its policy.
    pub(crate) fn archive(&mut self, problem: &Problem, clock: Clock, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::NETWORK, &mut self.policy)?;
        archive.section(sections::MULTIPLIERS, &mut self.multipliers)?;
        archive.section(sections::CANDIDATES, &mut self.selection)?;
        archive.section(sections::SCHEDULE, &mut self.schedule)?;
        if !archive.section(sections::ESTIMATOR, &mut self.estimator)? {
            self.estimator = AnyEstimator::new(problem, &self.policy)?;
        }
        if !archive.section(sections::MOMENTS, &mut self.moments)? {
            self.moments = Moments::new(&self.policy.scaling, clock.steps as f64);
        }
        archive.section(sections::RECORD, &mut self.record)?;
        archive.section(sections::GAUGES, &mut self.gauges).map(drop)
    }

    /// Fills the replay from a checkpoint, whose episodes come after `forgotten` others.
    pub(crate) fn restore_replay(&mut self, problem: &Problem, forgotten: u64, episodes: Vec<Episode>) {
        self.replay = Replay::after(forgotten);
        self.replay.extend(episodes, &as_vectors(problem).0.cells, problem.settings.replay_bytes);
    }

    pub(crate) fn written(&self, problem: &Problem) -> Policy {
        for_actors(problem, self.selection.best(problem).map_or(&self.policy, |best| &best.policy))
    }

    pub(crate) fn wish(&self, problem: &Problem, clock: Clock) -> Wish {
        let learning = &problem.settings.learning;
        let least = if problem.goal.is_cumulative() { 1 } else { learning.least_episodes };
        let so_far = clock.steps as f64;
        let on_policy = |share: f64| (share * so_far).min(learning.most_on_policy_round).max(learning.least_on_policy_round);
        let (steps, episodes) = match (&self.estimator, problem.settings.estimator) {
            (AnyEstimator::Fitted(_), _) => {
                ((learning.round_share * so_far).min(learning.most_round).max(learning.least_round), least)
            }
            // The last share of a budget holds several trials.
            _ if self.schedule.trial.is_some() => (on_policy(learning.trial_share / 8.0), 2 * least),
            (_, Estimator::Variational) => (on_policy(learning.on_policy_round_share), 2 * least),
            (AnyEstimator::OnPolicy(estimator), _) => {
                let size = estimator.recursion.relative_size(problem);
                (size as f64 * on_policy(learning.on_policy_round_share / 4.0), 4 * size * least)
            }
        };
        let policy = for_actors(problem, self.schedule.trial.as_ref().unwrap_or(&self.policy));
        let is_training = self.schedule.is_training(problem, clock);
        Wish {
            policy,
            steps: steps as u64,
            episodes: if is_training { episodes } else { 1 },
            reserve: if is_training { self.schedule.trial_share(problem) } else { 0.0 },
            cut: None,
            hold: if self.schedule.wanders { learning.hold } else { 1 },
        }
    }

    /// Learns from logged episodes: clones their behaviour unless a policy was given, and improves on that.
    pub(crate) fn head_start(&mut self, problem: &Problem, episodes: &Episodes) {
        let (problem, mut random) = (&*as_vectors(problem).0, stream(problem.settings.seed, Purpose::Update, 0));
        let mut episodes = match &problem.spec.spaces {
            Spaces::Table(table) => vectorise(episodes, &tabulate(&self.policy, table)),
            Spaces::Vector(_) => episodes.clone(),
        };
        self.rescale(problem, &episodes);
        let clone = cloning::clone_behaviour(&mut episodes, self.policy.clone(), &problem.settings.learning, &mut random);
        if problem.settings.start.is_none() {
            self.policy = clone;
        }
        self.estimator = AnyEstimator::new(problem, &self.policy).expect("the class was checked at the start");
        let shadow_reward = problem
            .goal
            .tangent(&sampled_occupancy(problem, &self.policy, &episodes), problem.settings.learning.smoothing)
            .shadow_reward;
        self.replay.extend(Episode::all(&episodes, None), &problem.cells, problem.settings.replay_bytes);
        self.fit(problem, Clock::default(), &shadow_reward, &mut random);
    }

    /// Learns from a round of the policy that [`NetworkLearner::wish`] named.
    pub(crate) fn learn(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes) -> Lesson {
        let problem = &*as_vectors(problem).0;
        let mut random = stream(problem.settings.seed, Purpose::Update, clock.updates);
        let trial = self.schedule.trial.take();
        let acting = trial.as_ref().unwrap_or(&self.policy).clone();
        let episodes = match &problem.spec.spaces {
            Spaces::Table(table) => &vectorise(episodes, &tabulate(&acting, table)),
            Spaces::Vector(_) => episodes,
        };
        self.schedule.longest = episodes.lengths.iter().fold(self.schedule.longest, |longest, &length| longest.max(length));
        if !self.schedule.wanders {
            self.judge(problem, clock, &acting, episodes, trial.is_some());
        }
        let shadow_reward = self.multipliers.shadow_reward(&problem.goal);
        let trains = trial.is_none() || self.schedule.is_training(problem, clock) && self.unproven_optimum(problem).is_none();

        if let AnyEstimator::OnPolicy(_) = self.estimator {
            if trial.is_none() {
                self.step_on_policy(problem, clock, episodes, &shadow_reward, &mut random);
            }
        } else {
            self.replay.extend(Episode::all(episodes, Some(clock.updates - 1)), &problem.cells, problem.settings.replay_bytes);
            if trains {
                self.rescale(problem, episodes);
                self.fit(problem, clock, &shadow_reward, &mut random);
            }
        }
        self.schedule.trial = self.next_trial(problem, clock);
        // While all the policy's episodes earn the same there is no gradient to follow, and wandering costs nothing.
        let is_blind = problem.settings.estimator == Estimator::Fitted && !self.selection.has_varied();
        let explores = is_blind || is_warming_up(problem, clock, &self.replay);
        self.schedule.wanders = explores && self.schedule.trial.is_none() && clock.updates % 2 == 1;
        self.lesson(problem, clock)
    }

    /// Moves the scaling towards that of `episodes`. The weights stay as they are, and training takes up the difference.
    fn rescale(&mut self, problem: &Problem, episodes: &Episodes) {
        if !self.schedule.keeps_scaling {
            self.moments.add(&episodes.vector().observations);
            self.policy.scaling = self.moments.scaling(&self.policy.spaces.axes, problem.settings.learning.least_deviation);
        }
    }

    /// The fitted estimator's update, with as many minibatches as the steps since the last one have earned.
    fn fit(&mut self, problem: &Problem, clock: Clock, shadow_reward: &[f64], random: &mut Random) {
        let AnyEstimator::Fitted(fitted) = &mut self.estimator else { return };
        let steps = if fitted.is_new() { self.replay.step_count() } else { clock.steps - self.schedule.trained_at };
        let task = Task {
            problem,
            replay: &self.replay,
            shadow_reward,
            updates: updates_earned(problem, clock, steps),
            progress: progress(problem, clock),
            improves: !is_warming_up(problem, clock, &self.replay),
            anchor: None,
        };
        self.gauges = fitted.update(task, &mut self.policy, random).gauges();
        self.schedule.trained_at = clock.steps;
        self.schedule.is_tried = false;
    }

    fn step_on_policy(
        &mut self,
        problem: &Problem,
        clock: Clock,
        episodes: &Episodes,
        shadow_reward: &[f64],
        random: &mut Random,
    ) {
        // A new network acts alike under any scaling. Any other must be as it was when it made the episodes.
        let is_new = clock.updates == 1 && problem.settings.start.is_none();
        if is_new {
            self.rescale(problem, episodes);
        }
        let AnyEstimator::OnPolicy(estimator) = &mut self.estimator else { return };
        let priced = self.multipliers.priced(&problem.goal);
        let fresh = Fresh { problem, episodes, steps: clock.steps, smoothed: (&priced, self.multipliers.slack), shadow_reward };
        self.gauges = estimator.update(fresh, &mut self.policy, random);
        // The variance-reduced recursion compares successive policies, so it gets a new scaling only between its epochs.
        if !is_new && (problem.settings.estimator == Estimator::Variational || estimator.recursion.relative_size(problem) > 1) {
            self.rescale(problem, episodes);
        }
        self.schedule.is_tried = false;
    }

    /// In a run with no budget, the best candidate while it may be optimal and has too few episodes to tell.
    fn unproven_optimum(&self, problem: &Problem) -> Option<&Network> {
        let best = self.selection.best(problem).filter(|_| problem.settings.budget.spent(0, 0).is_none())?;
        gap_at_ceiling(problem, best)
            .filter(|_| best.episodes < problem.settings.learning.converged_episodes)
            .map(|_| &best.policy)
    }

    /// The policy to try in the next round, if that is not a round of training.
    fn next_trial(&mut self, problem: &Problem, clock: Clock) -> Option<Network> {
        let learning = &problem.settings.learning;
        let is_training = self.schedule.is_training(problem, clock);
        if let Some(policy) = self.unproven_optimum(problem) {
            return Some(policy.clone());
        }
        if !is_training && self.schedule.is_tried {
            return self.selection.most_promising(problem).map(|candidate| candidate.policy.clone());
        }
        let is_due = clock.updates.is_multiple_of(learning.trial_every) && !is_warming_up(problem, clock, &self.replay);
        let policy = match &self.estimator {
            AnyEstimator::Fitted(fitted) if !is_training || is_due => fitted.averaged(&self.policy),
            AnyEstimator::OnPolicy(_) if !is_training => self.policy.clone(),
            _ => return None,
        };
        self.schedule.is_tried = true;
        // A cumulative reward needs no randomness.
        Some(if problem.goal.is_cumulative() { sharpened(policy, learning.sharpness) } else { policy })
    }

    /// Scores the policy that made `episodes`.
    fn judge(&mut self, problem: &Problem, clock: Clock, acting: &Network, episodes: &Episodes, is_trial: bool) {
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        let outcomes = outcomes(problem, &self.multipliers, acting, episodes);
        self.selection.observe(&outcomes, problem);
        let count = episodes.lengths.len() as f64;
        self.multipliers.observe(goal, &outcomes.occupancy, count, &self.selection.cost_deviations(), learning);
        self.schedule.has_trials |= is_trial;
        // For a cumulative reward, `fitted` acts with far more noise than it would write.
        let only_explores = problem.settings.estimator == Estimator::Fitted && goal.is_cumulative() && self.schedule.has_trials;
        if is_trial || !only_explores {
            self.selection.record(problem, self.multipliers.slack, acting, &outcomes, clock.steps);
        }
    }

    fn lesson(&mut self, problem: &Problem, clock: Clock) -> Lesson {
        let settled = self.record.verdict(problem, &self.selection, clock.steps);
        let Some(best) = self.selection.best(problem) else { return Lesson::default() };
        let breach = problem.goal.limits.iter().find(|limit| best.occupancy[limit.place] > limit.value).map(|limit| {
            let least = extent(self.selection.candidates.iter().map(|candidate| candidate.occupancy[limit.place])).0;
            format!(
                "no policy that was found meets the limit {}={}: the least `{0}` that was reached is {least:.6}",
                limit.name, limit.value
            )
        });
        let diagnostics = Diagnostics {
            utility: problem.goal.value(&best.occupancy),
            std_error: self.selection.error(best),
            gradient_norm: self.gauges.norm,
            gradient_variance: self.gauges.variance,
            chi_square: self.gauges.chi_square,
            suboptimality_bound: None,
            suboptimality_estimate: gap_at_ceiling(problem, best).filter(|_| settled == Some(Stop::Converged)),
        };
        Lesson { diagnostics, settled, breach, occupancy: best.occupancy.clone() }
    }
}
