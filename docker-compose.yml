# PostgreSQL, Kafka and Redis, with a relay and two consumers, for trying unstale on one machine:
#
#   docker compose up --build --wait
#   docker compose exec relay unstale check
name: unstale

x-unstale: &unstale
  build: .
  environment:
    UNSTALE_DATABASE_URL: postgres://postgres:postgres@postgres:5432/postgres
    UNSTALE_KAFKA_BROKERS: kafka:19092
    UNSTALE_REDIS_URL: redis://redis:6379
    UNSTALE_LISTEN: 0.0.0.0:9090

x-often: &often
  interval: 2s
  timeout: 10s
  retries: 30

x-worker: &worker
  <<: *unstale
  restart: unless-stopped
  depends_on:
    setup: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  healthcheck:
    <<: *often
    test: [CMD, unstale, health]

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_PASSWORD: postgres
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      <<: *often
      # Over TCP, since the server that runs while the image initialises listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      <<: *often
      interval: 5s
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  redis:
    image: redis:8
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, ping]

  setup:
    <<: *unstale
    command: [setup]
    depends_on:
      postgres: { condition: service_healthy }
      kafka: { condition: service_healthy }

  relay:
    <<: *worker
    command: [relay]

  consumer:
    <<: *worker
    command: [consume]
    deploy:
      replicas: 2
