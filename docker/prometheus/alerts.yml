groups:
  - name: stream-lms
    rules:
      - alert: StreamLmsDown
        # No member is learning, though one was seen within the day. A standby does not count.
        expr: |
          max by (job) (last_over_time(stream_lms_phase[1d]))
          unless max by (job) (stream_lms_phase{stream_lms_phase="learning"} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No member of {{ $labels.job }} is learning
          description: Ask each member's /readyz what it is doing, and read its log.

      - alert: StreamLmsNeverStarted
        # StreamLmsDown needs a member to have been seen. This needs only a job named stream-lms...
        expr: |
          max by (job) (up{job=~"stream.lms.*"}) == 0
          unless max by (job) (last_over_time(stream_lms_phase[1d]))
          or absent({__name__=~"stream_lms_.+"})
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No process of {{ or $labels.job "stream-lms" }} can be scraped
          description: It may exit as it starts. The last line of its log says why.

      - alert: StreamLmsStalled
        # Messages wait at this member and it commits nothing. An idle topic is not a stall.
        expr: |
          sum by (job, instance) (stream_lms_lag_messages) > 0
          and sum by (job, instance) (increase(stream_lms_checkpoints_total[2m])) == 0
          or
          max by (job, instance) (time() - (stream_lms_heartbeat_timestamp_seconds > 0)) > 120
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has stalled"
          description: Messages wait unread, or the loop has stopped turning. Read the log.

      - alert: StreamLmsLagGrowing
        expr: |
          sum by (job) (stream_lms_lag_messages) > 1000
          and sum by (job) (deriv(stream_lms_lag_messages[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is falling behind"
          description: Use a cheaper model, fewer features or Arrow messages, or --scale-out.

      - alert: StreamLmsRejects
        expr: |
          sum by (job) (rate(stream_lms_samples_rejected_total[5m]))
          > 0.01 * sum by (job) (rate(stream_lms_predictions_total[5m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} rejects more than one message for each hundred it takes"
          description: The log and the dead-letter topic give each offset and reason.

      - alert: StreamLmsWorseThanBaseline
        # The fewer the labels, the wider the margin for chance. The slowest streams get six hours.
        expr: |
          (
            sum by (job) (rate(stream_lms_squared_error_total[15m]))
            > on (job) group_right ()
            1.1 * sum by (job, baseline) (rate(stream_lms_baseline_squared_error_total[15m]))
            and on (job) sum by (job) (increase(stream_lms_samples_scored_total[15m])) > 100
          ) or (
            sum by (job) (rate(stream_lms_squared_error_total[15m]))
            > on (job) group_right ()
            1.5 * sum by (job, baseline) (rate(stream_lms_baseline_squared_error_total[15m]))
            and on (job) sum by (job) (increase(stream_lms_samples_scored_total[15m])) >= 20
          ) or (
            sum by (job) (rate(stream_lms_squared_error_total[6h]))
            > on (job) group_right ()
            1.5 * sum by (job, baseline) (rate(stream_lms_baseline_squared_error_total[6h]))
            and on (job) sum by (job) (increase(stream_lms_samples_scored_total[6h])) >= 20
            and on (job) sum by (job) (increase(stream_lms_samples_scored_total[15m])) < 20
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} predicts worse than the {{ $labels.baseline }} baseline"
          description: Look at the stage and the loss parts on the dashboard.

      - alert: StreamLmsCheckpointsFailing
        # One failure stays in the window for less time than the alert must wait.
        expr: sum by (job, instance) (increase(stream_lms_checkpoint_failures_total[5m])) > 0
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps failing to checkpoint"
          description: What it learned since the last commit is being redone. Read the log.

      - alert: StreamLmsLabelsUnmatched
        # Labels that began to wait or expired in the last hour, against those that were joined.
        expr: |
          sum by (job) (delta(stream_lms_join_waiting{side="labels"}[1h]))
          + sum by (job) (increase(stream_lms_join_outcomes_total{outcome="expired_labels"}[1h]))
          > 10 + sum by (job) (increase(stream_lms_join_outcomes_total{outcome="joined"}[1h])) / 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Labels of {{ $labels.job }} find no event
          description: Compare how the events and the labels spell their ids.

      - alert: StreamLmsNoLabels
        expr: |
          sum by (job) (increase(stream_lms_predictions_total[30m])) > 0
          and sum by (job) (increase(stream_lms_samples_scored_total[30m])) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has had events but no label for an hour"
          description: Nothing is being learned. Look at the label topic, the ids and the target's name.

      - alert: StreamLmsFieldAbsent
        expr: max by (job, field) (stream_lms_field_absent) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Events of {{ $labels.job }} no longer have the field {{ $labels.field }}
          description: It may have been renamed upstream. It is being taken as missing.

      - alert: StreamLmsFarErrors
        expr: sum by (job) (increase(stream_lms_far_errors_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} met an error far beyond all its others"
          description: The RMSE leaves it out. If it was an impossible label, set --target-range.

      - alert: StreamLmsServerStale
        expr: |
          max by (job, instance) (stream_lms_serve_staleness_seconds) > 60
          or max by (job, instance) (stream_lms_serve_ready) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} answers from an old model, or has none"
          description: It cannot read the consumer's state. Its log says why.

      - alert: StreamLmsServerRefusing
        expr: |
          sum by (job) (rate(stream_lms_serve_requests_total{code!="200"}[5m]))
          > 0.05 * sum by (job) (rate(stream_lms_serve_requests_total[5m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} refuses more than one request in twenty"
          description: The dashboard shows the status codes, and each refusal gives its reason.
