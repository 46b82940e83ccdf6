global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# One job for each consumer group: the dashboard and the alerts add up a job's members.
scrape_configs:
  - job_name: stream-lms
    static_configs:
      - targets: ["consumer:9464"]
