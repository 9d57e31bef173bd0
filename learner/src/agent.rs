//! Fitted policy gradient for a network: fit Q to the replay, solve for ω, and ascend Σ ω g(s).

pub(crate) use crate::policy::gradient::Anchor;

use crate::critic::Regression;
use crate::critic::categorical::Critic;
use crate::critic::support::Returns;
use crate::critic::table::Table;
use crate::critic::vision::Vision;
use crate::halt::Halt;
use crate::occupancy::Occupancy;
use crate::optimizer::Optimizer;
use crate::policy::ascent::Ascent;
use crate::problem::{Class, Problem};
use crate::replay::Replay;
use crate::replay::batch::{Source, Support};
use crate::replay::critic_discount;
use fitgrad_common::Result;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use fitgrad_common::spaces::Spaces;
use fitgrad_numerics::layers::{Mlp, convolution::Convolutions};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
enum AnyRegression {
    Table(Box<Table>),
    Critic(Box<Critic>),
}

impl AnyRegression {
    fn get(&mut self) -> &mut dyn Regression {
        match self {
            Self::Table(table) => &mut **table,
            Self::Critic(critic) => &mut **critic,
        }
    }
}

/// What the estimator keeps between rounds. All of it can be refitted from the replay and the policy.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fitted {
    regression: AnyRegression,
    returns: Returns,
    /// The minibatches that the regression has been fitted to.
    fits: u64,
    ascent: Ascent,
    #[serde(default)]
    vision: Vision,
}

/// The work of one round.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub problem: &'a Problem,
    pub replay: &'a Replay,
    pub shadow_reward: &'a [f64],
    /// The number of the critic's minibatches.
    pub updates: u64,
    /// How far the run has come, from 0 to 1.
    pub progress: f64,
    /// Whether the policy moves, or is only evaluated.
    pub improves: bool,
    pub anchor: Option<&'a Anchor>,
    /// Demonstrations whose actions the policy is also drawn to.
    pub shown: Option<&'a Replay>,
}

impl Fitted {
    /// An estimator that knows nothing yet of `policy`.
    pub(crate) fn new(problem: &Problem, policy: &Network) -> Result<Self> {
        let regression = match (&problem.spec.spaces, &problem.settings.class) {
            (Spaces::Table(_), Class::Usual) => AnyRegression::Table(Box::new(Table::new(&problem.cells.layout))),
            _ => AnyRegression::Critic(Box::new(Critic::new(problem, policy)?)),
        };
        let (ascent, vision) = (Ascent::new(problem, policy), Vision::new(problem, policy));
        Ok(Self { regression, returns: Returns::default(), fits: 0, ascent, vision })
    }

    /// Whether the regression has yet to be fitted.
    pub(crate) fn is_new(&self) -> bool {
        self.fits == 0
    }

    /// `policy`, with the running average of its weights.
    pub(crate) fn averaged(&self, policy: &Network) -> Network {
        let mut averaged = policy.clone();
        averaged.adopt(&self.ascent.average, &self.vision.average);
        averaged
    }

    /// Runs one round on `policy`, and describes the gradient at its first step.
    pub(crate) fn update(&mut self, task: Task, policy: &mut Network, random: &mut Random) -> Occupancy {
        // Inside the pool, handing out a minibatch's shards wakes no thread.
        let halt = Halt::current();
        rayon::scope(|_| halt.over(|| self.run(task, policy, random)))
    }

    fn run(&mut self, task: Task, policy: &mut Network, random: &mut Random) -> Occupancy {
        let Task { problem, replay, shadow_reward, .. } = task;
        let discount = critic_discount(problem, replay.step_count() as f64 / replay.episodes().len() as f64);
        let support = self.returns.update(problem, replay, shadow_reward, discount);
        let is_wide =
            policy.spaces.actions.options() == 0 && policy.deviation_count() > problem.settings.learning.soft_components;
        let is_soft = is_wide && problem.goal.is_cumulative();
        // The temperature of a policy that is held near an anchor is no price of entropy.
        let entropy_bonus = if is_soft && task.improves && task.anchor.is_none() { self.ascent.temperature } else { 0.0 };
        let view = View { task, discount, support, entropy_bonus };
        // A new critic has half of the round to itself, since its first gradients are noise.
        let lead = if !task.improves {
            task.updates
        } else if self.is_new() {
            task.updates / 2
        } else {
            0
        };
        let (regression, learning) = (self.regression.get(), &problem.settings.learning);
        let (mut layers, mut convolutions) = (policy.mlp().trainable(0), policy.convolutions().trainable());

        for _ in 0..lead.max(1) {
            Halt::point();
            regression.fit(&view.source(policy, &layers, &convolutions), random);
            self.vision.step(task, &mut convolutions, &regression.image_gradients());
        }
        let occupancy =
            Occupancy::new(&view.source(policy, &layers, &convolutions), regression, solve_steps(task, policy), random);
        let steps = (task.updates - lead).div_ceil(learning.policy_delay);
        let mut pending = vec![0.0; policy.parameters.len()];
        for step in 0..steps {
            Halt::point();
            for _ in 0..learning.policy_delay {
                regression.fit(&view.source(policy, &layers, &convolutions), random);
                self.vision.step(task, &mut convolutions, &regression.image_gradients());
            }
            self.ascent.find_gradient(&view.source(policy, &layers, &convolutions), regression, &occupancy, task, random);
            match problem.optimizer() {
                Optimizer::Soap | Optimizer::Adam => self.ascent.step(task, policy, &mut layers),
                _ => self.ascent.step_in_trust_region(task, policy, &mut layers, &mut pending, (step, steps)),
            }
        }
        self.fits += task.updates.max(1);
        policy.adopt(&layers, &convolutions);
        occupancy
    }
}

/// The steps of the two solves. With images each is as dear as one of a minibatch, and there are few of those.
fn solve_steps(task: Task, policy: &Network) -> usize {
    let learning = &task.problem.settings.learning;
    let affordable = (learning.image_solve_share * (task.updates as usize * learning.image_batch) as f64) as usize;
    if policy.images.is_empty() { learning.solve_steps } else { affordable.clamp(learning.solve_steps / 8, learning.solve_steps) }
}

/// How a round sees the replay, apart from the policy.
struct View<'a> {
    task: Task<'a>,
    discount: f64,
    support: Support,
    entropy_bonus: f64,
}

impl View<'_> {
    fn source<'b>(&'b self, policy: &'b Network, layers: &'b Mlp, convolutions: &'b Convolutions) -> Source<'b> {
        let Task { problem, replay, shadow_reward, progress, .. } = self.task;
        let Self { discount, support, entropy_bonus, .. } = *self;
        Source { problem, replay, shadow_reward, progress, discount, support, entropy_bonus, policy, layers, convolutions }
    }
}

#[cfg(test)]
mod tests;
