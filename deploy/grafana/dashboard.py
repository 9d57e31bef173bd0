"""Prints the dashboard, built with Grafana's own SDK: `python dashboard.py > fitgrad.json`."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import ScaleDistribution
from grafana_foundation_sdk.models.dashboard import DataSourceRef

# Each panel's title, whether its axis is logarithmic, and its queries by name.
PANELS = [
    (
        "Utility",
        False,
        {
            "estimate": "fitgrad_utility",
            "95% lower": "fitgrad_utility - 1.96 * fitgrad_utility_std_error",
            "95% upper": "fitgrad_utility + 1.96 * fitgrad_utility_std_error",
        },
    ),
    ("Return", False, {"newest episodes": "fitgrad_episode_return"}),
    ("Episode length", False, {"newest episodes": "fitgrad_episode_length"}),
    (
        "Totals in an episode",
        False,
        {"{{signal}}": 'fitgrad_episode_total{signal!="reward"}', "limit on {{signal}}": "fitgrad_episode_limit"},
    ),
    ("Discounted totals", False, {"{{signal}}": "fitgrad_discounted_total", "limit on {{signal}}": "fitgrad_discounted_limit"}),
    (
        "Suboptimality",
        True,
        {
            "bound": "fitgrad_suboptimality_bound",
            "estimate": "fitgrad_suboptimality_estimate",
            "exact": "fitgrad_suboptimality_exact",
        },
    ),
    (
        "Gradient variance",
        True,
        {
            "variance": "fitgrad_gradient_variance",
            "squared norm": "fitgrad_gradient_norm ^ 2",
            "of an advantage": "fitgrad_advantage_variance",
        },
    ),
    ("Critic's loss", True, {"mean squared error": "fitgrad_critic_loss"}),
    ("Policy's entropy", False, {"nats": "fitgrad_policy_entropy"}),
    ("Shift from the data", False, {"chi-square": "fitgrad_chi_square"}),
    (
        "Throughput",
        False,
        {
            "steps a second": "rate(fitgrad_steps_total[$__rate_interval])",
            "bytes a second": "rate(fitgrad_received_bytes_total[$__rate_interval])",
        },
    ),
    ("Policy lag", False, {"updates": "fitgrad_policy_lag_updates"}),
    ("Actors", False, {"connected": "fitgrad_actors_connected"}),
    ("Waiting", False, {"learner": "fitgrad_learner_waiting_ratio", "actors": "fitgrad_actors_waiting_ratio"}),
    ("Time in updates", False, {"share of the time": "rate(fitgrad_update_duration_seconds_sum[$__rate_interval])"}),
    (
        "Recent faults",
        False,
        {
            "orders reissued": "increase(fitgrad_reissued_orders_total[$__rate_interval])",
            "batches rejected": "increase(fitgrad_rejected_batches_total[$__rate_interval])",
            "peers refused": "increase(fitgrad_refused_peers_total[$__rate_interval])",
            "episodes failed": "increase(fitgrad_failed_episodes_total[$__rate_interval])",
            "simulators hung": "increase(fitgrad_hung_simulators_total[$__rate_interval])",
        },
    ),
]


def render() -> str:
    board = dashboard.Dashboard("fitgrad").uid("fitgrad").refresh("5s").time("now-15m", "now")
    for number, (title, logarithmic, queries) in enumerate(PANELS, start=1):
        panel = timeseries.Panel().id(number).title(title).span(8).height(8)
        panel.datasource(DataSourceRef(type_val="prometheus", uid="prometheus"))
        if logarithmic:
            panel.scale_distribution(common.ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10))
        for letter, (name, query) in zip("ABCDE", queries.items(), strict=False):
            panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(name))
        board.with_panel(panel)
    return str(JSONEncoder(sort_keys=True, indent=1).encode(board.build()))


if __name__ == "__main__":
    print(render())
