//! The Prometheus metrics. Their only labels name the run's signals, so their number never grows.

use fitgrad_learner::problem::Problem;
use fitgrad_learner::training::Training;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use std::sync::Arc;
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
pub(super) const FAILED: &str = "fitgrad_failed_episodes_total";
pub(super) const RESTARTS: &str = "fitgrad_hung_simulators_total";
pub(super) const LEARNER_WAITING: &str = "fitgrad_learner_waiting_ratio";
pub(super) const ACTORS_WAITING: &str = "fitgrad_actors_waiting_ratio";
pub(super) const FINISHED: &str = "fitgrad_finished";
const UPDATE_TIME: &str = "fitgrad_update_duration_seconds";

const COUNTERS: [(&str, &str); 9] = [
    (STEPS, "Steps learned from."),
    (EPISODES, "Episodes learned from."),
    (UPDATES, "Updates of the policy."),
    (BYTES, "Bytes of reports from actors."),
    (REJECTED, "Batches that were malformed or not finite, or whose environment failed."),
    (REISSUED, "Orders given to another actor."),
    (
        REFUSED,
        "Calls refused for their token or protocol version, actors with another environment, and connections over the limit.",
    ),
    (FAILED, "Episodes that failed on every try, and were replaced."),
    (RESTARTS, "Simulators that were told to restart, since they gave no step."),
];

/// The gauges that an update sets, in the order of [`Metrics::record`].
const FINDINGS: [(&str, &str); 13] = [
    ("fitgrad_utility", "The estimated utility of the policy that would be written."),
    ("fitgrad_utility_std_error", "The standard error of that estimate."),
    ("fitgrad_gradient_norm", "The length of the estimated gradient."),
    ("fitgrad_gradient_variance", "The trace of the covariance of the estimated gradient."),
    ("fitgrad_chi_square", "The chi-square shift from the data to the policy."),
    ("fitgrad_episode_return", "The mean undiscounted return of the newest episodes."),
    ("fitgrad_episode_length", "Their mean number of steps."),
    ("fitgrad_advantage_variance", "For a table, the mean variance of an estimated advantage; otherwise NaN."),
    ("fitgrad_critic_loss", "The mean squared error of a network's critic against its targets; otherwise NaN."),
    ("fitgrad_policy_entropy", "The mean entropy of the policy that is being trained, in nats."),
    ("fitgrad_suboptimality_bound", "A bound on the distance from the optimum; NaN while none holds."),
    ("fitgrad_suboptimality_estimate", "With function approximation, an estimate of that distance; otherwise NaN."),
    ("fitgrad_suboptimality_exact", "The true distance from the optimum; NaN unless the model is known."),
];

const EPISODE_TOTAL: &str = "fitgrad_episode_total";
const EPISODE_LIMIT: &str = "fitgrad_episode_limit";
const DISCOUNTED_TOTAL: &str = "fitgrad_discounted_total";
const DISCOUNTED_LIMIT: &str = "fitgrad_discounted_limit";
/// The gauges with the label `signal`.
const OF_SIGNALS: [(&str, &str); 4] = [
    (EPISODE_TOTAL, "A signal's mean undiscounted total over the newest episodes."),
    (EPISODE_LIMIT, "Its limit, if it has one."),
    (DISCOUNTED_TOTAL, "A signal's estimated discounted total, under the policy that would be written."),
    (DISCOUNTED_LIMIT, "Its limit, if it has one."),
];

/// The metrics of one run. Its clones share them.
#[derive(Clone)]
pub struct Metrics(Arc<PrometheusRecorder>);

impl Default for Metrics {
    fn default() -> Self {
        let buckets = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0];
        let recorder = PrometheusBuilder::new().set_buckets(&buckets).expect("there are buckets").build_recorder();
        with_local_recorder(&recorder, describe);
        Self(recorder.into())
    }
}

fn describe() {
    for (name, help) in COUNTERS {
        describe_counter!(name, help);
        counter!(name).increment(0);
    }
    for (name, help) in [
        (ACTORS, "Actors that are connected."),
        (LAG, "The updates since the policy that took the newest steps."),
        (LEARNER_WAITING, "The share of the last seconds in which the learner waited for episodes."),
        (ACTORS_WAITING, "The share of the last seconds in which the mean actor waited for an order."),
        (FINISHED, "1 once the run is over."),
    ] {
        describe_gauge!(name, help);
        gauge!(name).set(0.0);
    }
    FINDINGS.into_iter().chain(OF_SIGNALS).for_each(|(name, help)| describe_gauge!(name, help));
    describe_histogram!(UPDATE_TIME, "The time that an update takes.");
}

impl Metrics {
    /// Answers every HTTP request on `listener` with them.
    pub(super) fn serve(&self, listener: tokio::net::TcpListener) {
        let handle = self.0.handle();
        let page = move || std::future::ready(([("content-type", "text/plain; version=0.0.4")], handle.render()));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(page)).into_future());
    }

    pub(super) fn count(&self, name: &'static str, more: u64) {
        with_local_recorder(&*self.0, || counter!(name).increment(more));
    }

    pub(super) fn set(&self, name: &'static str, value: f64) {
        with_local_recorder(&*self.0, || gauge!(name).set(value));
    }

    /// Publishes the state after an update, and the time that it `took` unless it was restored from a checkpoint.
    pub fn record(&self, problem: &Problem, training: &Training, exact_suboptimality: Option<f64>, took: Option<Duration>) {
        with_local_recorder(&*self.0, || record(problem, training, exact_suboptimality, took));
        // Without this, a histogram's samples pile up until somebody scrapes.
        if training.clock().updates.is_multiple_of(256) {
            self.0.handle().run_upkeep();
        }
    }
}

fn record(problem: &Problem, training: &Training, exact_suboptimality: Option<f64>, took: Option<Duration>) {
    let (clock, found, newest) = (training.clock(), training.diagnostics(), training.newest());
    [(STEPS, clock.steps), (EPISODES, clock.episodes), (UPDATES, clock.updates)]
        .into_iter()
        .for_each(|(name, total)| counter!(name).absolute(total));
    let known = [found.utility, found.std_error, found.gradient_norm, found.gradient_variance, found.chi_square].map(Some);
    let of_episodes = [Some(newest.of(0).mean()), Some(newest.length.mean()), found.advantage_variance];
    let values = known.into_iter().chain(of_episodes).chain([
        found.critic_loss,
        found.policy_entropy,
        found.suboptimality_bound,
        found.suboptimality_estimate,
        exact_suboptimality,
    ]);
    FINDINGS.into_iter().zip(values).for_each(|((name, _), value)| gauge!(name).set(value.unwrap_or(f64::NAN)));
    for (position, signal) in training.seen().reported(problem) {
        let place = problem.cells.layout.signal(position);
        let set = |name: &'static str, value: f64| gauge!(name, "signal" => signal.to_owned()).set(value);
        set(EPISODE_TOTAL, newest.of(position).mean());
        set(DISCOUNTED_TOTAL, training.occupancy().get(place).copied().unwrap_or(f64::NAN));
        for (name, per_episode) in [(EPISODE_LIMIT, true), (DISCOUNTED_LIMIT, false)] {
            let own = problem.goal.limits.iter().filter(|limit| limit.place == place && limit.per_episode == per_episode);
            set(name, own.map(|limit| limit.value).fold(f64::NAN, f64::min));
        }
    }
    took.into_iter().for_each(|took| histogram!(UPDATE_TIME).record(took));
}
