groups:
  - name: fitgrad
    rules:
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
