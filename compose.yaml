# The service with Redis and two workers: `docker compose up --build`.
# docs/deployment.md has the settings.

x-satura: &satura
  build: .
  restart: unless-stopped
  stop_grace_period: 5m10s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: { condition: service_healthy }

x-settings: &settings
  SATURA_BROKER_URL: redis://redis:6379/0
  SATURA_DRAIN_SECONDS: "300"

services:
  api:
    <<: *satura
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *settings
      SATURA_API_KEYS: ${SATURA_API_KEYS:-}
    volumes:
      - store:/store
      # Set RULES to a folder of .egg files. Each job takes a copy, so workers need no mount.
      - ${RULES:-rules}:/rules:ro

  worker:
    <<: *satura
    command: [worker]
    deploy: { replicas: 2 }
    environment:
      <<: *settings
      SATURA_WORKERS: "1"
      # The image's health check asks this port, and fails while the worker cannot take jobs.
      SATURA_WORKER_METRICS_PORT: "8000"
    volumes:
      - store:/store

  redis:
    image: redis:7-alpine
    # The store holds all that matters, and lost messages are sent again.
    command: [redis-server, --save, ""]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  store:
  rules:
