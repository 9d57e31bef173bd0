//! The sampled utilities, against a table's exact ones and against closed forms.

use super::*;
use crate::cells::Cells;
use crate::examples::{problem, rollouts};
use crate::objective::Objective;
use crate::problem::Problem;
use crate::replay::numbered::{as_vectors, vectorise};
use crate::utility::{Coverage, Divergence};
use fitgrad_common::episodes::{Steps, VectorSteps};
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Actions, Axis, Spaces, Spec, VectorSpaces};
use fitgrad_numerics::vector::{add_scaled, scaled};
use rand::RngExt;

/// Episodes of a random policy on a small lake, as the table has them and as vectors.
fn on_the_lake(problem: &Problem, seed: u64) -> [Episodes; 2] {
    let (table, mut random) = (problem.cells.layout.table.clone(), stream(seed, Purpose::Parameters, 0));
    let policy = Tabular::from_weights(table.clone(), table.pairs.iter().map(|_| random.random_range(0.2..1.0)).collect());
    let episodes = rollouts("FrozenLake-v1", &Policy::Tabular(policy.clone()), 3000, seed);
    [vectorise(&episodes, &policy), episodes]
}

fn sample_of(utility: &dyn Sampled, episodes: &Episodes, objective: Objective, weighing: Weighing) -> Sample {
    Sample::of(episodes, &utility.points(episodes), objective, weighing, |_| true).thinned(4096)
}

fn occupancy_of(problem: &Problem, episodes: &Episodes) -> Vec<f64> {
    let mut occupancy = scaled(1.0 / episodes.lengths.len() as f64, &problem.cells.demonstrated(episodes, problem.objective));
    occupancy.pop();
    occupancy.resize(problem.cells.layout.zeros().len(), 0.0);
    occupancy
}

/// The root mean square of a - b about its mean, as a share of b's, with each step weighed by `weights`.
fn disagreement(a: &[f64], b: &[f64], weights: &[f64]) -> f64 {
    let deviation = |values: &[f64]| {
        let mean = dot(values, weights) / weights.iter().sum::<f64>();
        values.iter().zip(weights).map(|(x, weight)| weight * (x - mean).powi(2)).sum::<f64>().sqrt()
    };
    let mut difference = a.to_vec();
    add_scaled(&mut difference, -1.0, b);
    deviation(&difference) / deviation(b)
}

fn step_weights(episodes: &Episodes, objective: Objective) -> Vec<f64> {
    episodes.lengths.iter().flat_map(|&length| objective.weights().take(length as usize)).collect()
}

#[test]
fn on_a_table_entropy_and_its_shadow_reward_are_the_exact_ones() {
    let problem = problem("FrozenLake-v1", 0.9);
    let [vectors, episodes] = on_the_lake(&problem, 0);
    let (exact, occupancy) = (Divergence::entropy(&problem.cells.layout), occupancy_of(&problem, &episodes));
    let entropy = Entropy(Coordinates::new(&problem.spec, &as_vectors(&problem).1, &[], false));
    let recent = sample_of(&entropy, &vectors, problem.objective, Weighing::Discounted);
    assert!((entropy.tangent(&recent).at(&recent) - exact.value(&occupancy)).abs() < 1e-4);

    let learning = Learning { surprise_knee: 100.0, ending_margin: 0.0, ..Learning::default() };
    let plane = entropy.shadow_reward(&Memory { recent, ..Memory::default() }, &learning);
    let expected = problem.cells.rewards(&episodes, &exact.tangent(&occupancy, 0.0).shadow_reward);
    for (found, expected) in (plane.rewards)(&entropy.points(&vectors)).iter().zip(expected) {
        assert!((found - plane.done - expected).abs() < 1e-3, "{found} less {} is not {expected}", plane.done);
    }
}

#[test]
fn on_a_table_imitation_has_the_exact_value_and_its_classifier_the_exact_log_ratio() {
    let problem = problem("FrozenLake-v1", 0.9);
    let ([shown_vectors, shown], [vectors, episodes]) = (on_the_lake(&problem, 1), on_the_lake(&problem, 2));
    let exact = Divergence::imitation(&problem.cells.layout, problem.cells.demonstrated(&shown, problem.objective));
    let (occupancy, coordinates) =
        (occupancy_of(&problem, &episodes), Coordinates::new(&problem.spec, &as_vectors(&problem).1, &[], true));
    let imitation = Imitation::new(shown_vectors.into(), true, coordinates, problem.objective);
    let own = sample_of(&imitation, &vectors, problem.objective, Weighing::Discounted);
    assert!((imitation.tangent(&own).at(&own) - exact.value(&occupancy)).abs() < 1e-3 && exact.value(&occupancy) < -0.05);

    let recent = sample_of(&imitation, &vectors, problem.objective, imitation.weighing());
    let (mut memory, learning) = (Memory { past: recent.clone(), recent, ..Memory::default() }, Learning::default());
    (0..5).for_each(|round| imitation.descend(&mut memory, 4000.0, &learning, &mut stream(0, Purpose::Update, round)));
    let found = (imitation.shadow_reward(&memory, &learning).rewards)(&imitation.points(&vectors));
    let expected = problem.cells.rewards(&episodes, &exact.tangent(&occupancy, 0.0).shadow_reward);
    let share = disagreement(&found, &expected, &step_weights(&episodes, problem.objective));
    assert!(share < 0.4, "{share}");
}

/// Episodes of one step, whose observations are these `numbers`.
fn cloud(axes: Vec<Axis>, numbers: Vec<f64>) -> (Spec, VectorSpaces, Episodes) {
    let (count, width) = (numbers.len() / axes.len(), axes.len());
    let spaces = VectorSpaces::new(axes, Actions::numbered(0, 1));
    let steps = VectorSteps {
        observations: Observations::Doubles(numbers.chunks(width).flat_map(|row| row.repeat(2)).collect()),
        actions: vec![0.0; count],
        signals: vec![0.0; count],
        log_probabilities: vec![0.0; count],
        masks: Vec::new(),
        terminated: vec![true; count],
    };
    let spec = Spec { spaces: Spaces::Vector(spaces.clone()), signals: vec![Signal::new("reward", None)], time_limit: None };
    (spec, spaces, Episodes { lengths: vec![1; count], steps: Steps::Vector(steps) })
}

const ONE_STEP: Objective = Objective { discount: 1.0, horizon: Some(1) };

#[test]
fn a_gaussians_entropy_is_the_differential_one_over_the_kernels_area_and_its_shadow_reward_is_alike_in_any_unit() {
    let paid = [1.0, 1e-3].map(|unit| {
        let mut random = stream(0, Purpose::Resample, 0);
        let (spec, spaces, episodes) =
            cloud(vec![Axis::Real(None); 2], (0..8000).map(|_| 1.5 * unit * normal(&mut random)).collect());
        let entropy = Entropy(Coordinates::new(&spec, &spaces, &[], false));
        let recent = sample_of(&entropy, &episodes, ONE_STEP, Weighing::Discounted);
        // ∫ (1 + r²/4)⁻⁴ is 4π/3, in resolutions of 0.2.
        let expected = (std::f64::consts::TAU * 1f64.exp() * 1.5 * 1.5 / (4.0 * std::f64::consts::PI / 3.0 * 0.04)).ln();
        assert!(unit < 1.0 || (entropy.tangent(&recent).at(&recent) - expected).abs() < 0.1);
        (entropy.shadow_reward(&Memory { recent, ..Memory::default() }, &Learning::default()).rewards)(&entropy.points(&episodes))
    });
    assert!(paid[0].iter().zip(&paid[1]).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn coverage_is_that_of_a_fine_grid() {
    let mut random = stream(0, Purpose::Resample, 0);
    let numbers = (0..4000).map(|_| random.random::<f64>().powi(2)).collect();
    let (spec, spaces, episodes) = cloud(vec![Axis::between(0.0, 1.0), Axis::between(-1.0, 1.0)], numbers);
    let cells = Cells::new(&spec, ONE_STEP).with_grid(&spaces, Some(300)).unwrap();
    let exact = Coverage::new(&cells.layout, &cells.grid_features().unwrap()).unwrap();
    let expected = exact.value(&cells.measure(&episodes, &[1.0 / 2000.0; 2000]));
    let coverage = PolynomialCoverage::new(Coordinates::new(&spec, &spaces, &[], false)).unwrap();
    let sample = sample_of(&coverage, &episodes, ONE_STEP, Weighing::Discounted);
    assert!((coverage.tangent(&sample).at(&sample) / expected - 1.0).abs() < 0.03);
}

#[test]
fn thinning_keeps_the_mass_and_the_mean() {
    for seed in 0..20 {
        let mut random = stream(seed, Purpose::Resample, 0);
        let mut numbers: Vec<f64> = (0..3000).map(|_| if random.random() { 0.0 } else { random.random::<f64>() }).collect();
        numbers.sort_by(f64::total_cmp);
        let (spec, spaces, episodes) = cloud(vec![Axis::Real(None)], numbers);
        let points = Coordinates::new(&spec, &spaces, &[], false).points(&episodes);
        let whole = Sample::of(&episodes, &points, Objective { discount: 0.5, horizon: None }, Weighing::Discounted, |_| true);
        let thinned = whole.thinned(100);
        assert!(thinned.masses.len() <= 101 && (thinned.live() - 1.0).abs() < 1e-9 && (thinned.done - 1.0).abs() < 1e-9);
        assert!((thinned.means()[0] / whole.means()[0] - 1.0).abs() < 0.03);
    }
}
