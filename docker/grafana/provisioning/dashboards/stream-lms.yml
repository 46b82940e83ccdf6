apiVersion: 1
providers:
  - name: stream-lms
    type: file
    options:
      path: /etc/grafana/dashboards
