# Redis, workers, a scheduler and the server. See docs/operations.md.
#
#   printf 'REDIS_PASSWORD=%s\nFANFOLD_API_TOKEN=%s\n' $(openssl rand -hex 32) $(openssl rand -hex 32) >> .env
#   printf 'DATA_OWNER=%s:%s\n' $(id -u) $(id -g) >> .env && mkdir -p data
#   docker compose up -d --scale worker=3
name: fanfold

x-environment: &environment
  # The password is part of a URL here, so keep it to letters and digits.
  FANFOLD_REDIS_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}@redis:6379/0
  FANFOLD_CONFIG: /app/config/fanfold.toml
  # For an object store. Each is passed on if it is set, here or in .env.
  FANFOLD_BLOB_URL:
  AWS_ENDPOINT_URL:
  AWS_DEFAULT_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:

x-service: &service
  build:
    context: .
    dockerfile: workers/Dockerfile
  restart: unless-stopped
  init: true
  # Above grace_seconds, so that the calls in flight are saved before anything is killed.
  stop_grace_period: 45s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./config:/app/config:ro
    - ./tasks:/app/tasks:ro
  depends_on:
    redis:
      condition: service_healthy

x-probe: &probe
  interval: 30s
  timeout: 25s
  start_period: 30s
  retries: 3

services:
  redis:
    # It has no published port: only the other services reach it.
    image: redis:7
    command: [redis-server, /etc/redis/redis.conf, --requirepass, "${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    restart: unless-stopped
    stop_grace_period: 60s
    volumes:
      - ./config/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      timeout: 5s
      # A large AOF takes a while to load.
      start_period: 5m

  worker:
    <<: *service
    command: [worker, --concurrency, "${WORKER_CONCURRENCY:-200}"]
    environment:
      <<: *environment
      # Only workers hold the providers' keys. Each is passed on if it is set, here or in .env.
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      FANFOLD_WEBHOOK_SECRET:
    healthcheck:
      <<: *probe
      test: [CMD, fanfold, health, worker]

  scheduler:
    <<: *service
    command: [schedule, run, --file, /app/config/schedules.yaml]
    environment: *environment
    # It alone reads inputs and writes outputs, as the owner of ./data.
    user: ${DATA_OWNER:-10001:10001}
    volumes:
      - ./config:/app/config:ro
      - ./tasks:/app/tasks:ro
      - ./data:/app/data
    healthcheck:
      <<: *probe
      test: [CMD, fanfold, health, scheduler]

  server:
    <<: *service
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      FANFOLD_API_TOKEN: ${FANFOLD_API_TOKEN:?Set FANFOLD_API_TOKEN in .env}
    ports:
      # For other machines, put a proxy with TLS in front of this.
      - 127.0.0.1:${SERVER_PORT:-8000}:8000
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=20)"]

volumes:
  redis:
