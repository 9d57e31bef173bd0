//! The Prometheus metrics. None has a label, so their number never grows.

use crate::progress::{Clock, Diagnostics};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::sync::LazyLock;
use std::time::Duration;

const STEPS: &str = "fitgrad_steps_total";
const EPISODES: &str = "fitgrad_episodes_total";
const UPDATES: &str = "fitgrad_updates_total";
pub(super) const BYTES: &str = "fitgrad_received_bytes_total";
pub(super) const REJECTED: &str = "fitgrad_rejected_batches_total";
pub(super) const REISSUED: &str = "fitgrad_reissued_orders_total";
pub(super) const REFUSED: &str = "fitgrad_refused_peers_total";
pub(super) const ACTORS: &str = "fitgrad_actors_connected";
pub(super) const LAG: &str = "fitgrad_policy_lag_updates";
const FINISHED: &str = "fitgrad_finished";
const UPDATE_TIME: &str = "fitgrad_update_duration_seconds";

const COUNTERS: [(&str, &str); 7] = [
    (STEPS, "Steps learned from."),
    (EPISODES, "Episodes learned from."),
    (UPDATES, "Updates of the policy."),
    (BYTES, "Bytes of reports from actors."),
    (REJECTED, "Batches that were malformed or not finite, or whose environment failed."),
    (REISSUED, "Orders given to another actor."),
    (REFUSED, "Calls refused for their token or protocol version."),
];

/// The gauges that an update sets, in the order of [`record`].
const FINDINGS: [(&str, &str); 8] = [
    ("fitgrad_utility", "The estimated utility of the policy that would be written."),
    ("fitgrad_utility_std_error", "The standard error of that estimate."),
    ("fitgrad_gradient_norm", "The length of the estimated gradient."),
    ("fitgrad_gradient_variance", "The trace of the covariance of the estimated gradient."),
    ("fitgrad_chi_square", "The chi-square shift from the data to the policy."),
    ("fitgrad_suboptimality_bound", "A bound on the distance from the optimum; NaN while none holds."),
    ("fitgrad_suboptimality_estimate", "With function approximation, an estimate of that distance; otherwise NaN."),
    ("fitgrad_suboptimality_exact", "The true distance from the optimum; NaN unless the model is known."),
];

/// The recorder belongs to the process, so runs that follow each other in one process share it.
static RECORDER: LazyLock<Option<PrometheusHandle>> = LazyLock::new(|| {
    let buckets = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0];
    let handle = PrometheusBuilder::new().set_buckets(&buckets).ok()?.install_recorder().ok()?;
    for (name, help) in COUNTERS {
        describe_counter!(name, help);
        counter!(name).increment(0);
    }
    for (name, help) in [
        (ACTORS, "Actors that are connected."),
        (LAG, "Updates between the newest policy and the one behind the last batch."),
        (FINISHED, "1 once the run is over."),
    ] {
        describe_gauge!(name, help);
        gauge!(name).set(0.0);
    }
    FINDINGS.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
    describe_histogram!(UPDATE_TIME, "The time that an update takes.");
    Some(handle)
});

/// Answers every HTTP request on `listener` with the metrics.
pub(super) fn serve(listener: tokio::net::TcpListener) {
    let Some(handle) = RECORDER.clone() else {
        return tracing::warn!("another metrics recorder is installed, so fitgrad serves none");
    };
    let page = move || std::future::ready(([("content-type", "text/plain; version=0.0.4")], handle.render()));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(page)).into_future());
}

/// Publishes whether the run is over.
pub(super) fn set_finished(finished: bool) {
    gauge!(FINISHED).set(f64::from(finished));
}

/// Publishes the state after an update, and the time that it `took` unless it was restored from a checkpoint.
pub fn record(clock: Clock, found: &Diagnostics, exact_suboptimality: Option<f64>, took: Option<Duration>) {
    [(STEPS, clock.steps), (EPISODES, clock.episodes), (UPDATES, clock.updates)]
        .into_iter()
        .for_each(|(name, total)| counter!(name).absolute(total));
    let known = [found.utility, found.std_error, found.gradient_norm, found.gradient_variance, found.chi_square].map(Some);
    let values = known.into_iter().chain([found.suboptimality_bound, found.suboptimality_estimate, exact_suboptimality]);
    FINDINGS.into_iter().zip(values).for_each(|((name, _), value)| gauge!(name).set(value.unwrap_or(f64::NAN)));
    took.into_iter().for_each(|took| histogram!(UPDATE_TIME).record(took));
    // Without this, a histogram's samples pile up until somebody scrapes.
    RECORDER.iter().for_each(PrometheusHandle::run_upkeep);
}
