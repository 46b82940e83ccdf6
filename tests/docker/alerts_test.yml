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

  - name: worse than baseline on 30 labels in 15 minutes
    interval: 1m
    input_series:
      - series: stream_lms_samples_scored_total{job="bad"}
        values: 0+2x40
      - series: stream_lms_squared_error_total{job="bad"}
        values: 0+50x40
      - series: stream_lms_baseline_squared_error_total{job="bad", baseline="mean"}
        values: 0+20x40
      - series: stream_lms_samples_scored_total{job="chance"}
        values: 0+2x40
      - series: stream_lms_squared_error_total{job="chance"}
        values: 0+24x40
      - series: stream_lms_baseline_squared_error_total{job="chance", baseline="mean"}
        values: 0+20x40
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="StreamLmsWorseThanBaseline", job="bad"}', value: 1 }

  - name: worse than baseline on 6 labels an hour
    interval: 1m
    input_series:
      - series: stream_lms_samples_scored_total{job="bad"}
        values: 0+0.1x300
      - series: stream_lms_squared_error_total{job="bad"}
        values: 0+50x300
      - series: stream_lms_baseline_squared_error_total{job="bad", baseline="mean"}
        values: 0+20x300
      - series: stream_lms_samples_scored_total{job="good"}
        values: 0+0.1x300
      - series: stream_lms_squared_error_total{job="good"}
        values: 0+15x300
      - series: stream_lms_baseline_squared_error_total{job="good", baseline="mean"}
        values: 0+20x300
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - { labels: '{alertname="StreamLmsWorseThanBaseline", job="bad"}', value: 1 }

  - name: never started
    interval: 1m
    input_series:
      - series: up{job="stream-lms-bad", instance="a"}
        values: 0x20
      - series: up{job="stream-lms-good", instance="a"}
        values: 0x20
      - series: up{job="stream-lms-good", instance="b"}
        values: 1x20
      - series: up{job="another-program", instance="a"}
        values: 0x20
      - series: stream_lms_phase{job="stream-lms-good", instance="b", stream_lms_phase="learning"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsNeverStarted", job="stream-lms-bad"}', value: 1 }

  - name: nothing was ever scraped
    interval: 1m
    input_series:
      - series: up{job="flights", instance="a"}
        values: 0x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsNeverStarted"}', value: 1 }

  - name: labels unmatched
    interval: 1m
    input_series:
      - series: stream_lms_join_waiting{job="bad", side="labels"}
        values: 0+2x30
      - series: stream_lms_join_outcomes_total{job="bad", outcome="expired_labels"}
        values: 0x30
      - series: stream_lms_join_outcomes_total{job="bad", outcome="joined"}
        values: 0x30
      - series: stream_lms_join_waiting{job="full", side="labels"}
        values: 1000000x30
      - series: stream_lms_join_outcomes_total{job="full", outcome="expired_labels"}
        values: 0+500x30
      - series: stream_lms_join_outcomes_total{job="full", outcome="joined"}
        values: 7x30
      - series: stream_lms_join_waiting{job="early", side="labels"}
        values: 0+2x30
      - series: stream_lms_join_outcomes_total{job="early", outcome="expired_labels"}
        values: 0x30
      - series: stream_lms_join_outcomes_total{job="early", outcome="joined"}
        values: 0+100x30
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StreamLmsLabelsUnmatched", job="bad"}', value: 1 }
          - { labels: '{alertname="StreamLmsLabelsUnmatched", job="full"}', value: 1 }

  - name: no labels
    interval: 1m
    input_series:
      - series: stream_lms_predictions_total{job="bad"}
        values: 0+2x70
      - series: stream_lms_samples_scored_total{job="bad"}
        values: 9x70
      - series: stream_lms_predictions_total{job="idle"}
        values: 9x70
      - series: stream_lms_samples_scored_total{job="idle"}
        values: 9x70
      - series: stream_lms_predictions_total{job="slow"}
        values: 0+2x70
      - series: stream_lms_samples_scored_total{job="slow"}
        values: 0+0.1x70
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="StreamLmsNoLabels", job="bad"}', value: 1 }

  - name: field absent
    interval: 1m
    input_series:
      - series: stream_lms_field_absent{job="bad", field="distance"}
        values: 1x20
      - series: stream_lms_field_absent{job="blip", field="distance"}
        values: _x7 1x1 stale
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StreamLmsFieldAbsent", job="bad"}', value: 1 }

  - name: far errors
    interval: 1m
    input_series:
      - series: stream_lms_far_errors_total{job="bad"}
        values: 0x15 1x5
      - series: stream_lms_far_errors_total{job="long-ago"}
        values: 0 1x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StreamLmsFarErrors", job="bad"}', value: 1 }

  - name: server stale
    interval: 1m
    input_series:
      - series: stream_lms_serve_staleness_seconds{job="bad", instance="a"}
        values: 0+60x20
      - series: stream_lms_serve_ready{job="bad", instance="b"}
        values: 0x20
      - series: stream_lms_serve_staleness_seconds{job="fresh", instance="a"}
        values: 0.3x20
      - series: stream_lms_serve_ready{job="fresh", instance="a"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsServerStale", job="bad"}', value: 2 }

  - name: server refusing
    interval: 1m
    input_series:
      - series: stream_lms_serve_requests_total{job="bad", code="200"}
        values: 0+100x20
      - series: stream_lms_serve_requests_total{job="bad", code="422"}
        values: 0+50x20
      - series: stream_lms_serve_requests_total{job="few", code="200"}
        values: 0+100x20
      - series: stream_lms_serve_requests_total{job="few", code="422"}
        values: 0+1x20
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StreamLmsServerRefusing", job="bad"}', value: 1 }
