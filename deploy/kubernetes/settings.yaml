apiVersion: v1
kind: ConfigMap
metadata:
  name: enginewatch
  labels: {app.kubernetes.io/name: enginewatch}
data:
  # Replace the addresses. ../enginewatch.example.toml shows every setting.
  enginewatch.toml: |
    [kafka]
    brokers = "kafka:9092"
    partitions = 6  # the maximum number of active workers: keep maxReplicas equal

    [desk]
    console_url = "http://127.0.0.1:6066"  # the console's external URL, for the link in each alert

    [[console.users]]
    name = "Maintenance control"
    role = "controller"
    token_file = "/etc/enginewatch-secrets/console-token"

    [[routes]]
    kind = "alertmanager"
    url = "http://alertmanager:9093"
