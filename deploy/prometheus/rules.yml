# Alerts on the service. Engine alerts come from the desk, which does not depend on Prometheus.
groups:
  - name: enginewatch
    rules:
      - alert: EnginewatchAbsent
        expr: absent(up{job="enginewatch"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is reachable, so no engine is monitored.

      - alert: EnginewatchWorkerDown
        expr: up{job="enginewatch"} == 0
        for: 10m  # a first start may have to compile the kernels
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} is unreachable. Check its log.

      # A stalled worker exits, which resets the gauge, so max_over_time spans restarts.
      - alert: EnginewatchStalled
        expr: max by (job, stage) (max_over_time(enginewatch_stalled_seconds[3m])) > 60
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.stage }} stage makes no progress. /healthz gives its last error.

      # Requires lag and latency: a busy worker always has some lag, and a producer may back-date its records.
      - alert: EnginewatchLagging
        expr: |
          sum by (job, stage) (enginewatch_lag_offsets) > 1000
          and on (job)
            sum by (job) (rate(enginewatch_latency_seconds_sum[5m]))
          / sum by (job) (rate(enginewatch_latency_seconds_count[5m])) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} stage is {{ $value }} offsets behind. Add workers.

      # The denominator excludes radio traffic other than engine reports, which would dilute the reject ratio.
      - alert: EnginewatchRejecting
        expr: |
          (sum by (job) (increase(enginewatch_messages_total{outcome="rejected"}[1h])) >= 10)
          / sum by (job) (increase(enginewatch_messages_total{stage="intake", outcome=~"passed_on|rejected"}[1h]))
          > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of messages were rejected. The rejects topic gives the reasons."

      # The desk alerts on one aircraft that is persistently late. This rule detects a feed that is out of order.
      - alert: EnginewatchLateReports
        expr: |
          (sum by (job) (increase(enginewatch_messages_total{stage="monitor", outcome="late"}[1h])) >= 10)
          / sum by (job) (increase(enginewatch_messages_total{stage="monitor", outcome=~"scored|late"}[1h]))
          > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of reports arrive after newer ones, and may not be trended."

      # A gap is usually detected when a worker starts, before its first scrape, where `increase` would miss it.
      - alert: EnginewatchInputLost
        expr: |
          sum by (job, stage) (
            increase(enginewatch_gaps_total[1h]) > 0
            or (enginewatch_gaps_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600)
          )
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records before the {{ $labels.stage }} stage read them. Publish them again.

      # Six hours allows for a night without flights. Reduce it for a fleet that operates continuously.
      - alert: EnginewatchNoData
        expr: sum by (job) (rate(enginewatch_scores_total[10m])) == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Nothing has been scored for six hours. Check the feed.

      - alert: EnginewatchDeskDown
        expr: max by (job) (enginewatch_desk_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No desk is making progress, so no engine alert is stored or sent. Check the database and its disk.

      # A desk that recovers between failures resets the timer of EnginewatchDeskDown.
      - alert: EnginewatchDeskRestarting
        expr: increase(enginewatch_desk_restarts_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The desk of {{ $labels.instance }} fails repeatedly, so notifications are delayed. Check its log.

      - alert: EnginewatchDeskLagging
        expr: max by (job) (enginewatch_desk_lag_offsets) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The desk is {{ $value }} scores and alerts behind, so notifications are delayed.

      - alert: EnginewatchMaintenancePending
        expr: max by (job) (enginewatch_maintenance_pending_age_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: The monitor has not applied a maintenance event. Check the log and the rejects topic.

      - alert: EnginewatchRefused
        expr: max by (job, route) (enginewatch_outbox_refused_notices) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Route {{ $labels.route }} refuses notifications. Fix its address or credentials, and restart the worker.

      - alert: EnginewatchUndelivered
        expr: max by (job, route) (enginewatch_outbox_age_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Route {{ $labels.route }} has not accepted a notification for {{ $value | humanizeDuration }}.
