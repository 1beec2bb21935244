# The Prometheus configuration of the Compose stack.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

# The dashboard is not scraped: it exports the same metrics as a worker, which would suppress EmowatchDown.
scrape_configs:
  - job_name: emowatch
    dns_sd_configs:  # the service name resolves to one address per worker
      - {names: [worker], type: A, port: 6066, refresh_interval: 15s}
  - job_name: triton
    static_configs:
      - targets: ["triton:8002"]
