# promtool test rules rules_test.yml. In each case a rule is inactive on healthy values, and then fires.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: one worker is down, then both are
    interval: 1m
    input_series:
      - {series: 'up{job="enginewatch", instance="a"}', values: 1x10 0x20}
      - {series: 'up{job="enginewatch", instance="b"}', values: 1x25 0x5 stale}
    alert_rule_test:
      - {eval_time: 15m, alertname: EnginewatchWorkerDown, exp_alerts: []}
      - eval_time: 25m
        alertname: EnginewatchWorkerDown
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch, instance: a}
            exp_annotations: {summary: Worker a is unreachable. Check its log.}
      - {eval_time: 25m, alertname: EnginewatchAbsent, exp_alerts: []}
      - eval_time: 45m  # by now the series are stale
        alertname: EnginewatchAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker is reachable, so no engine is monitored."}

  - name: a short stall is ignored, and a stall across restarts fires
    interval: 1m
    input_series:
      - series: 'enginewatch_stalled_seconds{job="enginewatch", stage="monitor"}'
        values: 0 0 70 0x8 50 110 _ 50 110 _ 50 110
    alert_rule_test:
      - {eval_time: 6m, alertname: EnginewatchStalled, exp_alerts: []}
      - eval_time: 19m
        alertname: EnginewatchStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: enginewatch, stage: monitor}
            exp_annotations: {summary: The monitor stage makes no progress. /healthz gives its last error.}

  - name: high lag with low latency, then with high latency
    interval: 1m
    input_series:
      - {series: 'enginewatch_lag_offsets{job="enginewatch", stage="intake", partition="0"}', values: 5000x40}
      - {series: 'enginewatch_lag_offsets{job="enginewatch", stage="monitor", partition="0"}', values: 3x40}
      - {series: 'enginewatch_latency_seconds_count{job="enginewatch"}', values: 0+10x40}
      - {series: 'enginewatch_latency_seconds_sum{job="enginewatch"}', values: 0+1x19 3000+3000x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: EnginewatchLagging, exp_alerts: []}
      - eval_time: 40m
        alertname: EnginewatchLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch, stage: intake}
            exp_annotations: {summary: The intake stage is 5000 offsets behind. Add workers.}

  - name: 1% rejects, then 20%, with other radio traffic
    interval: 1m
    input_series:
      - series: 'enginewatch_messages_total{job="enginewatch", stage="intake", outcome="passed_on"}'
        values: 0+100x140
      - series: 'enginewatch_messages_total{job="enginewatch", stage="intake", outcome="rejected"}'
        values: 0+1x59 60+25x80
      - series: 'enginewatch_messages_total{job="enginewatch", stage="intake", outcome="other_traffic"}'
        values: 0+9000x140
    alert_rule_test:
      - {eval_time: 59m, alertname: EnginewatchRejecting, exp_alerts: []}
      - eval_time: 140m
        alertname: EnginewatchRejecting
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch}
            exp_annotations: {summary: 20% of messages were rejected. The rejects topic gives the reasons.}

  - name: a gap found before the first scrape, and one found later
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="enginewatch", instance="a"}', values: 0x100}
      - {series: 'enginewatch_gaps_total{job="enginewatch", instance="a", stage="intake"}', values: 1x90 2x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: EnginewatchInputLost
        exp_alerts: &lost
          - exp_labels: {severity: critical, job: enginewatch, stage: intake}
            exp_annotations:
              summary: Kafka deleted records before the intake stage read them. Publish them again.
      - {eval_time: 80m, alertname: EnginewatchInputLost, exp_alerts: []}
      - {eval_time: 95m, alertname: EnginewatchInputLost, exp_alerts: *lost}

  - name: no scores for less than six hours, then for longer
    interval: 1m
    input_series:
      - {series: 'enginewatch_scores_total{job="enginewatch"}', values: 0+2x30 60x400}
    alert_rule_test:
      - {eval_time: 5h, alertname: EnginewatchNoData, exp_alerts: []}
      - eval_time: 7h
        alertname: EnginewatchNoData
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch}
            exp_annotations: {summary: Nothing has been scored for six hours. Check the feed.}

  - name: the desk is down on one worker, then on both
    interval: 1m
    input_series:
      - {series: 'enginewatch_desk_up{job="enginewatch", instance="a"}', values: 0x20}
      - {series: 'enginewatch_desk_up{job="enginewatch", instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: EnginewatchDeskDown, exp_alerts: []}
      - eval_time: 20m
        alertname: EnginewatchDeskDown
        exp_alerts:
          - exp_labels: {severity: critical, job: enginewatch}
            exp_annotations:
              summary: No desk is making progress, so no engine alert is stored or sent. Check the database and its disk.

  - name: low desk lag, then high desk lag
    interval: 1m
    input_series:
      - {series: 'enginewatch_desk_lag_offsets{job="enginewatch"}', values: 500x20 200000x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: EnginewatchDeskLagging, exp_alerts: []}
      - eval_time: 40m
        alertname: EnginewatchDeskLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch}
            exp_annotations:
              summary: The desk is 200000 scores and alerts behind, so notifications are delayed.

  - name: a maintenance event is never acknowledged
    interval: 1m
    input_series:
      - {series: 'enginewatch_maintenance_pending_age_seconds{job="enginewatch"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: EnginewatchMaintenancePending, exp_alerts: []}
      - eval_time: 20m
        alertname: EnginewatchMaintenancePending
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch}
            exp_annotations:
              summary: The monitor has not applied a maintenance event. Check the log and the rejects topic.

  - name: one of two routes stops accepting notifications
    interval: 1m
    input_series:
      - {series: 'enginewatch_outbox_age_seconds{job="enginewatch", route="email"}', values: 0x10}
      - {series: 'enginewatch_outbox_age_seconds{job="enginewatch", route="pager"}', values: 0+60x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: EnginewatchUndelivered, exp_alerts: []}
      - eval_time: 10m
        alertname: EnginewatchUndelivered
        exp_alerts:
          - exp_labels: {severity: critical, job: enginewatch, route: pager}
            exp_annotations: {summary: Route pager has not accepted a notification for 10m 0s.}

  - name: a route refuses a notification once, then persistently
    interval: 1m
    input_series:
      - {series: 'enginewatch_outbox_refused_notices{job="enginewatch", route="slack"}', values: 0 1 0 0 1x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: EnginewatchRefused, exp_alerts: []}
      - eval_time: 6m
        alertname: EnginewatchRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch, route: slack}
            exp_annotations:
              summary: Route slack refuses notifications. Fix its address or credentials, and restart the worker.

  - name: 5% late reports, then 50%, with repeats
    interval: 1m
    input_series:
      - {series: 'enginewatch_messages_total{job="enginewatch", stage="monitor", outcome="scored"}', values: 0+19x150}
      - series: 'enginewatch_messages_total{job="enginewatch", stage="monitor", outcome="late"}'
        values: 0+1x79 80+19x70
      - {series: 'enginewatch_messages_total{job="enginewatch", stage="monitor", outcome="repeat"}', values: 0+900x150}
    alert_rule_test:
      - {eval_time: 79m, alertname: EnginewatchLateReports, exp_alerts: []}
      - eval_time: 150m
        alertname: EnginewatchLateReports
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch}
            exp_annotations: {summary: "50% of reports arrive after newer ones, and may not be trended."}

  - name: the desk restarts once, then every five minutes, then is stable
    interval: 1m
    input_series:
      - series: 'enginewatch_desk_restarts_total{job="enginewatch", instance="a"}'
        values: 0x10 1x40 2x4 3x4 4x4 5x60
    alert_rule_test:
      - {eval_time: 30m, alertname: EnginewatchDeskRestarting, exp_alerts: []}
      - eval_time: 70m
        alertname: EnginewatchDeskRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: enginewatch, instance: a}
            exp_annotations:
              summary: The desk of a fails repeatedly, so notifications are delayed. Check its log.
      - {eval_time: 110m, alertname: EnginewatchDeskRestarting, exp_alerts: []}
