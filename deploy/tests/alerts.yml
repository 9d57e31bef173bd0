rule_files: [../prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a run that loses its actors, and with them its progress
    interval: 1m
    input_series:
      - {series: fitgrad_actors_connected, values: 2x4 0x30}
      - {series: fitgrad_steps_total, values: 0+1000x4 4000x30}
      - {series: fitgrad_finished, values: 0x35}
    alert_rule_test:
      - {eval_time: 4m, alertname: FitgradNoActors}
      - {eval_time: 10m, alertname: FitgradNoProgress}
      - eval_time: 8m
        alertname: FitgradNoActors
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: The learner has no actors.}}]
      - eval_time: 25m
        alertname: FitgradNoProgress
        exp_alerts:
          - {exp_labels: {severity: warning}, exp_annotations: {summary: No round of episodes has arrived for ten minutes.}}

  - name: a finished run is quiet
    interval: 1m
    input_series:
      - {series: fitgrad_actors_connected, values: 0x30}
      - {series: fitgrad_steps_total, values: 4000x30}
      - {series: fitgrad_finished, values: 1x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: FitgradNoActors}
      - {eval_time: 25m, alertname: FitgradNoProgress}

  - name: a large shift matters until the data make up for it
    interval: 1m
    input_series:
      - {series: fitgrad_chi_square, values: 500x30}
      - {series: fitgrad_steps_total, values: 10000x15 10000000x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: FitgradPoorCoverage
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The data are worth under 1,000 steps of the current policy."}
      - {eval_time: 25m, alertname: FitgradPoorCoverage}

  - name: a learner that is down matters unless it had finished
    interval: 1m
    input_series:
      - {series: 'up{job="fitgrad", instance="crashed"}', values: 1x4 0x10}
      - {series: 'fitgrad_finished{job="fitgrad", instance="crashed"}', values: 0x4 stale}
      - {series: 'up{job="fitgrad", instance="done"}', values: 1x4 0x10}
      - {series: 'fitgrad_finished{job="fitgrad", instance="done"}', values: 0x2 1x1 stale}
      - {series: 'fitgrad_finished{job="pods", instance="gone"}', values: 0x4 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: FitgradLearnerDown}
      - eval_time: 9m
        alertname: FitgradLearnerDown
        exp_alerts:
          - exp_labels: {severity: critical, job: fitgrad, instance: crashed}
            exp_annotations: &down {summary: "The learner does not answer, and its run is not over."}
          - exp_labels: {severity: critical, job: pods, instance: gone}
            exp_annotations: *down

  - name: a learner whose pod has moved is not down
    interval: 1m
    input_series:
      - {series: 'fitgrad_finished{job="pods", pod="demo-learner-0", node="a", instance="10.0.0.1"}', values: 0x4 stale}
      - {series: 'fitgrad_finished{job="pods", pod="demo-learner-0", node="b", instance="10.0.0.2"}', values: _x6 0x10 1x2 stale}
    alert_rule_test:
      - {eval_time: 12m, alertname: FitgradLearnerDown}
      - {eval_time: 30m, alertname: FitgradLearnerDown}

  - name: episodes that fail
    interval: 1m
    input_series:
      - {series: fitgrad_failed_episodes_total, values: 0x4 1x30}
    alert_rule_test:
      - eval_time: 8m
        alertname: FitgradEpisodesFail
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: Some episodes fail on every try.}}]
      - {eval_time: 25m, alertname: FitgradEpisodesFail}
