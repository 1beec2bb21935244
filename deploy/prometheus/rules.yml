# The thresholds are starting points: calibrate them on a week of your own traffic.
groups:
  # These rules count only live="true", so that a historical replay triggers no pages.
  - name: emowatch-customers
    rules:
      - record: job_emotion:emowatch_emotions:increase10m
        expr: sum by (job, emotion) (increase(emowatch_emotions_total{live="true"}[10m]))
      - record: job:emowatch_emotions:increase10m
        expr: sum by (job) (job_emotion:emowatch_emotions:increase10m)
      - record: job:emowatch_mood_plus_one:increase10m
        expr: sum by (job) (increase(emowatch_mood_plus_one_total{live="true"}[10m]))

      - alert: EmowatchAbuseSurge
        expr: |
          (job_emotion:emowatch_emotions:increase10m{emotion="abusive"} >= 10)
            / on (job) job:emowatch_emotions:increase10m > 0.02
          unless on (job)
          job_emotion:emowatch_emotions:increase10m{emotion="abusive"}
            / on (job) job:emowatch_emotions:increase10m
            <= 3 * sum_over_time(job_emotion:emowatch_emotions:increase10m{emotion="abusive"}[1d] offset 1h)
            / on (job) sum_over_time(job:emowatch_emotions:increase10m[1d] offset 1h)
        labels:
          severity: critical
        annotations:
          summary: Abuse from customers has surged.
          description: "{{ $value | humanizePercentage }} of user turns in the last 10 minutes were abusive."
          runbook: docs/runbook.md#emowatchabusesurge

      # Unlike abuse, one occurrence of each of the next three is enough to fire.
      - alert: EmowatchSelfHarm
        expr: sum by (job) (increase(emowatch_alerts_total{rule="self_harm", status="firing", live="true"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: A customer may harm themselves.
          description: A person should read the conversation now. The dashboard's inbox lists it under self_harm.
          runbook: docs/runbook.md#emowatchselfharm

      - alert: EmowatchSafetyIncident
        expr: sum by (job) (increase(emowatch_alerts_total{rule="safety_incident", status="firing", live="true"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: A customer reports an injury or a danger.
          description: Read the safety_incident alerts of the last 10 minutes in the dashboard's inbox.
          runbook: docs/runbook.md#emowatchsafetyincident

      - alert: EmowatchAgentAbuse
        expr: sum by (job) (increase(emowatch_alerts_total{rule="agent_abuse", status="firing", live="true"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: A bot or agent insulted or threatened a customer.
          description: Read the agent_abuse alerts of the last 10 minutes in the dashboard's inbox.
          runbook: docs/runbook.md#emowatchagentabuse

      - alert: EmowatchDissatisfactionHigh
        expr: |
          job_emotion:emowatch_emotions:increase10m{emotion="dissatisfied"}
            / on (job) (job:emowatch_emotions:increase10m >= 50) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Many customers are dissatisfied.
          description: "{{ $value | humanizePercentage }} of user turns in the last 10 minutes were dissatisfied."
          runbook: docs/runbook.md#emowatchdissatisfactionhigh

      - alert: EmowatchMoodFalling
        expr: |
          sum_over_time(job:emowatch_mood_plus_one:increase10m[6h] offset 30m)
            / sum_over_time(job:emowatch_emotions:increase10m[6h] offset 30m)
          - job:emowatch_mood_plus_one:increase10m / (job:emowatch_emotions:increase10m >= 50)
          > 0.15
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Customers' mood has fallen.
          description: 'Mean mood is {{ $value | printf "%.2f" }} below that of the previous six hours.'
          runbook: docs/runbook.md#emowatchmoodfalling

  - name: emowatch-service
    rules:
      - alert: EmowatchDown
        expr: absent(emowatch_last_input_timestamp_seconds)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No worker is running.
          description: Prometheus gets metrics from no worker, so nobody is watching conversations.
          runbook: docs/runbook.md#emowatchdown

      - alert: EmowatchWaiting
        expr: max by (job, dependency) (emowatch_waiting) == 1
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: A worker is waiting for a server that it needs.
          description: "Scoring has stopped until this dependency answers: {{ $labels.dependency }}."
          runbook: docs/runbook.md#emowatchwaiting

      - alert: EmowatchLagging
        expr: sum by (job) (emowatch_lag_records) > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The workers are behind their input.
          description: "{{ $value | humanize }} records wait, so alerts come late."
          runbook: docs/runbook.md#emowatchlagging

      - alert: EmowatchDeadLetters
        expr: sum by (job, stage) (increase(emowatch_dead_letters_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Some records could not be used.
          description: "The {{ $labels.stage }} stage wrote dead letters in the last 15 minutes."
          runbook: docs/runbook.md#emowatchdeadletters

      - alert: EmowatchInputSilent
        expr: time() - max by (job) (emowatch_last_input_timestamp_seconds) > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: No conversation is reaching emowatch.
          description: "No worker has read a record for {{ $value | humanizeDuration }}."
          runbook: docs/runbook.md#emowatchinputsilent

      - alert: EmowatchTurnsLookOld
        expr: |
          sum by (job) (rate(emowatch_emotions_total{live="false"}[10m]))
            > sum by (job) (rate(emowatch_emotions_total{live="true"}[10m]))
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Most turns are dated over an hour ago, so they page nobody.
          description: Unless history is being replayed, a producer's clock or time zone is wrong.
          runbook: docs/runbook.md#emowatchturnslookold

      - alert: EmowatchRulesRefused
        expr: sum by (job) (increase(emowatch_rules_reload_errors_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: A change to the rules file was refused.
          description: The workers kept their earlier rules, and will not start again with this file.
          runbook: docs/runbook.md#emowatchrulesrefused

      - alert: EmowatchWebhookFailing
        expr: |
          sum by (job, receiver) (increase(emowatch_webhook_failures_total[6m])) > 0
          unless sum by (job, receiver) (increase(emowatch_webhook_alerts_total{outcome="delivered"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Alerts are not reaching a webhook receiver.
          description: "Delivery to {{ $labels.receiver }} keeps failing, and nothing gets through."
          runbook: docs/runbook.md#emowatchwebhookfailing

      - alert: EmowatchWebhookAlertsLost
        expr: |
          sum by (job, receiver, outcome) (
            increase(emowatch_webhook_alerts_total{outcome=~"rejected|expired|overflowed"}[15m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: Alerts did not reach a webhook receiver.
          description: "Alerts for {{ $labels.receiver }} were given up: {{ $labels.outcome }}."
          runbook: docs/runbook.md#emowatchwebhookalertslost

      # A new model version fails one request from each worker, which `for` filters out.
      - alert: EmowatchTritonErrors
        expr: |
          sum by (job) (increase(emowatch_dependency_errors_total{dependency="model"}[2m])) > 0
          or sum by (job) (increase(nv_inference_request_failure{model="emowatch"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Requests to Triton keep failing.
          description: "The {{ $labels.job }} job has reported failed inference requests for 5 minutes."
          runbook: docs/runbook.md#emowatchtritonerrors

      - alert: Watchdog
        expr: vector(1)
        labels:
          severity: none
        annotations:
          summary: Alerting works.
          description: This alert always fires. If it stops arriving, Prometheus or Alertmanager is down.
          runbook: docs/runbook.md#watchdog
