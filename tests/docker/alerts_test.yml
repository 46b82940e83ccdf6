# For `promtool test rules`. Each alert has a job named bad that fires it and near misses that
# must not.
evaluation_interval: 1m

rule_files:
  - ../../docker/prometheus/alerts.yml

tests:
  - name: down
    interval: 1m
    input_series:
      - series: stream_lms_phase{job="bad", instance="a", stream_lms_phase="learning"}
        values: 1x5 stale
      - series: stream_lms_phase{job="taken-over", instance="a", stream_lms_phase="learning"}
        values: 1x5 stale
      - series: stream_lms_phase{job="taken-over", instance="b", stream_lms_phase="learning"}
        values: 0x6 1x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsDown", job="bad"}', value: 1 }

  - name: stalled
    interval: 1m
    input_series:
      - { series: 'stream_lms_lag_messages{job="bad", instance="a"}', values: 40x20 }
      - { series: 'stream_lms_checkpoints_total{job="bad", instance="a"}', values: 9x20 }
      - { series: 'stream_lms_lag_messages{job="idle", instance="a"}', values: 0x20 }
      - { series: 'stream_lms_checkpoints_total{job="idle", instance="a"}', values: 9x20 }
      - { series: 'stream_lms_lag_messages{job="busy", instance="a"}', values: 40x20 }
      - { series: 'stream_lms_checkpoints_total{job="busy", instance="a"}', values: 0+9x20 }
      - { series: 'stream_lms_heartbeat_timestamp_seconds{job="bad", instance="b"}', values: 1x20 }
      - series: stream_lms_heartbeat_timestamp_seconds{job="busy", instance="a"}
        values: 0+60x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsStalled", job="bad"}', value: 2 }

  - name: lag growing
    interval: 1m
    input_series:
      - { series: 'stream_lms_lag_messages{job="bad"}', values: 0+5000x20 }
      - { series: 'stream_lms_lag_messages{job="catching-up"}', values: 900000-5000x20 }
      - { series: 'stream_lms_lag_messages{job="small"}', values: 0+5x20 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsLagGrowing", job="bad"}', value: 1 }

  - name: rejects
    interval: 1m
    input_series:
      - { series: 'stream_lms_samples_rejected_total{job="bad"}', values: 0+50x20 }
      - { series: 'stream_lms_predictions_total{job="bad"}', values: 0x20 }
      - { series: 'stream_lms_samples_rejected_total{job="few"}', values: 0+5x20 }
      - { series: 'stream_lms_predictions_total{job="few"}', values: 0+1000x20 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsRejects", job="bad"}', value: 1 }

  - name: worse than baseline
    interval: 1m
    input_series:
      - { series: 'stream_lms_samples_scored_total{job="bad"}', values: 0+100x30 }
      - { series: 'stream_lms_squared_error_total{job="bad"}', values: 0+50x30 }
      - series: stream_lms_baseline_squared_error_total{job="bad", baseline="mean"}
        values: 0+90x30
      - series: stream_lms_baseline_squared_error_total{job="bad", baseline="previous"}
        values: 0+20x30
      - { series: 'stream_lms_samples_scored_total{job="trickle"}', values: 0+1x30 }
      - { series: 'stream_lms_squared_error_total{job="trickle"}', values: 0+50x30 }
      - series: stream_lms_baseline_squared_error_total{job="trickle", baseline="mean"}
        values: 0+20x30
    alert_rule_test:
      - alertname: StreamLmsWorseThanBaseline
        eval_time: 25m
        exp_alerts:
          - exp_labels: { job: bad, baseline: previous, severity: warning }
            exp_annotations:
              summary: bad predicts worse than the previous baseline
              description: Look at the stage and the loss parts on the dashboard.

  - name: checkpoints failing
    interval: 1m
    input_series:
      - { series: 'stream_lms_checkpoint_failures_total{job="bad"}', values: 0+1x20 }
      - { series: 'stream_lms_checkpoint_failures_total{job="once"}', values: 0x3 1x20 }
    promql_expr_test:
      - expr: count by (alertname, job) (last_over_time(ALERTS{alertstate="firing"}[15m]))
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsCheckpointsFailing", job="bad"}', value: 1 }
