# Scrapes workers and Triton on the local host. For other hosts, change the targets but keep the job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: emowatch
    static_configs:
      - targets: ["127.0.0.1:6066"]
  - job_name: triton
    static_configs:
      - targets: ["127.0.0.1:8002"]
