//! ω, χ², the gradient and its variance, against problems whose true values are known.

use super::settings::{Work, dataset};
use super::*;
use crate::dual::needs::Needs;
use crate::examples::{lake, problem, problem_of, rollouts, true_variance};
use crate::markov::chain::{Chain, Process};
use crate::optimizer::Optimizer;
use crate::policy::ascent::FIRST_TEMPERATURE;
use crate::problem::Class;
use crate::replay::Replay;
use crate::replay::numbered::{as_vectors, tabulate, vectorise};
use crate::uncertainty::Blend;
use crate::utility::{Goal, Linear, Utility};
use fitgrad_common::episodes::{Episodes, Steps, VectorSteps};
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Actions, Axis, Spaces, Spec, VectorSpaces};
use fitgrad_numerics::vector::{dot, norm, shifted};

/// Which gradient an [`Occupancy`] describes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Gradient {
    /// That of the value: under ω alone, with no entropy, and with every step once.
    Plain,
    /// The one that moves the policy on default settings.
    Default,
}

/// Fits the problem's class to `episodes` in twice this many `minibatches`, and solves on a sample as large as the replay.
fn evaluate(
    problem: &Problem,
    policy: &Network,
    episodes: &Episodes,
    minibatches: u64,
    gradient: Gradient,
) -> (Replay, Occupancy) {
    let replay = Replay::of(episodes, &problem.cells);
    let shadow_reward = problem.goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward;
    let mut data = dataset(problem, &replay, &shadow_reward, None);
    if gradient == Gradient::Plain {
        data.recency = 0.0;
    }
    let temperature = if gradient == Gradient::Plain { 0.0 } else { FIRST_TEMPERATURE };
    let mut agent = Agent::new(problem, policy, None, temperature).unwrap();
    let mut random = stream(0, Purpose::Update, 0);
    let [_, last] = [1.0, 0.03].map(|fading| {
        let needs = Needs::of(&problem.goal, policy, &problem.settings.learning);
        let work = Work { minibatches, critic_share: 1.0, progress: 0.0, needs, anchor: None };
        let mut settings = Settings::new(problem, policy, &replay, work);
        settings.batch = 256;
        settings.critic.rate *= fading;
        settings.occupancy.steps = usize::MAX;
        settings.occupancy.error_draws = 12;
        if gradient == Gradient::Plain {
            settings.occupancy.blend = Blend { share: 1.0, chi_square: 1e9 };
            settings.policy.optimizer = Optimizer::Gradient;
        }
        agent.update(&mut policy.clone(), &data, &settings, &mut random)
    });
    (replay, last)
}

fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    norm(&shifted(found, -1.0, expected)) / norm(expected)
}

/// The chance of falling into a hole of the small lake, under a network that is far from uniform.
struct Lake {
    problem: Problem,
    policy: Network,
    truth: Process,
}

impl Lake {
    fn new() -> Self {
        let mut problem = problem("FrozenLake-v1", 0.9);
        problem.goal = Goal::of(Linear { place: problem.cells.layout.signal(1), weight: 1.0 });
        let (problem, spaces) = as_vectors(&problem);
        let (mut policy, mut random) = (Network::new(spaces, &[], 0), stream(1, Purpose::Parameters, 0));
        policy.parameters.iter_mut().for_each(|x| *x = 0.6 * normal(&mut random) as f32);
        Self { truth: lake(&problem), problem: problem.into_owned(), policy }
    }

    fn occupancy(&self, policy: &Network) -> Vec<f64> {
        Chain::new(&self.truth, tabulate(policy, &self.problem.cells.layout.table)).occupancy
    }

    /// By central differences of the true value.
    fn gradient(&self) -> Vec<f64> {
        let at = |i: usize, step: f32| {
            let mut moved = self.policy.clone();
            moved.parameters[i] += step;
            self.problem.goal.value(&self.occupancy(&moved))
        };
        (0..self.policy.parameters.len()).map(|i| (at(i, 0.01) - at(i, -0.01)) / 0.02).collect()
    }

    /// Evaluates the policy on episodes of uniform actions.
    fn evaluate(&self, class: Class, episodes: u32, seed: u64, updates: u64, gradient: Gradient) -> (Replay, Occupancy) {
        let mut problem = self.problem.clone();
        (problem.settings.class, problem.settings.ridge) = (class, Some(0.01));
        let uniform = Tabular::uniform(problem.cells.layout.table.clone(), 1);
        let log = rollouts("FrozenLake-v1", &Policy::Tabular(uniform.clone()), episodes, seed);
        evaluate(&problem, &self.policy, &vectorise(&log, &uniform), updates, gradient)
    }
}

/// The table, a learned class and a fixed one that can all hold a table's values.
const CLASSES: [Class; 3] = [Class::Usual, Class::Learned, Class::Polynomial(1)];

#[test]
fn every_class_gives_the_lakes_true_weights_shift_and_gradient() {
    let lake = Lake::new();
    let (occupancy, gradient) = (lake.occupancy(&lake.policy), lake.gradient());
    for class in CLASSES {
        let (replay, found) = lake.evaluate(class.clone(), 8000, 0, 600, Gradient::Plain);
        let pairs = lake.problem.cells.layout.pairs();
        let (mut counts, mut masses) = (vec![0.0; pairs], vec![0.0; pairs]);
        for (place, weight) in found.steps.iter().zip(&found.solution.weights) {
            let pair = replay.episodes()[place.episode].pairs[place.step] as usize;
            counts[pair] += 1.0;
            masses[pair] += weight;
        }
        assert!(relative_error(&masses, &occupancy[..pairs]) < 0.03, "{class:?}: {masses:?}");
        let (steps, mass) = (counts.iter().sum::<f64>(), occupancy[..pairs].iter().sum::<f64>());
        let shift = occupancy.iter().zip(&counts).map(|(own, count)| (own / mass).powi(2) / (count / steps)).sum::<f64>() - 1.0;
        assert!((found.solution.chi_square / shift - 1.0).abs() < 0.05, "{class:?}: {}, not {shift}", found.solution.chi_square);
        let error = relative_error(&found.gradient, &gradient);
        assert!(error < 0.2, "{class:?}: {error}");
    }
}

#[test]
fn every_class_reports_the_variance_that_the_gradient_has_over_many_logs() {
    let lake = Lake::new();
    for gradient in [Gradient::Plain, Gradient::Default] {
        let gradients: Vec<Vec<f64>> =
            (0..200).map(|seed| lake.evaluate(Class::Usual, 1000, seed, 1, gradient).1.gradient).collect();
        let truth = true_variance(&gradients);
        for class in CLASSES {
            let reported =
                (0..3).map(|seed| lake.evaluate(class.clone(), 1000, seed, 200, gradient).1.variance).sum::<f64>() / 3.0;
            assert!((0.7..1.4).contains(&(reported / truth)), "{class:?}, {gradient:?}: {reported}, not {truth}");
        }
    }
}

/// s′ = 0.8 s + 0.5 u + 0.3 ε, which pays -s² - u²/2, at a discount of 0.8. Under u = ε its states keep this variance.
const LOGGED_VARIANCE: f64 = 0.34 / 0.36;

/// The variance of the state at each step under u = gain × s + deviation × ε, with that step's discount.
fn variances(gain: f64, deviation: f64) -> impl Iterator<Item = (f64, f64)> {
    let next = move |&(variance, power): &(f64, f64)| {
        Some(((0.8 + 0.5 * gain).powi(2) * variance + 0.25 * deviation * deviation + 0.09, 0.8 * power))
    };
    std::iter::successors(Some((LOGGED_VARIANCE, 1.0)), next).take(80)
}

fn quadratic_value(gain: f64, log_deviation: f64) -> f64 {
    let deviation = log_deviation.exp();
    variances(gain, deviation).map(|(s, power)| -power * (s + 0.5 * (gain * gain * s + deviation * deviation))).sum()
}

/// χ² of that policy's occupancy from the log's, by the midpoint rule.
fn quadratic_shift(gain: f64, deviation: f64) -> f64 {
    let density = |x: f64, variance: f64| (-0.5 * x * x / variance).exp() / (std::f64::consts::TAU * variance).sqrt();
    let grid = || (-120..120).map(|i| 0.05 * (f64::from(i) + 0.5));
    let at_state = |s: f64| {
        let own: f64 = variances(gain, deviation).map(|(variance, power)| 0.2 * power * density(s, variance)).sum();
        let of_actions: f64 = grid().map(|u| density(u - gain * s, deviation * deviation).powi(2) / density(u, 1.0)).sum();
        own * own / density(s, LOGGED_VARIANCE) * of_actions
    };
    0.05 * 0.05 * grid().map(at_state).sum::<f64>() - 1.0
}

fn quadratic_log(episodes: usize, seed: u64) -> Episodes {
    let (mut steps, mut random) = (VectorSteps::default(), stream(seed, Purpose::Episode, 0));
    for _ in 0..episodes {
        let mut state = LOGGED_VARIANCE.sqrt() * normal(&mut random);
        steps.observations.push(&[state]);
        for _ in 0..10 {
            let action = normal(&mut random);
            steps.actions.push(action as f32);
            steps.log_probabilities.push((-0.5 * (action * action + std::f64::consts::TAU.ln())) as f32);
            steps.signals.push(-state * state - 0.5 * action * action);
            state = 0.8 * state + 0.5 * action + 0.3 * normal(&mut random);
            steps.observations.push(&[state]);
        }
        steps.terminated.push(false);
    }
    Episodes { lengths: vec![10; episodes], steps: Steps::Vector(steps) }
}

/// The problem, the policy u = -0.25 s + e^-0.5 ε, and its true gradient.
fn quadratic() -> (Problem, Network, [f64; 3]) {
    let spaces = VectorSpaces::new(vec![Axis::Real(None)], Actions::Box(vec![None]));
    let signals = vec![Signal::new("reward", None)];
    let problem = problem_of(Spec { spaces: Spaces::Vector(spaces.clone()), signals, time_limit: None }, 0.8);
    let (gain, log_deviation) = (-0.25, -0.5);
    let policy = Network { parameters: vec![gain as f32, 0.0, log_deviation as f32], ..Network::new(spaces, &[], 0) };
    let slope =
        |a: f64, b: f64| (quadratic_value(gain + a, log_deviation + b) - quadratic_value(gain - a, log_deviation - b)) / 2e-6;
    (problem, policy, [slope(1e-6, 0.0), 0.0, slope(0.0, 1e-6)])
}

#[test]
fn learned_features_give_the_weights_shift_and_gradient_of_linear_quadratic_control() {
    let (mut problem, policy, truth) = quadratic();
    let (gain, log_deviation) = (-0.25, -0.5);
    (problem.settings.class, problem.settings.ridge) = (Class::Learned, Some(0.01));
    let (replay, found) = evaluate(&problem, &policy, &quadratic_log(4000, 0), 1000, Gradient::Plain);

    let rewards = found.steps.iter().map(|place| replay.episodes()[place.episode].steps.signals[place.step]);
    let value = dot(&found.solution.weights, &rewards.collect::<Vec<_>>());
    assert!((found.solution.weights.iter().sum::<f64>() - 5.0).abs() < 0.02);
    assert!((value / quadratic_value(gain, log_deviation) - 1.0).abs() < 0.03, "{value}");
    let shift = quadratic_shift(gain, f64::exp(log_deviation));
    assert!((found.solution.chi_square / shift - 1.0).abs() < 0.15, "{}, not {shift}", found.solution.chi_square);
    assert!(relative_error(&found.gradient, &truth) < 0.12, "{:?}, not {truth:?}", found.gradient);
}

#[test]
fn fixed_features_report_the_gradient_and_the_variance_of_linear_quadratic_control() {
    let (mut problem, policy, truth) = quadratic();
    for class in [Class::Polynomial(2), Class::Fourier(24), Class::Tiles(4)] {
        problem.settings.class = class.clone();
        let runs: Vec<Occupancy> =
            (0..24).map(|seed| evaluate(&problem, &policy, &quadratic_log(300, seed), 300, Gradient::Plain).1).collect();
        let mean = |of: &dyn Fn(&Occupancy) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let gradient = [0, 1, 2].map(|i| mean(&|run| run.gradient[i]));
        assert!(relative_error(&gradient, &truth) < 0.25, "{class:?}: {gradient:?}, not {truth:?}");
        // A class sees only the part of the shift that it can express.
        let shift = mean(&|run| run.solution.chi_square) / quadratic_shift(-0.25, f64::exp(-0.5));
        let spread = true_variance(&runs.iter().map(|run| run.gradient.clone()).collect::<Vec<_>>());
        let variance = mean(&|run| run.variance) / spread;
        assert!((0.5..1.5).contains(&shift) && (0.5..2.0).contains(&variance), "{class:?}: {shift} and {variance} of the truth");
    }
}
