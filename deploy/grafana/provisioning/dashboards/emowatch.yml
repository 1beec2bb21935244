apiVersion: 1
providers:
  - name: emowatch
    type: file
    options:
      path: /etc/grafana/dashboards
