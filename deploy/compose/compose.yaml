# The whole service on one machine (docs/guides/deployment.md):
#   ./make-secrets.sh && docker compose --profile simulated up --build --detach
x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # rotates logs, which the default driver does not

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_REQUEST_TIMEOUT_MS: "10000"  # in a cluster, bounds a commit's wait for a hung broker
      # The defaults for Kafka's internal topics require three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]

  postgres:
    <<: *service
    image: postgres:17  # supported until November 2029; a later major version cannot open this volume
    environment:
      POSTGRES_USER: enginewatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-secrets.sh first}
    volumes: ["postgres:/var/lib/postgresql/data"]

  worker:
    <<: *service
    build: &build
      context: ../..
      dockerfile: deploy/Dockerfile
    cap_drop: [ALL]
    depends_on: [kafka, postgres, alertmanager]  # the worker retries until they are ready
    ports: ["127.0.0.1:6066:6066"]
    environment:
      ENGINEWATCH_CONFIG: /etc/enginewatch/enginewatch.toml
      #: ENGINEWATCH_MODELS: /etc/enginewatch/models
      #: ENGINEWATCH_INPUT_FLEET: /etc/enginewatch/fleet.toml
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make-secrets.sh first}
    secrets: [console_token]
    volumes:
      - ./enginewatch.toml:/etc/enginewatch/enginewatch.toml:ro
      #: - ./models:/etc/enginewatch/models:ro
      #: - ./fleet.toml:/etc/enginewatch/fleet.toml:ro
    stop_grace_period: 15s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/healthz')"]
      interval: 15s
      timeout: 10s
      start_period: 5m

  # Publishes a simulated year in about six hours. Opt-in, because the data persists in the database.
  feed:
    <<: *service
    profiles: [simulated]
    build: *build
    cap_drop: [ALL]
    restart: "no"
    init: true
    depends_on: [kafka]
    entrypoint: [bash, -o, pipefail, -c]
    command: ["enginewatch simulate fleet --days 365 --per-second 5 | enginewatch publish - --brokers kafka:19092"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.17.1
    ports: ["127.0.0.1:9090:9090"]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.external-url=http://127.0.0.1:9090  # for the links in its alerts
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.35.1
    ports: ["127.0.0.1:9093:9093"]
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093  # for the links in its notifications
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro", "alertmanager:/alertmanager"]

  grafana:
    <<: *service
    image: grafana/grafana:13.2.3
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make-secrets.sh first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  console_token:
    file: ./secrets/console_token

volumes:
  alertmanager:
  grafana:
  kafka:
  postgres:
  prometheus:
