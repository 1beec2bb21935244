# The whole stack on one machine. docs/deploy.md shows how to generate the three secrets in .env.
name: emowatch

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # this driver rotates the logs

x-read-only: &read-only
  <<: *service
  read_only: true
  tmpfs: [/tmp]

x-emowatch: &emowatch
  <<: *read-only
  image: emowatch:0.1.0
  env_file: [{path: emowatch.env, required: false}]
  volumes: ["./config:/etc/emowatch:ro"]
  stop_grace_period: 20s

x-servers: &servers
  EMOWATCH_KAFKA: kafka:19092
  EMOWATCH_REDIS: "redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0"
  EMOWATCH_TRITON: triton:8001

x-checks: &checks
  interval: 15s
  timeout: 10s
  start_period: 2m

services:
  kafka:
    <<: *service
    image: apache/kafka:3.9.1
    environment:
      CLUSTER_ID: ZW1vd2F0Y2gtY29tcG9zZQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 12  # for a topic that a producer auto-creates before any worker has started
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *checks
      test: [CMD, nc, -z, 127.0.0.1, "19092"]

  redis:
    <<: *read-only
    image: redis:7.4.6-alpine
    user: redis
    # Snapshots are disabled, because they would retain the text of erased conversations.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "",
              --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?set it in deploy/.env}"]
    environment:
      REDISCLI_AUTH: "${REDIS_PASSWORD:?set it in deploy/.env}"
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  triton:
    <<: *read-only
    image: emowatch-triton:0.1.0
    build: {context: .., dockerfile: deploy/Dockerfile, target: triton}
    pull_policy: build
    platform: linux/amd64
    command: [--model-repository=/models, --model-control-mode=poll]
    volumes: ["../model_repo:/models:ro"]
    shm_size: 256m  # the Python backend passes tensors through shared memory
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/v2/health/ready')"]

  worker:
    <<: *emowatch
    build: {context: .., dockerfile: deploy/Dockerfile, target: emowatch}
    pull_policy: build
    command: [worker, --host=0.0.0.0]
    environment: *servers
    deploy: {replicas: 2}
    depends_on: [kafka, redis, triton]  # no health conditions: a worker retries each connection
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/readyz')"]

  dashboard:
    <<: *emowatch
    pull_policy: never  # the worker service builds this image
    command: [serve, --host=0.0.0.0]
    environment:
      <<: *servers
      EMOWATCH_TOKEN: "${EMOWATCH_TOKEN:?set it in deploy/.env}"
    ports: ["127.0.0.1:8000:8000"]
    depends_on: [worker]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  prometheus:
    <<: *read-only
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/stack.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    <<: *read-only
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager,
              --cluster.listen-address=]
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:?set it in deploy/.env}"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/emowatch.json
      # These features would send requests to external hosts.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/emowatch.json:/etc/grafana/dashboards/emowatch.json:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  redis:
  prometheus:
  alertmanager:
  grafana:
