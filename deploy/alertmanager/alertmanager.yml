# Replace each URL with your own, or each webhook with a Slack, PagerDuty or e-mail receiver.
route:
  receiver: engineers
  group_by: [alertname, job]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    - matchers: [alertname = Watchdog]
      receiver: heartbeat
      group_wait: 0s
      group_interval: 1m
      repeat_interval: 1m
    - matchers: ['alertname =~ "Emowatch(AbuseSurge|DissatisfactionHigh|MoodFalling)"']
      receiver: supervisors
      group_wait: 5s
    - matchers: ['alertname =~ "Emowatch(SelfHarm|SafetyIncident|AgentAbuse)"']
      receiver: supervisors
      group_wait: 0s

inhibit_rules:
  # An unavailable dependency is the root cause of these alerts.
  - source_matchers: [alertname = EmowatchWaiting]
    target_matchers: ['alertname =~ "Emowatch(Lagging|InputSilent|TritonErrors)"']
    equal: [job]

receivers:
  - name: supervisors
    webhook_configs:
      - url: http://127.0.0.1:5001/supervisors
  - name: engineers
    webhook_configs:
      - url: http://127.0.0.1:5001/engineers
  # A dead man's switch: an external service that notifies you when this alert stops arriving.
  - name: heartbeat
    webhook_configs:
      - url: http://127.0.0.1:5001/heartbeat
        send_resolved: false
