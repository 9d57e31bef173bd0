//! The report's charts of a run's updates.

use crate::options::SUCCESS;
use crate::plot::Chart;
use fitgrad_learner::uncertainty::NORMAL_95;
use serde_json::Value;

pub(super) type Line = (String, Vec<(f64, f64)>);

/// The line through the number at this `path` of keys in each record.
pub(super) fn line(records: &[Value], name: &str, path: &[&str]) -> Line {
    let point = |record: &Value| Some((record["steps"].as_f64()?, path.iter().fold(record, |value, key| &value[key]).as_f64()?));
    (name.to_owned(), records.iter().filter_map(point).collect())
}

fn chart(title: &str, logarithmic: bool, lines: Vec<Line>, band: Vec<(f64, f64, f64)>) -> String {
    let is_empty = lines.iter().all(|line| line.1.is_empty());
    if is_empty {
        String::new()
    } else {
        Chart { title, across: "steps", logarithmic: (false, logarithmic), lines, bands: vec![band] }.svg()
    }
}

/// Each signal's total in an episode, and the discounted total of those that are limited so, with their limits.
fn of_signals(records: &[Value]) -> String {
    let names = |key: &str| records.last().and_then(|record| record[key].as_object()).into_iter().flat_map(|all| all.keys());
    let mut charts = String::new();
    let mut add = |title: String, label: &str, kind: &str, name: &str| {
        let totals = line(records, label, &[&format!("{kind}_totals"), name]);
        charts += &chart(&title, false, vec![totals, line(records, "limit", &[&format!("{kind}_limits"), name])], Vec::new());
    };
    for name in names("episode_totals").filter(|name| *name != "reward" && *name != SUCCESS) {
        add(format!("{name} in an episode"), "newest episodes", "episode", name);
    }
    for name in names("discounted_limits") {
        add(format!("Discounted {name}"), "estimate", "discounted", name);
    }
    charts
}

/// The charts of a run that has these `records`, and this `result` if it is over.
pub(super) fn charts(records: &[Value], result: &Value) -> String {
    let of = |name: &str, key: &str| line(records, name, &[key]);
    let beside_start = |key: &str, of_start: &str| {
        let newest = of("newest episodes", key);
        let level = newest.1.last().zip(result["start_return"][of_start].as_f64());
        let start = level.map(|(last, level)| vec![(0.0, level), (last.0, level)]).unwrap_or_default();
        vec![newest, ("the start".into(), start)]
    };
    let returns = [
        beside_start("return", "mean"),
        vec![of("best trial", "trial_return"), line(records, "limit", &["episode_limits", "reward"])],
    ]
    .concat();
    let band = |record: &Value| {
        let (utility, error) = (record["utility"].as_f64()?, record["std_error"].as_f64()?);
        Some((record["steps"].as_f64()?, utility - NORMAL_95 * error, utility + NORMAL_95 * error))
    };
    let times = of("", "seconds").1;
    let rates = times.windows(2).map(|pair| (pair[1].0, (pair[1].0 - pair[0].0) / (pair[1].1 - pair[0].1))).collect();
    let mut utilities = vec![of("estimate, with its 95% band", "utility"), of("exact", "exact_utility")];
    utilities.retain(|_| result["aims_at_return"] != true);
    let gaps =
        vec![of("bound", "suboptimality_bound"), of("estimate", "suboptimality_estimate"), of("exact", "exact_suboptimality")];
    let variances = vec![of("trace of the covariance", "gradient_variance"), of("of an advantage", "advantage_variance")];
    [
        chart("Return", false, returns, Vec::new()),
        chart("Success rate", false, beside_start("success_rate", "success_rate"), Vec::new()),
        chart("Utility", false, utilities, records.iter().filter_map(band).collect()),
        of_signals(records),
        chart("Episode length", false, vec![of("newest episodes", "episode_length")], Vec::new()),
        chart("Critic's loss", true, vec![of("mean squared error against its targets", "critic_loss")], Vec::new()),
        chart("Policy's entropy", false, vec![of("nats", "policy_entropy")], Vec::new()),
        chart("Suboptimality", true, gaps, Vec::new()),
        chart("Gradient variance", true, variances, Vec::new()),
        chart("Throughput", true, vec![("steps a second".into(), rates)], Vec::new()),
    ]
    .concat()
}
