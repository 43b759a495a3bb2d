# docker compose -f docker/compose.yaml up --build
name: streamdml

x-streamdml: &streamdml
  build:
    context: ..
    dockerfile: docker/Dockerfile
  read_only: true
  cap_drop: [ALL]
  depends_on:
    kafka:
      condition: service_healthy

x-example: &example
  <<: *streamdml
  entrypoint: [python]
  volumes: ["../examples/kafka_service:/example:ro"]
  init: true

services:
  kafka:
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["topics:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 10s
      start_period: 60s

  shop:
    <<: *example
    command: /example/late_labels.py kafka:19092

  learner:
    <<: *streamdml
    command: >-
      consume --brokers kafka:19092 --topic orders,returns --group learner --state state
      --predictions answers --publish metrics --monitor 0.0.0.0:9464
    volumes: ["state:/data"]
    ports: ["127.0.0.1:9464:9464"]
    restart: on-failure
    stop_grace_period: 60s
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/health')"
      interval: 15s
      start_period: 60s

  # It needs no Kafka. Inside its container it listens on every address, so it is published on
  # 127.0.0.1 alone. To publish it further, set STREAMDML_TOKEN and drop --no-token.
  ranker:
    <<: *streamdml
    depends_on: []
    command: serve --state state --host 0.0.0.0 --no-token
    volumes: ["ranker:/data"]
    ports: ["127.0.0.1:8080:8080"]
    restart: on-failure
    stop_grace_period: 60s
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health')"
      interval: 15s
      start_period: 60s

volumes:
  ranker:
  state:
  topics:
