//! Regenerates the figures under docs/figures, and prints the numbers of docs/theory.md:
//! `cargo run --release --example theory`.

mod experiments;
mod maps;

use experiments::{Penalised, World, mean_over, slope, squared_distance};
use fitgrad::plot::Chart;
use fitgrad_common::policy::Tabular;
use fitgrad_files::tables::features;
use fitgrad_learner::problem::{Class, Estimator};
use fitgrad_learner::utility::Goal;
use fitgrad_numerics::vector::{largest, norm, scaled, shifted};

type Line = (String, Vec<(f64, f64)>);

fn save(name: &str, svg: &str) {
    std::fs::write(format!("{}/docs/figures/{name}.svg", env!("CARGO_MANIFEST_DIR")), svg).expect("docs/figures can be written");
}

fn draw(name: &str, title: &str, across: &str, logarithmic: (bool, bool), lines: Vec<Line>) {
    println!("{title}");
    for (name, points) in &lines {
        let shown: Vec<String> =
            points.iter().step_by(points.len().div_ceil(8)).map(|(x, y)| format!("{x:.5}: {y:.3e}")).collect();
        println!("  {name}: slope {:.3}; {}", slope(points), shown.join(", "));
    }
    save(name, &Chart { title, across, logarithmic, lines, bands: Vec::new() }.svg());
}

fn line(name: &str, sizes: &[u32], measure: impl Fn(u32) -> f64) -> Line {
    (name.into(), sizes.iter().map(|&size| (size.into(), measure(size))).collect())
}

fn sampling_errors(lake: &World, policy: &Tabular) {
    println!("distances from the plug-in gradient, literal and in two solves: {:?}", lake.plug_in_distances(policy, 2000));
    let (sizes, bound) = ([500, 2000, 8000, 32_000, 128_000], lake.cramer_rao(policy, policy));
    let error = line("FPG", &sizes, |episodes| lake.fitted_error(policy, policy, episodes, 400));
    println!("ratios to the bound: {:.3?}", error.1.iter().map(|(episodes, error)| error * episodes / bound).collect::<Vec<_>>());
    let lines = vec![error, line("trace(Λ)/K", &sizes, |episodes| bound / f64::from(episodes))];
    draw("cramer-rao", "Squared error of the fitted gradient", "episodes K", (true, true), lines);
    let entropy = World::new("FrozenLake-v1", 0.95, true);
    let of = |name, world: &World| line(name, &sizes, |episodes| world.variational_error(policy, episodes, 100));
    draw(
        "variational",
        "Squared error of the variational gradient",
        "episodes n",
        (true, true),
        vec![of("reward", lake), of("entropy", &entropy)],
    );
}

fn convergence() {
    let (reward, entropy) = (World::new("garnet", 0.9, false), World::new("garnet", 0.9, true));
    let mut strong = reward.clone();
    strong.problem.goal = Goal::of(Penalised(10.0, reward.problem.cells.layout.pairs()));
    let gaps = |name: &str, world: &World, length| -> Line {
        (name.into(), (1..).map(f64::from).zip(world.ascent_gaps(100, 3000, length)).take_while(|point| point.1 > 1e-9).collect())
    };
    let lines = vec![gaps("reward", &reward, 0.1), gaps("entropy", &entropy, 2.0), gaps("strongly concave", &strong, 0.1)];
    draw("ascent", "Exact ascent: the worst gap of 100 starts", "steps t", (true, true), lines.clone());
    draw("ascent-linear", "The same, on a linear axis", "steps t", (false, true), lines);

    let lake = World::new("FrozenLake8x8-v1", 0.99, false);
    let estimators = [
        ("fitted", Estimator::Fitted),
        ("variational", Estimator::Variational),
        ("variance-reduced", Estimator::VarianceReduced),
    ];
    let sizes = [1000, 3000, 10_000, 30_000, 100_000, 300_000];
    let lines =
        estimators.map(|(name, estimator)| line(name, &sizes, |episodes| lake.trained_gap(estimator, episodes.into(), 10)));
    draw("sampled-gap", "The true gap of the written policy, FrozenLake8x8", "episodes", (true, true), lines.to_vec());
}

fn intervals(lake: &World, policy: &Tabular) {
    for (name, behaviour) in [("on-policy", policy.clone()), ("uniform logging", lake.uniform())] {
        let ratio = lake.importance_error(policy, &behaviour, 2000, 400) / lake.fitted_error(policy, &behaviour, 2000, 400);
        println!("{name}: importance sampling's squared error is {ratio:.1} times FPG's");
        for (entropy, episodes) in [(false, 2000), (true, 2000), (false, 200), (true, 200)] {
            let shares = World::new("FrozenLake-v1", 0.95, entropy).coverage(policy, &behaviour, episodes, 400);
            println!("  entropy {entropy}, {episodes} episodes: intervals hold the utility and the gradient in {shares:.3?}");
        }
    }
}

/// Logs come from ever less similar policies. The talk's H is taken as T, and its δ as 0.05.
fn shift() {
    const EPISODES: u32 = 2000;
    let world = World::new("garnet", 0.9, false);
    let (policy, mut linear, count) = (world.reference_policy("garnet"), world.clone(), f64::from(EPISODES));
    let path = format!("{}/tests/reference/features/garnet.csv", env!("CARGO_MANIFEST_DIR"));
    linear.problem.settings.class = Class::Given(features::read(path.as_ref(), &policy.table.states).unwrap());
    let truth = world.evaluate(&world.truth(), &policy).1;
    let mut lines =
        ["largest error", "variance bound", "shift bound", "one-hot", "features"].map(|name| (name.to_owned(), Vec::new()));
    for tilt in [1.0, 0.5, 0.0, -0.5, -1.0, -1.5, -2.0] {
        let behaviour = Tabular::from_weights(policy.table.clone(), policy.probabilities.iter().map(|p| p.powf(tilt)).collect());
        let log = world.log(&behaviour, EPISODES, 0);
        let (found, restricted) = (world.estimate(&policy, &log), linear.estimate(&policy, &log).chi_square);
        let error = mean_over(100, |seed| {
            largest(&shifted(&world.fitted(&policy, &world.log(&behaviour, EPISODES, seed)), -1.0, &truth))
        });
        let by_variance = largest(&scaled((2.0 * (8.0f64 / 0.05).ln()).sqrt(), &found.gradient.std_error));
        let by_shift = 4.0 * 10f64.powf(2.5) * ((1.0 + found.chi_square) / count).sqrt();
        let values = [error, by_variance, by_shift, 1.0 + found.chi_square, 1.0 + restricted];
        lines.iter_mut().zip(values).for_each(|(line, value)| line.1.push((1.0 + found.chi_square, value)));
    }
    println!("the gradient has length {:.3}", norm(&truth));
    draw("shift", "Error against shift", "1 + χ²", (true, true), lines[..3].to_vec());
    draw("restricted", "1 + χ², restricted to a class", "1 + the ordinary χ²", (true, true), lines[3..].to_vec());
}

fn limit_of_delta() {
    let world = World::new("FrozenLake-v1", 0.95, true);
    let policy = world.reference_policy("frozenlake-4x4");
    let log = world.log(&policy, 2000, 0);
    let at = |delta| world.variational(&policy, &log, delta, 200);
    println!(
        "distances from the gradient at δ = 0: {:?}",
        [1.0, 0.1, 0.01].map(|delta| squared_distance(&at(delta), &at(0.0)).sqrt())
    );
}

fn main() {
    let lake = World::new("FrozenLake-v1", 0.95, false);
    let policy = lake.reference_policy("frozenlake-4x4");
    sampling_errors(&lake, &policy);
    limit_of_delta();
    convergence();
    intervals(&lake, &policy);
    shift();
    maps::draw();
}
