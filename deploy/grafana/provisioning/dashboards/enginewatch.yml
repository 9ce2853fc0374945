apiVersion: 1
providers:
  - name: enginewatch
    folder: enginewatch
    type: file
    options:
      path: /etc/grafana/dashboards
