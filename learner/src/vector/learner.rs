//! Training a network: what all three estimators share.

use super::fitted::{Findings, Fitted, Stance};
use super::heads::Heads;
use super::keeper::Keeper;
use super::numbered::{as_vectors, tabulate, vectorise};
use super::offline::with_probabilities;
use super::on_policy::{Baseline, OnPolicy};
use super::replay::Replay;
use super::scaling::learn_scaling;
use super::shadow::Shadow;
use super::state_values::StateValues;
use super::timeline::Timeline;
use crate::on_policy::{Sampler, scores, variance_of_mean};
use crate::problem::{Estimator, Problem, Settings};
use crate::progress::{Clock, Diagnostics, Lesson, Stop, Wish};
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, Steps, VectorSteps, spans};
use fitgrad_common::policy::{Network, Policy, network::MOST_PARAMETERS};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::{Spaces, VectorSpaces};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::{add_scaled, dot, extent, mean_and_error, norm};
use serde::{Deserialize, Serialize};

/// With the fitted estimator, this last share of a budget is spent on choosing among the best policies.
const TRIALS: f64 = 0.1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NetworkLearner {
    policy: Network,
    replay: Replay,
    fitted: Fitted,
    on_policy: OnPolicy,
    shadow: Shadow,
    keeper: Keeper,
    /// The policy on trial in the next round, if it is not the newest.
    trial: Option<Network>,
    /// What the first step paid, and the number of episodes in which something else happened.
    monotony: (Option<f64>, f64),
    /// The best utility at the last real gain, and the steps then.
    record: (f64, u64),
    /// The most that a step has paid.
    best_pay: f64,
    /// The number of episodes in a row that never ended, and at each step earned the most that there is.
    perfect: u64,
    gradient: Diagnostics,
}

/// The network that `problem` starts from.
pub(super) fn first_network(problem: &Problem, spaces: &VectorSpaces) -> Result<Network> {
    spaces.check()?;
    let hidden = problem.settings.hidden.as_deref().unwrap_or(&Settings::HIDDEN);
    let widths = [&[spaces.inputs()], hidden, &[spaces.actions.count()]].concat();
    if hidden.len() > 16
        || hidden.contains(&0)
        || widths.windows(2).map(|pair| (pair[0] + 1) as f64 * pair[1] as f64).sum::<f64>() > MOST_PARAMETERS as f64
    {
        refuse!("a network has at most 16 hidden layers, none of them empty, and {MOST_PARAMETERS} parameters");
    }
    // Features are drawn at each update, so a class that does not fit is refused now.
    let steps = VectorSteps {
        observations: vec![0.0; 2 * spaces.axes.len()],
        probabilities: vec![1.0],
        terminated: vec![true],
        ..VectorSteps::default()
    };
    let (example, heads) = (Episodes { lengths: vec![1], steps: Steps::Vector(steps) }, Heads::of(&spaces.actions));
    let timeline = Timeline::new(problem, spaces, &example);
    match problem.settings.estimator {
        Estimator::Fitted => timeline.features(&Fitted::class(problem, heads, usize::MAX), heads.count(), 0)?,
        _ => timeline.features(&StateValues::class(problem, spaces.inputs()), 1, 0)?,
    };
    Ok(match &problem.settings.start {
        Some(Policy::Network(start)) => start.clone(),
        _ => Network::new(spaces.clone(), hidden, problem.settings.seed),
    })
}

fn for_actors(problem: &Problem, network: &Network) -> Policy {
    match &problem.spec.spaces {
        Spaces::Table(table) => Policy::Tabular(tabulate(network, table)),
        Spaces::Vector(_) => Policy::Network(network.clone()),
    }
}

/// The most that a cumulative reward can pay for a step, if the signals' ranges say.
fn declared_best(problem: &Problem) -> Option<f64> {
    let weights = problem.goal.is_cumulative().then(|| problem.goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward)?;
    let signals = problem.spec.signals.iter().zip(&weights[problem.cells.layout.pairs()..]);
    signals.map(|(signal, weight)| signal.range.map(|(low, high)| (weight * low).max(weight * high))).sum()
}

impl NetworkLearner {
    pub(crate) fn new(problem: &Problem) -> Result<Self> {
        Ok(Self {
            policy: first_network(problem, &as_vectors(problem).1)?,
            replay: Replay::default(),
            fitted: Fitted::default(),
            on_policy: OnPolicy::default(),
            shadow: Shadow::default(),
            keeper: Keeper::default(),
            trial: None,
            monotony: (None, 0.0),
            record: (f64::NEG_INFINITY, 0),
            best_pay: 0.0,
            perfect: 0,
            gradient: Diagnostics::default(),
        })
    }

    pub(crate) fn written(&self, problem: &Problem) -> Policy {
        for_actors(problem, self.keeper.best(&problem.goal).map_or(&self.policy, |best| &best.policy))
    }

    pub(crate) fn wish(&self, problem: &Problem, clock: Clock) -> Wish {
        // An occupancy, unlike a return, cannot be judged from an episode or two.
        let (size, least) = (self.on_policy.recursion.relative_size(problem), if problem.goal.is_cumulative() { 1 } else { 4 });
        let (steps, episodes) = match (problem.settings.estimator, &self.trial) {
            (_, Some(_)) => (clock.steps / 80, 1),
            (Estimator::Fitted, _) => ((clock.steps / 10).clamp(300, 8000), least),
            (Estimator::Variational, _) => ((clock.steps / 24).clamp(400, 40_000), 2 * least),
            (Estimator::VarianceReduced, _) => (size * (clock.steps / 100).clamp(500, 20_000), size * 4 * least),
        };
        Wish { policy: for_actors(problem, self.trial.as_ref().unwrap_or(&self.policy)), steps, episodes, cut: None }
    }

    fn stance(&self, problem: &Problem, steps: u64) -> Stance<'static> {
        Stance {
            outlook: 0.75,
            curiosity: if problem.goal.is_linear() { 0.3 * 0.7f64.powf(self.monotony.1) } else { 0.0 },
            divergence: 0.06,
            randomness: 1.0 / (1.0 + steps as f64 / 1e4),
            improvements: 3,
            anchor: None,
        }
    }

    fn learn_from_replay(
        &mut self,
        problem: &Problem,
        steps: u64,
        shadow_reward: &[f64],
        random: &mut Random,
    ) -> (Episodes, Findings) {
        let sample = self.replay.sample((8000 + steps as usize / 12).min(32_000), random);
        self.policy.rescale(learn_scaling(&self.policy.spaces.axes, &sample.vector().observations));
        let (pay, stance) = (problem.cells.pay(&sample, shadow_reward), self.stance(problem, steps));
        let findings = self.fitted.update(problem, &mut self.policy, &sample, pay, stance, random);
        (sample, findings)
    }

    pub(crate) fn head_start(&mut self, problem: &Problem, episodes: &Episodes) {
        let ((problem, spaces), mut random) = (as_vectors(problem), stream(problem.settings.seed, Purpose::Update, 0));
        let episodes = match &problem.spec.spaces {
            Spaces::Table(table) => vectorise(episodes, &tabulate(&self.policy, table)),
            Spaces::Vector(_) => episodes.clone(),
        };
        let (episodes, imitator) = with_probabilities(episodes, self.policy.clone(), &mut random);
        if problem.settings.start.is_none() {
            self.policy = imitator;
        }
        let sampler = Sampler { problem: &problem, policy: &Policy::Network(self.policy.clone()) };
        let occupancy = sampler.occupancy(&Baseline { problem: &problem, spaces: &spaces, values: None }, &episodes, None);
        episodes.split(64).into_iter().for_each(|part| self.replay.add(part, problem.settings.replay_bytes));
        for _ in 0..4 {
            self.learn_from_replay(
                &problem,
                episodes.step_count() as u64,
                &problem.goal.tangent(&occupancy, 0.1).shadow_reward,
                &mut random,
            );
        }
    }

    pub(crate) fn learn(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes) -> Lesson {
        let (acting, converted) = (self.trial.take(), as_vectors(problem));
        let (on_trial, acting) = (acting.is_some(), acting.unwrap_or_else(|| self.policy.clone()));
        let vectors = if let Spaces::Table(table) = &problem.spec.spaces {
            Some(vectorise(episodes, &tabulate(&acting, table)))
        } else {
            None
        };
        let (problem, episodes, goal) = (&*converted.0, vectors.as_ref().unwrap_or(episodes), &problem.goal);
        self.judge(problem, &acting, episodes);
        let (priced, mut random) = (self.shadow.priced(goal), stream(problem.settings.seed, Purpose::Update, clock.updates));
        let (shadow_reward, acting) =
            (priced.tangent(&self.shadow.occupancy, self.shadow.slack).shadow_reward, Policy::Network(acting));
        if problem.settings.estimator != Estimator::Fitted {
            if self.on_policy.recursion.relative_size(problem) > 1
                || problem.settings.estimator == Estimator::Variational && clock.steps < 1 << 17
            {
                self.adapt_scaling(clock, episodes);
            }
            let utility = ((&priced as &dyn Utility, self.shadow.slack), &shadow_reward[..]);
            let findings = self.on_policy.update(problem, &mut self.policy, (episodes, clock.steps), utility, &mut random);
            self.describe_gradient(problem, &acting, episodes, &findings);
        } else {
            self.replay.add(episodes.clone(), problem.settings.replay_bytes);
            if !on_trial && !self.is_flawless(problem) {
                let (sample, findings) = self.learn_from_replay(problem, clock.steps, &shadow_reward, &mut random);
                self.describe_gradient(problem, &acting, &sample, &findings);
            }
            if problem.settings.budget.spent(clock.steps, clock.episodes).is_some_and(|spent| spent >= 1.0 - TRIALS) {
                let untried = self.keeper.candidates.iter().all(|candidate| candidate.policy != self.policy) && !on_trial;
                self.trial = if untried { Some(self.policy.clone()) } else { self.keeper.next_trial(goal) };
            }
        }
        self.lesson(problem, clock)
    }

    /// Whether the policy's last episodes could not have gone better, so that a step could only follow noise. Without a
    /// declared range something better may be unseen, and the policy is held only long enough to be judged well.
    fn is_flawless(&self, problem: &Problem) -> bool {
        self.perfect > 0
            && (declared_best(problem).is_some() || self.keeper.candidates.last().is_some_and(|last| last.episodes < 16.0))
    }

    /// Moves the scaling towards a round's own. One round is too narrow a view to adopt outright.
    fn adapt_scaling(&mut self, clock: Clock, episodes: &Episodes) {
        let (mut scaling, old) = (learn_scaling(&self.policy.spaces.axes, &episodes.vector().observations), &self.policy.scaling);
        let rate = (1.0 / clock.updates as f32).max(0.1);
        for j in 0..scaling.shift.len() {
            scaling.shift[j] = rate * scaling.shift[j] + (1.0 - rate) * old.shift[j];
            scaling.scale[j] = 1.0 / (rate / scaling.scale[j] + (1.0 - rate) / old.scale[j]);
        }
        self.policy.rescale(scaling);
    }

    /// Scores the policy that made `episodes`.
    fn judge(&mut self, problem: &Problem, acting: &Network, episodes: &Episodes) {
        let (goal, policy) = (&problem.goal, &Policy::Network(acting.clone()));
        let (sampler, critic) = (Sampler { problem, policy }, Baseline { problem, spaces: &acting.spaces, values: None });
        let (occupancy, count) = (sampler.occupancy(&critic, episodes, None), episodes.lengths.len());
        let shadow_reward = goal
            .tangent(
                if self.shadow.occupancy.is_empty() { &occupancy } else { &self.shadow.occupancy },
                self.shadow.slack.max(1e-3),
            )
            .shadow_reward;
        let mut outcomes = vec![sampler.returns(&critic, episodes, &shadow_reward)];
        for limit in &goal.limits {
            let mut total = problem.cells.layout.zeros();
            total[limit.place] = 1.0;
            outcomes.push(sampler.returns(&critic, episodes, &total));
        }
        self.keeper.hear(&outcomes);
        self.shadow.observe(goal, &occupancy, count, &(1..outcomes.len()).map(|j| self.keeper.deviation(j)).collect::<Vec<_>>());
        self.keeper.record((goal, self.shadow.slack), acting, occupancy, count as f64);

        let pay = problem.cells.pay(episodes, &shadow_reward);
        let usual = *self.monotony.0.get_or_insert(pay[0]);
        self.best_pay = declared_best(problem).unwrap_or(extent(pay.iter().copied()).1.max(self.best_pay));
        let best = Some(self.best_pay).filter(|best| *best > 0.0 && goal.is_cumulative());
        for (span, &terminated) in spans(&episodes.lengths).zip(&episodes.vector().terminated) {
            let (low, high) = extent(pay[span].iter().copied());
            self.monotony.1 += f64::from(terminated || low != usual || high != usual);
            self.perfect = if !terminated && best == Some(low) { self.perfect + 1 } else { 0 };
        }
    }

    /// Finds the gradient's size and variance on the first few of `episodes`, which are the newest.
    fn describe_gradient(&mut self, problem: &Problem, policy: &Policy, episodes: &Episodes, findings: &Findings) {
        let few = spans(&episodes.lengths).take_while(|span| span.start < 600).count().clamp(2, 16);
        let (mut parts, mut regrets) = (Vec::new(), Vec::new());
        for (episode, span) in spans(&episodes.lengths).enumerate().take(few) {
            let discounted =
                |values: &[f64]| values.iter().zip(problem.objective.weights()).map(|(x, power)| x * power).collect::<Vec<f64>>();
            parts.push(scores::weighted_sum(
                policy,
                &episodes.select(|other| other == episode),
                &discounted(&findings.advantages[span.clone()]),
            ));
            regrets.extend(findings.regrets.get(span).map(|regrets| discounted(regrets).iter().sum::<f64>()));
        }
        let mut mean = vec![0.0; parts[0].len()];
        parts.iter().for_each(|part| add_scaled(&mut mean, 1.0 / parts.len() as f64, part));
        let (ratios, share) = (&findings.ratios, parts.len() as f64 / episodes.lengths.len() as f64);
        let variance = variance_of_mean(&parts);
        self.gradient = Diagnostics {
            gradient_norm: (norm(&mean).powi(2) - variance.unwrap_or(0.0) * (1.0 - share)).max(0.0).sqrt(),
            gradient_variance: variance.map_or(self.gradient.gradient_variance, |variance| variance * share),
            chi_square: if ratios.is_empty() {
                0.0
            } else {
                ratios.len() as f64 * dot(ratios, ratios) / ratios.iter().sum::<f64>().powi(2) - 1.0
            },
            suboptimality_estimate: (!regrets.is_empty()).then(|| mean_and_error(&regrets).0),
            ..Diagnostics::default()
        };
    }

    fn lesson(&mut self, problem: &Problem, clock: Clock) -> Lesson {
        let goal = &problem.goal;
        let Some(best) = self.keeper.best(goal) else { return Lesson::default() };
        let error = self.keeper.deviation(0) / best.episodes.sqrt();
        if best.value - error > self.record.0 + 0.005 * best.value.abs() || self.monotony.1 == 0.0 && goal.is_linear() {
            self.record = (best.value - error, clock.steps);
        }
        let (least, most) =
            if problem.settings.estimator == Estimator::Fitted { (30_000, 1_000_000) } else { (300_000, 20_000_000) };
        let stalled = clock.steps >= least.max(2 * self.record.1) || clock.steps >= most;
        let breach = goal.limits.iter().find(|limit| best.occupancy[limit.place] > limit.value).map(|limit| {
            let least = extent(self.keeper.candidates.iter().map(|candidate| candidate.occupancy[limit.place])).0;
            format!(
                "no policy that was found meets the limit {}={}: the least `{0}` that was reached is {least:.6}",
                limit.name, limit.value
            )
        });
        Lesson {
            diagnostics: Diagnostics { utility: goal.value(&best.occupancy), std_error: error, ..self.gradient.clone() },
            settled: if self.perfect >= 24 && declared_best(problem).is_some() {
                Some(Stop::Converged)
            } else {
                stalled.then_some(Stop::Stalled)
            },
            breach,
            occupancy: best.occupancy.clone(),
        }
    }
}
