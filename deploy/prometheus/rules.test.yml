# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: abuse well above the usual share fires, and the usual share does not
    interval: 1m
    input_series:
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="true"}
        values: 0+97x240
      - series: emowatch_emotions_total{job="emowatch", emotion="abusive", live="true"}
        values: 0+3x180 565+25x60
    alert_rule_test:
      - {eval_time: 170m, alertname: EmowatchAbuseSurge, exp_alerts: []}
      - eval_time: 200m
        alertname: EmowatchAbuseSurge
        exp_alerts:
          - exp_labels: {job: emowatch, severity: critical}
            exp_annotations:
              summary: Abuse from customers has surged.
              description: "20.49% of user turns in the last 10 minutes were abusive."
              runbook: docs/runbook.md#emowatchabusesurge

  - name: abuse fires with no history
    interval: 1m
    input_series:
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="true"}
        values: 0+90x20
      - series: emowatch_emotions_total{job="emowatch", emotion="abusive", live="true"}
        values: 0+10x20
    alert_rule_test:
      - eval_time: 10m
        alertname: EmowatchAbuseSurge
        exp_alerts:
          - exp_labels: {job: emowatch, severity: critical}
            exp_annotations:
              summary: Abuse from customers has surged.
              description: "10% of user turns in the last 10 minutes were abusive."
              runbook: docs/runbook.md#emowatchabusesurge

  - name: a few abusive turns on a quiet night, or many old ones, page nobody
    interval: 1m
    input_series:
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="true"}
        values: 0+1x20
      - series: emowatch_emotions_total{job="emowatch", emotion="abusive", live="true"}
        values: 0+0.5x20
      - series: emowatch_emotions_total{job="emowatch", emotion="abusive", live="false"}
        values: 0+100x20
    alert_rule_test:
      - {eval_time: 15m, alertname: EmowatchAbuseSurge, exp_alerts: []}

  - name: one live self_harm alert fires, and replayed or resolved ones do not
    interval: 1m
    input_series:
      - series: emowatch_alerts_total{job="emowatch", rule="self_harm", status="firing", live="true"}
        values: 0x19 1x20
      - series: emowatch_alerts_total{job="emowatch", rule="self_harm", status="firing", live="false"}
        values: 0+5x40
      - series: emowatch_alerts_total{job="emowatch", rule="self_harm", status="resolved", live="true"}
        values: 0+1x40
    alert_rule_test:
      - {eval_time: 19m, alertname: EmowatchSelfHarm, exp_alerts: []}
      - eval_time: 20m
        alertname: EmowatchSelfHarm
        exp_alerts:
          - exp_labels: {job: emowatch, severity: critical}
            exp_annotations:
              summary: A customer may harm themselves.
              description: A person should read the conversation now. The dashboard's inbox lists it under self_harm.
              runbook: docs/runbook.md#emowatchselfharm

  - name: one live safety_incident alert fires, and replayed or resolved ones do not
    interval: 1m
    input_series:
      - series: emowatch_alerts_total{job="emowatch", rule="safety_incident", status="firing", live="true"}
        values: 0x19 1x20
      - series: emowatch_alerts_total{job="emowatch", rule="safety_incident", status="firing", live="false"}
        values: 0+5x40
      - series: emowatch_alerts_total{job="emowatch", rule="safety_incident", status="resolved", live="true"}
        values: 0+1x40
    alert_rule_test:
      - {eval_time: 19m, alertname: EmowatchSafetyIncident, exp_alerts: []}
      - eval_time: 20m
        alertname: EmowatchSafetyIncident
        exp_alerts:
          - exp_labels: {job: emowatch, severity: critical}
            exp_annotations:
              summary: A customer reports an injury or a danger.
              description: Read the safety_incident alerts of the last 10 minutes in the dashboard's inbox.
              runbook: docs/runbook.md#emowatchsafetyincident

  - name: one live agent_abuse alert fires, and replayed or resolved ones do not
    interval: 1m
    input_series:
      - series: emowatch_alerts_total{job="emowatch", rule="agent_abuse", status="firing", live="true"}
        values: 0x19 1x20
      - series: emowatch_alerts_total{job="emowatch", rule="agent_abuse", status="firing", live="false"}
        values: 0+5x40
      - series: emowatch_alerts_total{job="emowatch", rule="agent_abuse", status="resolved", live="true"}
        values: 0+1x40
    alert_rule_test:
      - {eval_time: 19m, alertname: EmowatchAgentAbuse, exp_alerts: []}
      - eval_time: 20m
        alertname: EmowatchAgentAbuse
        exp_alerts:
          - exp_labels: {job: emowatch, severity: critical}
            exp_annotations:
              summary: A bot or agent insulted or threatened a customer.
              description: Read the agent_abuse alerts of the last 10 minutes in the dashboard's inbox.
              runbook: docs/runbook.md#emowatchagentabuse

  - name: dissatisfaction fires once its share stays high
    interval: 1m
    input_series:
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="true"}
        values: 0+70x70
      - series: emowatch_emotions_total{job="emowatch", emotion="dissatisfied", live="true"}
        values: 0+5x30 180+30x40
    alert_rule_test:
      - {eval_time: 30m, alertname: EmowatchDissatisfactionHigh, exp_alerts: []}
      - eval_time: 60m
        alertname: EmowatchDissatisfactionHigh
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: Many customers are dissatisfied.
              description: "30% of user turns in the last 10 minutes were dissatisfied."
              runbook: docs/runbook.md#emowatchdissatisfactionhigh

  - name: mood fires when it falls below the previous hours
    interval: 1m
    input_series:
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="true"}
        values: 0+100x160
      - series: emowatch_mood_plus_one_total{job="emowatch", live="true"}
        values: 0+110x120 13280+80x40
    alert_rule_test:
      - {eval_time: 120m, alertname: EmowatchMoodFalling, exp_alerts: []}
      - eval_time: 145m
        alertname: EmowatchMoodFalling
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: Customers' mood has fallen.
              description: Mean mood is 0.30 below that of the previous six hours.
              runbook: docs/runbook.md#emowatchmoodfalling

  - name: no worker fires
    interval: 1m
    input_series:
      - series: emowatch_last_input_timestamp_seconds{job="emowatch"}
        values: 0+60x5 stale
    alert_rule_test:
      - {eval_time: 5m, alertname: EmowatchDown, exp_alerts: []}
      - eval_time: 10m
        alertname: EmowatchDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is running.
              description: Prometheus gets metrics from no worker, so nobody is watching conversations.
              runbook: docs/runbook.md#emowatchdown

  - name: a long wait fires, and a short one does not
    interval: 1m
    input_series:
      - series: emowatch_waiting{job="emowatch", dependency="store"}
        values: 0 1 1 0 1x10
    alert_rule_test:
      - {eval_time: 3m, alertname: EmowatchWaiting, exp_alerts: []}
      - eval_time: 10m
        alertname: EmowatchWaiting
        exp_alerts:
          - exp_labels: {job: emowatch, dependency: store, severity: critical}
            exp_annotations:
              summary: A worker is waiting for a server that it needs.
              description: "Scoring has stopped until this dependency answers: store."
              runbook: docs/runbook.md#emowatchwaiting

  - name: lag is added up over workers
    interval: 1m
    input_series:
      - series: emowatch_lag_records{job="emowatch", instance="a"}
        values: 600x20
      - series: emowatch_lag_records{job="emowatch", instance="b"}
        values: 0x9 600x10
    alert_rule_test:
      - {eval_time: 9m, alertname: EmowatchLagging, exp_alerts: []}
      - eval_time: 18m
        alertname: EmowatchLagging
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: The workers are behind their input.
              description: "1.2k records wait, so alerts come late."
              runbook: docs/runbook.md#emowatchlagging

  - name: one dead letter fires
    interval: 1m
    input_series:
      - series: emowatch_dead_letters_total{job="emowatch", stage="intake"}
        values: 0x5 1x30
    alert_rule_test:
      - {eval_time: 5m, alertname: EmowatchDeadLetters, exp_alerts: []}
      - eval_time: 7m
        alertname: EmowatchDeadLetters
        exp_alerts:
          - exp_labels: {job: emowatch, stage: intake, severity: warning}
            exp_annotations:
              summary: Some records could not be used.
              description: The intake stage wrote dead letters in the last 15 minutes.
              runbook: docs/runbook.md#emowatchdeadletters
      - {eval_time: 30m, alertname: EmowatchDeadLetters, exp_alerts: []}

  - name: input is silent only when every worker is
    interval: 1m
    input_series:
      - series: emowatch_last_input_timestamp_seconds{job="emowatch", instance="a"}
        values: 0x90
      - series: emowatch_last_input_timestamp_seconds{job="emowatch", instance="b"}
        values: 0+60x40 2400x50
    alert_rule_test:
      - {eval_time: 40m, alertname: EmowatchInputSilent, exp_alerts: []}
      - eval_time: 80m
        alertname: EmowatchInputSilent
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: No conversation is reaching emowatch.
              description: No worker has read a record for 40m 0s.
              runbook: docs/runbook.md#emowatchinputsilent

  - name: an hour of old turns fires, and a short replay does not
    interval: 1m
    input_series:
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="true"}
        values: 0+1x90
      - series: emowatch_emotions_total{job="emowatch", emotion="neutral", live="false"}
        values: 0+50x90
    alert_rule_test:
      - {eval_time: 30m, alertname: EmowatchTurnsLookOld, exp_alerts: []}
      - eval_time: 80m
        alertname: EmowatchTurnsLookOld
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: Most turns are dated over an hour ago, so they page nobody.
              description: Unless history is being replayed, a producer's clock or time zone is wrong.
              runbook: docs/runbook.md#emowatchturnslookold

  - name: a refused rules file fires
    interval: 1m
    input_series:
      - series: emowatch_rules_reload_errors_total{job="emowatch"}
        values: 0x5 1x5
    alert_rule_test:
      - {eval_time: 5m, alertname: EmowatchRulesRefused, exp_alerts: []}
      - eval_time: 8m
        alertname: EmowatchRulesRefused
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: A change to the rules file was refused.
              description: The workers kept their earlier rules, and will not start again with this file.
              runbook: docs/runbook.md#emowatchrulesrefused

  - name: a receiver fails when nothing gets through
    interval: 1m
    input_series:
      - series: emowatch_webhook_failures_total{job="emowatch", receiver="recovered"}
        values: 0x15 4 8 12x15
      - series: emowatch_webhook_alerts_total{job="emowatch", receiver="recovered", outcome="delivered"}
        values: 0x18 1x15
      - series: emowatch_webhook_failures_total{job="emowatch", receiver="crm"}
        values: 0+4x30
      - series: emowatch_webhook_alerts_total{job="emowatch", receiver="crm", outcome="delivered"}
        values: 0+5x15 75x15
    alert_rule_test:
      - {eval_time: 15m, alertname: EmowatchWebhookFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: EmowatchWebhookFailing
        exp_alerts:
          - exp_labels: {job: emowatch, receiver: crm, severity: warning}
            exp_annotations:
              summary: Alerts are not reaching a webhook receiver.
              description: Delivery to crm keeps failing, and nothing gets through.
              runbook: docs/runbook.md#emowatchwebhookfailing

  - name: an expired alert fires, and one on an old turn does not
    interval: 1m
    input_series:
      - series: emowatch_webhook_alerts_total{job="emowatch", receiver="crm", outcome="old"}
        values: 0+9x10
      - series: emowatch_webhook_alerts_total{job="emowatch", receiver="crm", outcome="expired"}
        values: 0x5 1x5
    alert_rule_test:
      - {eval_time: 5m, alertname: EmowatchWebhookAlertsLost, exp_alerts: []}
      - eval_time: 8m
        alertname: EmowatchWebhookAlertsLost
        exp_alerts:
          - exp_labels: {job: emowatch, receiver: crm, outcome: expired, severity: critical}
            exp_annotations:
              summary: Alerts did not reach a webhook receiver.
              description: "Alerts for crm were given up: expired."
              runbook: docs/runbook.md#emowatchwebhookalertslost

  - name: errors that workers see fire
    interval: 1m
    input_series:
      - series: emowatch_dependency_errors_total{job="emowatch", dependency="model"}
        values: 0x5 2+2x10
    alert_rule_test:
      - {eval_time: 5m, alertname: EmowatchTritonErrors, exp_alerts: []}
      - eval_time: 14m
        alertname: EmowatchTritonErrors
        exp_alerts:
          - exp_labels: {job: emowatch, severity: warning}
            exp_annotations:
              summary: Requests to Triton keep failing.
              description: The emowatch job has reported failed inference requests for 5 minutes.
              runbook: docs/runbook.md#emowatchtritonerrors

  - name: errors that Triton reports fire, but not a model change's few
    interval: 1m
    input_series:
      - series: nv_inference_request_failure{job="triton", model="emowatch"}
        values: 0 2x10 3+1x10
    alert_rule_test:
      - {eval_time: 7m, alertname: EmowatchTritonErrors, exp_alerts: []}
      - eval_time: 20m
        alertname: EmowatchTritonErrors
        exp_alerts:
          - exp_labels: {job: triton, severity: warning}
            exp_annotations:
              summary: Requests to Triton keep failing.
              description: The triton job has reported failed inference requests for 5 minutes.
              runbook: docs/runbook.md#emowatchtritonerrors

  - name: the watchdog always fires
    interval: 1m
    alert_rule_test:
      - eval_time: 1m
        alertname: Watchdog
        exp_alerts:
          - exp_labels: {severity: none}
            exp_annotations:
              summary: Alerting works.
              description: This alert always fires. If it stops arriving, Prometheus or Alertmanager is down.
              runbook: docs/runbook.md#watchdog
