# By default, alerts appear only in Alertmanager's UI. To send notifications, add email_configs,
# pagerduty_configs or another integration to each receiver.
route:
  receiver: operations  # service alerts, from the Prometheus rules
  group_by: [alertname]
  routes:
    - receiver: maintenance-control  # engine alerts, from the desk
      matchers: ['alert_id != ""']
      group_by: [kind, severity]  # one cause on many aircraft is one notification
      group_wait: 10s
      routes:
        # A group's later alerts wait for group_interval, so each critical alert is its own group.
        - matchers: ['severity = "critical"']
          group_by: [alert_id, peak, escalated]
          group_wait: 0s

receivers:
  - name: operations
  - name: maintenance-control
