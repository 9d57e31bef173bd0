groups:
  - name: fitgrad
    rules:
      # The others need the learner's metrics, so they fall silent with it. One that had finished may go.
      # A pod that is rescheduled keeps its name and gets another address, so its earlier series does not count.
      - alert: FitgradLearnerDown
        expr: >-
          (up{job="fitgrad"} == 0 unless on (instance) last_over_time(fitgrad_finished[1w]) == 1)
          or on (instance) (
            last_over_time(fitgrad_finished[1h]) == 0
            unless ignoring (instance, node, controller_revision_hash) (fitgrad_finished or last_over_time(fitgrad_finished[1h]) == 1)
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The learner does not answer, and its run is not over.
      - alert: FitgradEpisodesFail
        expr: increase(fitgrad_failed_episodes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Some episodes fail on every try.
      - alert: FitgradNoActors
        expr: fitgrad_actors_connected == 0 and fitgrad_finished == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The learner has no actors.
      - alert: FitgradNoProgress
        expr: changes(fitgrad_steps_total[10m]) == 0 and fitgrad_finished == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No round of episodes has arrived for ten minutes.
      - alert: FitgradPoorCoverage
        expr: fitgrad_steps_total / (1 + fitgrad_chi_square) < 1000 and fitgrad_chi_square > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The data are worth under 1,000 steps of the current policy.
