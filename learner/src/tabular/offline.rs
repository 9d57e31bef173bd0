//! Pessimistic improvement of a table from a log.

use super::search::{HARD_WALLS, Search};
use super::shared_features;
use crate::markov::chain::{Chain, Process};
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::offline::trial::Trial;
use crate::problem::{Class, Problem};
use crate::progress::Diagnostics;
use crate::utility::Utility;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Tabular;
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::Table;
use fitgrad_numerics::vector::{dot, scaled, shifted};
use std::sync::Arc;

/// The model of `episodes`. Where they are blocks of a few long ones, it starts as the first blocks, `starts`, do.
fn fit(problem: &Problem, episodes: &Episodes, starts: Option<&Episodes>) -> (Counts, Process) {
    let count = |episodes: &Episodes| {
        let mut counts = Counts::new(problem.cells.layout.table.clone(), problem.spec.signals.len());
        counts.add(episodes);
        counts
    };
    let mut counts = count(episodes);
    if let Some(first) = starts.map(count) {
        counts.starts = scaled(counts.episodes() / first.episodes(), &first.starts);
    }
    let process = counts.fit(&problem.spec, problem.objective, &problem.goal);
    (counts, process)
}

/// The best policy when each pair's reward is marked down by `caution` standard errors, held near the logged behaviour by
/// a KL penalty that fades with the error of its value. It takes only logged actions.
fn cautious<'a>(problem: &Problem, evidence: Evidence<'a>, caution: f64) -> Chain<'a> {
    let (Evidence { counts, process }, goal) = (evidence, &problem.goal);
    let behaviour = counts.behaviour(problem.layers());
    let (mut chain, mut slack) = (Chain::new(process, behaviour.clone()), f64::INFINITY);
    // The errors depend on the policy, so they are found again for the first answer.
    for _ in 0..2 {
        let margins: Vec<f64> = goal.limits.iter().map(|limit| caution.min(1.0) * evidence.margin(&chain, limit.place)).collect();
        let mut search = Search::new(process, goal, &behaviour, (&margins, HARD_WALLS));
        let shadow_reward = goal.tangent(&chain.occupancy, slack.min(0.1 * search.reach)).shadow_reward;
        let values = chain.values(&process.rewards(&shadow_reward), &[]).states;
        let (variances, span) =
            (evidence.variances(&shadow_reward, &values), evidence.span(&shadow_reward, &counts.seen, &values));
        // A pair with few steps may show no variance, so it is given one step's worth of its state's.
        let table = &counts.table;
        let (steps, spread) = (
            table.state_sums(&counts.tried),
            table.state_sums(&variances.iter().zip(&counts.tried).map(|(v, n)| v * n).collect::<Vec<_>>()),
        );
        let error = |pair: usize| {
            let (n, state) = (counts.tried[pair], table.state_of(pair));
            let usual = (spread[state] + 0.25 * span * span / (steps[state] + 1.0)) / (steps[state] + 1.0);
            ((n * variances[pair] + 2.0 * usual) / (n + 2.0) / n.max(1.0)).sqrt()
        };
        // What all of a state's actions share says nothing about which to take, and would only favour short episodes.
        let mut errors: Vec<f64> = (0..variances.len()).map(|pair| caution * error(pair)).collect();
        crate::markov::chain::centre(&counts.behaviour(1), &mut errors);
        search.penalty = errors.into_iter().map(|error| error.max(0.0)).collect();
        search.solves.set((2e9 / counts.solve_cost(problem.objective) as f64).clamp(300.0, 20_000.0) as isize);
        let scale =
            search.scale(&chain, slack.min(search.reach)).max(0.1 * search.reach.min(dot(&process.model.start, &values).abs()));
        let floor = (caution * evidence.error(&chain, &shadow_reward, &[]).0).clamp(1e-4 * scale, scale);
        let point = search.run(&behaviour, f64::INFINITY, (1e-4, floor));
        (chain, slack) = (point.chain, point.slack);
        if let Class::Given(_) = problem.settings.class {
            chain = Chain::new(
                process,
                shared_features::climb(problem, counts, (&chain.policy, &behaviour), (&search.walled, slack), 10),
            );
        }
    }
    chain
}

/// The cautious policy, or without a `caution` the logged behaviour, for the states that the log acts in.
/// Also gives the gauges of its gradient.
pub(crate) fn learn(
    problem: &Problem,
    episodes: &Episodes,
    starts: Option<&Episodes>,
    caution: Option<f64>,
) -> (Tabular, Diagnostics) {
    let (counts, process) = fit(problem, episodes, starts);
    let evidence = Evidence { counts: &counts, process: &process };
    let logged = || Chain::new(&process, counts.behaviour(problem.layers()));
    let chain = caution.map_or_else(logged, |caution| cautious(problem, evidence, caution));
    let shadow_reward = |occupancy: &[f64]| problem.goal.tangent(occupancy, 0.0).shadow_reward;
    let draws = (2_000_000 / counts.solve_cost(problem.objective)).clamp(1, 64) as usize;
    let (gauges, variance) =
        evidence.gauges(&chain, shadow_reward, draws, &mut stream(problem.settings.seed, Purpose::Resample, 0));
    let policy = chain.policy;
    let (table, visits) = (&counts.table, counts.table.state_sums(&counts.tried));
    let kept: Vec<usize> = (0..visits.len()).filter(|&state| visits[state] > 0.0).collect();
    let pairs = kept
        .iter()
        .zip(0..)
        .flat_map(|(&state, number)| table.pairs[table.pairs_of(state)].iter().map(move |pair| (number, pair.1)))
        .collect();
    let probabilities = (0..policy.layers()).flat_map(|layer| kept.iter().map(move |&state| (layer, state)));
    let policy = Tabular {
        probabilities: probabilities.flat_map(|(layer, state)| &policy.at(layer)[table.pairs_of(state)]).copied().collect(),
        table: Arc::new(Table::new(
            kept.iter().map(|&state| table.states[state].clone()).collect(),
            table.actions.clone(),
            pairs,
        )),
    };
    (policy, Diagnostics { advantage_variance: Some(variance), ..gauges.into() })
}

/// Evaluates the training half's policy and the logged behaviour on the test half's model.
pub(crate) fn trial(problem: &Problem, [training, test]: [&Episodes; 2], starts: Option<&Episodes>, caution: f64) -> Trial {
    /// A few steps can close a loop that the true model does not have, and this share of the behaviour opens it.
    const ESCAPE: f64 = 0.03;
    let ((counts, process), (test_counts, test_process)) = (fit(problem, training, starts), fit(problem, test, starts));
    let learned = cautious(problem, Evidence { counts: &counts, process: &process }, caution);
    let evidence = Evidence { counts: &test_counts, process: &test_process };
    let logged = Chain::new(&test_process, test_counts.behaviour(problem.layers()));

    // The test half cannot speak for a pair that it lacks, so the behaviour takes that pair's share.
    let (pairs, mut probabilities) = (counts.tried.len(), Vec::new());
    for row in learned.policy.rows() {
        let own = |i: usize| (1.0 - ESCAPE) * learned.policy.probabilities[i] * f64::from(test_counts.tried[i % pairs] > 0.0);
        let rest = 1.0 - row.clone().map(own).sum::<f64>();
        probabilities.extend(row.map(|i| own(i) + rest * logged.policy.probabilities[i]));
    }
    let tested = Chain::new(&test_process, Tabular { probabilities, table: counts.table.clone() });

    let shadow_reward = problem.goal.tangent(&tested.occupancy, 0.01).shadow_reward;
    let values = tested.values(&test_process.rewards(&shadow_reward), &[]).states;
    let (steps, span) = (test_counts.tried.iter().sum::<f64>(), evidence.span(&shadow_reward, &test_counts.seen, &values));
    // A pair with few steps may show no variance, so it is given one step's worth of the log's.
    let mut variances = evidence.variances(&shadow_reward, &values);
    let usual = (dot(&variances, &test_counts.tried) + 0.25 * span * span) / steps;
    variances.iter_mut().zip(&test_counts.tried).for_each(|(variance, n)| *variance += usual / (n + 1.0));
    // Such loops would also swell the test half's own visits, so the error takes the training half's.
    let flow = logged.flow(&learned.visits, &shifted(&tested.policy.probabilities, -1.0, &logged.policy.probabilities));
    let error = evidence.spread(&flow, &variances).sqrt();
    let utility_error = evidence.error(&logged, &shadow_reward, &[]).0.hypot(error);
    // That flow is a second estimate of the gain, by the performance difference lemma. On thin data each can run high,
    // in its own way, so the lower one counts.
    let by_flow = shifted(&logged.occupancy, 1.0, &flow);
    let candidate = if problem.goal.value(&by_flow) < problem.goal.value(&tested.occupancy) && problem.goal.is_cumulative() {
        by_flow
    } else {
        tested.occupancy
    };
    Trial { behaviour: logged.occupancy, candidate, error, utility_error }
}
