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
        expr: |
          sum by (job) (rate(stream_lms_squared_error_total[15m]))
          > on (job) group_right ()
          1.1 * sum by (job, baseline) (rate(stream_lms_baseline_squared_error_total[15m]))
          and on (job) sum by (job) (increase(stream_lms_samples_scored_total[15m])) > 100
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
