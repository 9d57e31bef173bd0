//! Fitted policy gradient for a network: fit Q to the replay, solve for ω, and ascend Σ ω g(s).

pub(crate) use super::policy_gradient::Anchor;
use super::policy_gradient::{Shaping, Shard};
use super::support::Returns;
use crate::experience::critic_discount;
use crate::experience::replay::{Place, Replay, joined};
use crate::experience::source::{Source, Support};
use crate::optimizer::Optimizer;
use crate::optimizer::adam::Adam;
use crate::optimizer::soap::{Pace, Soap};
use crate::optimizer::steps::{hold_deviations, trust_region_step};
use crate::problem::{Class, Problem};
use crate::regression::critic::{Critic, shard_sizes};
use crate::regression::table::Table;
use crate::regression::{Regression, Solution};
use crate::uncertainty::{Gauges, chi_square, occupancy_share};
use fitgrad_common::Result;
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::Spaces;
use fitgrad_numerics::layers::{Gradient, Mlp};
use fitgrad_numerics::vector::{add_scaled, dot, norm, scaled};
use rand::{Rng, RngExt};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The temperature stays within these, so that it can come back quickly from a target that it cannot reach.
const TEMPERATURES: (f64, f64) = (1e-7, 10.0);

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
}

/// The policy's side: its optimiser, its temperature and its running average.
#[derive(Clone, Serialize, Deserialize)]
struct Ascent {
    optimizer: Soap,
    /// The optimiser of a clipped Gaussian's deviations.
    of_deviations: Adam,
    temperature: f64,
    average: Mlp,
    steps: u64,
    #[serde(skip)]
    shards: Vec<Shard>,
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
}

/// The steps that the forward solve weighed.
pub(crate) struct Emphasis {
    pub places: Vec<Place>,
    pub solution: Solution,
    /// The running sum of ω, clipped at zero.
    cumulative: Vec<f64>,
    /// The share of the step's states that are drawn by ω.
    share: f64,
    /// The gradient at the blended weights, in the utility's own units.
    pub gradient: Vec<f64>,
    pub variance: f64,
}

impl Fitted {
    /// An estimator that knows nothing yet of `policy`.
    pub(crate) fn new(problem: &Problem, policy: &Network) -> Result<Self> {
        let learning = &problem.settings.learning;
        let regression = match (&problem.spec.spaces, &problem.settings.class) {
            (Spaces::Table(_), Class::Usual) => AnyRegression::Table(Box::new(Table::new(&problem.cells.layout))),
            _ => AnyRegression::Critic(Box::new(Critic::new(problem, &policy.spaces)?)),
        };
        let average = policy.mlp();
        let ascent = Ascent {
            optimizer: Soap::new(&average, if problem.optimizer() == Optimizer::Soap { learning.widest_rotation } else { 0 }),
            of_deviations: Adam::default(),
            temperature: learning.temperature,
            average,
            steps: 0,
            shards: Vec::new(),
        };
        Ok(Self { regression, returns: Returns::default(), fits: 0, ascent })
    }

    /// Whether the regression has yet to be fitted.
    pub(crate) fn is_new(&self) -> bool {
        self.fits == 0
    }

    /// `policy`, with the running average of its weights.
    pub(crate) fn averaged(&self, policy: &Network) -> Network {
        let mut averaged = policy.clone();
        averaged.adopt(&self.ascent.average);
        averaged
    }

    /// Runs one round on `policy`, and describes the gradient at its first step.
    pub(crate) fn update(&mut self, task: Task, policy: &mut Network, random: &mut Random) -> Emphasis {
        // Inside the pool, handing out a minibatch's shards wakes no thread.
        rayon::scope(|_| self.run(task, policy, random))
    }

    fn run(&mut self, task: Task, policy: &mut Network, random: &mut Random) -> Emphasis {
        let Task { problem, replay, shadow_reward, .. } = task;
        let discount = critic_discount(problem, replay.step_count() as f64 / replay.episodes().len() as f64);
        let support = self.returns.update(problem, replay, shadow_reward, discount);
        let is_soft = task.improves && task.anchor.is_none();
        let temperature = if is_soft { problem.settings.learning.soft_values * self.ascent.temperature } else { 0.0 };
        let view = View { task, discount, support, temperature };
        // A new critic has half of the round to itself, since its first gradients are noise.
        let lead = if !task.improves {
            task.updates
        } else if self.is_new() {
            task.updates / 2
        } else {
            0
        };
        let (regression, mut layers) = (self.regression.get(), policy.mlp().trainable(0));

        for _ in 0..lead.max(1) {
            regression.fit(&view.source(policy, &layers), random);
        }
        let emphasis = Emphasis::new(&view.source(policy, &layers), regression, random);
        let steps = (task.updates - lead) / problem.settings.learning.policy_delay;
        let mut pending = vec![0.0; policy.parameters.len()];
        for step in 0..steps {
            for _ in 0..problem.settings.learning.policy_delay {
                regression.fit(&view.source(policy, &layers), random);
            }
            self.ascent.find_gradient(&view.source(policy, &layers), regression, &emphasis, task.anchor, random);
            match problem.optimizer() {
                Optimizer::Soap | Optimizer::Adam => self.ascent.step(task, policy, &mut layers),
                _ => self.ascent.step_in_trust_region(task, policy, &mut layers, &mut pending, (step, steps)),
            }
        }
        self.fits += task.updates.max(1);
        policy.adopt(&layers);
        emphasis
    }
}

/// How a round sees the replay, apart from the policy.
struct View<'a> {
    task: Task<'a>,
    discount: f64,
    support: Support,
    temperature: f64,
}

impl View<'_> {
    fn source<'b>(&'b self, policy: &'b Network, layers: &'b Mlp) -> Source<'b> {
        let Task { problem, replay, shadow_reward, progress, .. } = self.task;
        Source {
            problem,
            replay,
            shadow_reward,
            progress,
            discount: self.discount,
            support: self.support,
            temperature: self.temperature,
            policy,
            layers,
        }
    }
}

impl Emphasis {
    /// Solves for ω on an even sample of the replay, and finds the gradient there with its variance.
    fn new(source: &Source, regression: &dyn Regression, random: &mut Random) -> Self {
        let learning = &source.problem.settings.learning;
        let all = source.replay.step_count();
        let count = all.min(learning.solve_steps as u64);
        let mut shard = Shard::default();
        shard.places =
            (0..count).map(|i| source.replay.place(random.random_range(i * all / count..(i + 1) * all / count))).collect();
        shard.evaluate(source, regression, random);
        let solution = regression.occupancy_weights(source, &shard.places, &shard.choices.pairs, random);

        let clipped: Vec<f64> = solution.weights.iter().map(|weight| weight.max(0.0)).collect();
        let share = occupancy_share(chi_square(clipped.iter().map(|&weight| (1.0, weight))), learning);
        let (mass, clipped_mass) = (solution.weights.iter().sum::<f64>().abs(), clipped.iter().sum::<f64>().max(1e-300));
        let blended: Vec<f64> =
            clipped.iter().map(|weight| mass * (share * weight / clipped_mass + (1.0 - share) / count as f64)).collect();

        let values = std::mem::take(&mut shard.values);
        let width = values.len() / blended.len();
        let mut gradient_of = |value: &dyn Fn(usize) -> f64| {
            shard.values = (0..values.len()).map(|i| value(i) as f32).collect();
            shard.pull_back(source, Shaping::default());
            let mut gradient = vec![0.0; source.policy.parameters.len()];
            shard.add_to(source.layers, &mut gradient);
            scaled(source.support.width, &gradient)
        };
        let gradient = gradient_of(&|i| blended[i / width] * f64::from(values[i]));
        let mut variance = 0.0;
        for error in &solution.errors {
            let change = gradient_of(&|i| {
                share * error.weights[i / width] * f64::from(values[i]) + blended[i / width] * f64::from(error.values[i])
            });
            variance += dot(&change, &change) / solution.errors.len() as f64;
        }
        let running_sum = |sum: &mut f64, weight: &f64| {
            *sum += weight;
            Some(*sum)
        };
        Self {
            places: shard.places,
            solution,
            cumulative: clipped.iter().scan(0.0, running_sum).collect(),
            share,
            gradient,
            variance,
        }
    }

    pub(crate) fn gauges(&self) -> Gauges {
        Gauges { norm: norm(&self.gradient), variance: self.variance, chi_square: self.solution.chi_square }
    }

    /// A state for the policy's step: by ω with its share of the chance, and otherwise as the critic's are drawn.
    fn draw(&self, source: &Source, random: &mut Random) -> Place {
        if random.random::<f64>() >= self.share {
            return source.random_place(random);
        }
        let level = random.random::<f64>() * self.cumulative[self.cumulative.len() - 1];
        self.places[self.cumulative.partition_point(|&sum| sum <= level).min(self.places.len() - 1)]
    }
}

impl Ascent {
    /// Finds the gradient on a minibatch, and moves the temperature towards the divergence's target.
    fn find_gradient(
        &mut self,
        source: &Source,
        regression: &dyn Regression,
        emphasis: &Emphasis,
        anchor: Option<&Anchor>,
        random: &mut Random,
    ) {
        let learning = &source.problem.settings.learning;
        let is_first_order = matches!(source.problem.optimizer(), Optimizer::Soap | Optimizer::Adam);
        let naturalness = if is_first_order { learning.naturalness } else { 0.0 };
        let shaping = Shaping { temperature: self.temperature, anchor, naturalness, restraint: learning.restraint };
        let (seed, sizes) = (random.next_u64(), shard_sizes(learning));
        self.shards.resize_with(sizes.len(), Shard::default);
        self.shards.par_iter_mut().zip(sizes).enumerate().for_each(|(number, (shard, rows))| {
            let mut random = stream(seed, Purpose::Update, number as u64);
            shard.places = (0..rows).map(|_| emphasis.draw(source, &mut random)).collect();
            shard.evaluate(source, regression, &mut random);
            shard.pull_back(source, shaping);
        });
        let excess = self.shards.iter().map(|shard| shard.excess).sum::<f64>() / learning.batch as f64;
        let is_discrete = source.policy.bounds().is_empty();
        let rate = if is_discrete || anchor.is_some() { learning.discrete_temperature_rate } else { learning.temperature_rate };
        if excess.is_finite() {
            self.temperature = (self.temperature * (rate * excess.clamp(-1.0, 1.0)).exp()).clamp(TEMPERATURES.0, TEMPERATURES.1);
        }
    }

    /// One step of SOAP or Adam.
    fn step(&mut self, task: Task, policy: &mut Network, layers: &mut Mlp) {
        let learning = &task.problem.settings.learning;
        self.steps += 1;
        let rate = learning.fading(task.progress)
            * learning.policy_rate
            * if policy.hidden.is_empty() { learning.linear_gain } else { 1.0 };
        let pace = Pace { rate, following: (1.0 + learning.averaging * self.steps as f64).recip(), ridge: 0.0 };
        let parts: Vec<&Gradient> = self.shards.iter().map(|shard| &shard.gradient).collect();
        self.optimizer.step(layers, &mut self.average, &parts, pace, learning);
        if policy.gaussian == Gaussian::Clipped && policy.deviation_count() > 0 {
            let mut gradient = vec![0.0; policy.deviation_count()];
            self.shards.iter().for_each(|shard| add_scaled(&mut gradient, 1.0, &shard.by_deviation));
            let direction = self.of_deviations.direction(&gradient, learning.decays());
            for (log_deviation, x) in policy.log_deviations_mut().iter_mut().zip(direction).filter(|(_, x)| x.is_finite()) {
                *log_deviation += (rate * x) as f32;
            }
            hold_deviations(policy, learning);
        }
    }

    /// Adds the gradient to `pending`, and a few times in a round of `steps` steps moves along that by a set KL divergence.
    fn step_in_trust_region(
        &mut self,
        task: Task,
        policy: &mut Network,
        layers: &mut Mlp,
        pending: &mut [f64],
        (step, steps): (u64, u64),
    ) {
        let learning = &task.problem.settings.learning;
        self.shards.iter().for_each(|shard| shard.add_to(layers, pending));
        if (step + 1) * learning.trust_region_steps / steps > step * learning.trust_region_steps / steps {
            let episodes = joined(task.replay.spread(learning.fisher_steps));
            trust_region_step(
                policy,
                task.problem,
                &mut self.of_deviations,
                &episodes,
                pending,
                learning.fading(task.progress) * learning.trust_region,
            );
            layers.load(policy.layer_parameters());
            self.average.load(policy.layer_parameters());
            pending.fill(0.0);
        }
    }
}

#[cfg(test)]
mod tests;
