//! The report's charts of a run's updates.

use crate::plot::Chart;
use serde_json::Value;

pub(super) fn charts(records: &[Value]) -> String {
    let points = |key: &str| {
        records.iter().filter_map(|record| Some((record["steps"].as_f64()?, record[key].as_f64()?))).collect::<Vec<_>>()
    };
    let line = |name: &str, key: &str| (name.to_owned(), points(key));
    let band = |record: &Value| {
        let (utility, error) = (record["utility"].as_f64()?, record["std_error"].as_f64()?);
        Some((record["steps"].as_f64()?, utility - 1.96 * error, utility + 1.96 * error))
    };
    let times = points("seconds");
    let rates = times
        .iter()
        .zip(times.iter().skip(1))
        .map(|(before, after)| (after.0, (after.0 - before.0) / (after.1 - before.1)))
        .collect();
    let chart =
        |title, logarithmic, lines| Chart { title, across: "steps", logarithmic: (true, logarithmic), lines, band: Vec::new() };
    let gaps = vec![
        line("bound", "suboptimality_bound"),
        line("estimate", "suboptimality_estimate"),
        line("exact", "exact_suboptimality"),
    ];
    let charts = [
        Chart {
            band: records.iter().filter_map(band).collect(),
            ..chart("Utility", false, vec![line("estimate, with its 95% band", "utility"), line("exact", "exact_utility")])
        },
        chart("Suboptimality", true, gaps),
        chart("Gradient variance", true, vec![line("trace of the covariance", "gradient_variance")]),
        chart("Throughput", true, vec![("steps a second".into(), rates)]),
    ];
    charts.iter().filter(|chart| chart.lines.iter().any(|line| !line.1.is_empty())).map(Chart::svg).collect()
}
