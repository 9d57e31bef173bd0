//! Training a network: the rounds that all three estimators share.

mod cloning;
pub(crate) mod offline;
mod on_policy;

use crate::estimator::Sampler;
use crate::estimator::fitted::{Fitted, Task};
use crate::experience::moments::Moments;
use crate::experience::numbered::{as_vectors, tabulate, vectorise};
use crate::experience::replay::{Episode, Replay};
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Lesson, Stop, Wish};
use crate::regression::state_values::StateValues;
use crate::stop::selection::{Outcomes, Selection};
use crate::stop::{Record, gap_at_ceiling};
use crate::stored::sections::{self, Archive};
use crate::uncertainty::Gauges;
use crate::utility::Utility;
use crate::utility::multipliers::Multipliers;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::{Network, Policy, network::MOST_PARAMETERS};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::{Spaces, VectorSpaces};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::layers::Activation;
use fitgrad_numerics::vector::extent;
use on_policy::{Baseline, Fresh, OnPolicy};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
enum AnyEstimator {
    Fitted(Box<Fitted>),
    OnPolicy(Box<OnPolicy>),
}

/// Where a run is in its turns of learning and trials.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schedule {
    /// The policy on trial in the next round, if it is not the one being trained.
    pub trial: Option<Network>,
    /// Whether the next round holds its noise, so that its episodes are no policy's own.
    pub wanders: bool,
    /// The steps of the run when the policy was last trained.
    pub trained_at: u64,
    /// Whether the policy has had a trial since then.
    pub is_tried: bool,
    /// Whether any policy has had one.
    pub has_trials: bool,
    /// The steps of the longest episode so far.
    pub longest: u32,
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

/// The network that `problem` starts from.
///
/// `fitted` trains hard on few steps, which normalised layers and a squashed Gaussian stand. Tanh layers are cheaper.
fn first_network(problem: &Problem, spaces: &VectorSpaces, gaussian: Gaussian) -> Result<Network> {
    let settings = &problem.settings;
    spaces.check()?;
    let hidden = settings.hidden.clone().unwrap_or_else(|| settings.usual_hidden(spaces.inputs()));
    let widths = [&[spaces.inputs()], &hidden[..], &[spaces.actions.count()]].concat();
    let size: f64 = widths.windows(2).map(|pair| (pair[0] as f64 + 1.0) * pair[1] as f64).sum();
    if hidden.len() > 16 || hidden.contains(&0) || size > MOST_PARAMETERS as f64 {
        refuse!("a network has at most 16 hidden layers, none of them empty, and {MOST_PARAMETERS} parameters");
    }
    let activation = if settings.estimator == Estimator::Fitted { Activation::NormalisedRelu } else { Activation::Tanh };
    Ok(match &settings.start {
        Some(Policy::Network(start)) => start.clone(),
        _ => Network::of_kind(spaces.clone(), &hidden, activation, gaussian, settings.seed),
    })
}

/// The moments that a network's scaling starts from. One that was given has a scaling worth keeping.
fn first_moments(problem: &Problem, policy: &Network) -> Moments {
    Moments::new(&policy.scaling, if problem.settings.start.is_some() { problem.settings.learning.scaling_prior } else { 0.0 })
}

fn for_actors(problem: &Problem, network: &Network) -> Policy {
    match &problem.spec.spaces {
        Spaces::Table(table) => Policy::Tabular(tabulate(network, table)),
        Spaces::Vector(_) => Policy::Network(network.clone()),
    }
}

/// `policy` with its deviations divided, or its logits multiplied, by `sharpness`.
fn sharpened(mut policy: Network, sharpness: f64) -> Network {
    if policy.deviation_count() > 0 {
        policy.log_deviations_mut().iter_mut().for_each(|x| *x -= sharpness.ln() as f32);
    } else {
        let last = policy.parameters.len() - policy.shapes()[policy.hidden.len()].size();
        policy.parameters[last..].iter_mut().for_each(|x| *x *= sharpness as f32);
    }
    policy
}

/// The steps that the budget is expected to come to, which is infinite if there is none.
fn planned_steps(problem: &Problem, clock: Clock) -> f64 {
    let budget = problem.settings.budget;
    let spent = budget.spent(clock.steps, clock.episodes).filter(|spent| *spent > 0.0);
    spent.map_or(budget.steps.map_or(f64::INFINITY, |all| all as f64), |spent| clock.steps as f64 / spent)
}

/// The occupancy of the policy that made `episodes`.
fn sampled_occupancy(problem: &Problem, policy: &Network, episodes: &Episodes) -> Vec<f64> {
    Sampler { problem, policy: &Policy::Network(policy.clone()) }.occupancy(&Baseline { problem, values: None }, episodes, None)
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
            schedule: Schedule::default(),
            estimator: AnyEstimator::new(problem, &policy)?,
            moments: first_moments(problem, &policy),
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

    /// The share of the budget after which training gives way to trials. At least one long episode is left for them.
    fn end_of_training(&self, problem: &Problem) -> f64 {
        let (budget, learning) = (problem.settings.budget, &problem.settings.learning);
        let share = if problem.goal.limits.is_empty() { learning.trial_share } else { learning.limit_trial_share };
        1.0 - budget.spent(self.schedule.longest.into(), 1).map_or(0.0, |one| share.max(one.min(0.25)))
    }

    fn is_training(&self, problem: &Problem, clock: Clock) -> bool {
        problem.settings.budget.spent(clock.steps, clock.episodes).is_none_or(|spent| spent < self.end_of_training(problem))
    }

    /// Whether `fitted` is still gathering varied data, with its policy as it began.
    fn is_warming_up(&self, problem: &Problem, clock: Clock) -> bool {
        let learning = &problem.settings.learning;
        let warm_up = learning.warm_up.min(learning.warm_up_share * planned_steps(problem, clock));
        problem.settings.estimator == Estimator::Fitted && (clock.steps.max(self.replay.step_count()) as f64) < warm_up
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
            _ if self.schedule.trial.is_some() => (on_policy(learning.trial_share / 8.0), 2 * least),
            (_, Estimator::Variational) => (on_policy(learning.on_policy_round_share), 2 * least),
            (AnyEstimator::OnPolicy(estimator), _) => {
                let size = estimator.recursion.relative_size(problem);
                (size as f64 * on_policy(learning.on_policy_round_share / 4.0), 4 * size * least)
            }
        };
        let policy = for_actors(problem, self.schedule.trial.as_ref().unwrap_or(&self.policy));
        Wish {
            policy,
            steps: steps as u64,
            episodes: if self.is_training(problem, clock) { episodes } else { 1 },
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
        let trains = trial.is_none() || self.is_training(problem, clock) && self.unproven_optimum(problem).is_none();

        if let AnyEstimator::OnPolicy(_) = self.estimator {
            if trial.is_none() {
                self.step_on_policy(problem, clock, episodes, &shadow_reward, &mut random);
            }
        } else {
            self.replay.extend(Episode::all(episodes, Some(clock.updates - 1)), &problem.cells, problem.settings.replay_bytes);
            if trains {
                let learning = &problem.settings.learning;
                self.moments
                    .forget_beyond((learning.scaling_memory * self.replay.step_count() as f64).max(learning.scaling_prior));
                self.rescale(problem, episodes);
                self.fit(problem, clock, &shadow_reward, &mut random);
            }
        }
        self.schedule.trial = self.next_trial(problem, clock);
        // While all the policy's episodes earn the same there is no gradient to follow, and wandering costs nothing.
        let is_blind = problem.settings.estimator == Estimator::Fitted && !self.selection.has_varied();
        let explores = is_blind || self.is_warming_up(problem, clock);
        self.schedule.wanders = explores && self.schedule.trial.is_none() && clock.updates % 2 == 1;
        self.lesson(problem, clock)
    }

    /// Moves the scaling towards that of `episodes`. The weights stay as they are, and training takes up the difference.
    fn rescale(&mut self, problem: &Problem, episodes: &Episodes) {
        self.moments.add(&episodes.vector().observations);
        self.policy.scaling = self.moments.scaling(&self.policy.spaces.axes, problem.settings.learning.least_deviation);
    }

    /// The fitted estimator's update, with as many minibatches as the steps since the last one have earned.
    fn fit(&mut self, problem: &Problem, clock: Clock, shadow_reward: &[f64], random: &mut Random) {
        let improves = !self.is_warming_up(problem, clock);
        let AnyEstimator::Fitted(fitted) = &mut self.estimator else { return };
        let (budget, learning) = (problem.settings.budget, &problem.settings.learning);
        let spent = budget.spent(clock.steps, clock.episodes).filter(|spent| *spent > 0.0);
        let ratio = (learning.least_updates / planned_steps(problem, clock)).min(1.0).max(learning.updates_per_step);
        let steps = if fitted.is_new() { self.replay.step_count() } else { clock.steps - self.schedule.trained_at };
        let progress = spent.unwrap_or(clock.steps as f64 / (clock.steps as f64 + learning.fading_steps)).min(1.0);
        let task = Task {
            problem,
            replay: &self.replay,
            shadow_reward,
            updates: ((ratio * steps as f64).ceil() as u64).min(learning.most_updates),
            progress,
            improves,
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
        let is_training = self.is_training(problem, clock);
        if let Some(policy) = self.unproven_optimum(problem) {
            return Some(policy.clone());
        }
        if !is_training && self.schedule.is_tried {
            return self.selection.most_promising(problem).map(|candidate| candidate.policy.clone());
        }
        let is_due = clock.updates.is_multiple_of(learning.trial_every) && !self.is_warming_up(problem, clock);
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
        let sampler = Sampler { problem, policy: &Policy::Network(acting.clone()) };
        let baseline = Baseline { problem, values: None };
        let occupancy = sampler.occupancy(&baseline, episodes, None);
        let recent = if self.multipliers.occupancy.is_empty() { &occupancy } else { &self.multipliers.occupancy };
        let shadow_reward = goal.tangent(recent, self.multipliers.slack.max(1e-3)).shadow_reward;
        let rewards = problem.cells.pay(episodes, &shadow_reward);
        let discounted = |values: &[f64]| values.iter().zip(problem.objective.weights()).map(|(x, power)| x * power).sum();
        let costs = |limit: &crate::utility::Limit| {
            let mut total = problem.cells.layout.zeros();
            total[limit.place] = 1.0;
            sampler.returns(&baseline, episodes, &total)
        };
        let outcomes = Outcomes {
            totals: spans(&episodes.lengths).map(|span| rewards[span].iter().sum()).collect(),
            values: spans(&episodes.lengths).map(|span| discounted(&rewards[span])).collect(),
            costs: goal.limits.iter().map(costs).collect(),
            occupancy,
        };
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
