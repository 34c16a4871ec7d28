# Adds a replica and three Sentinels to docker-compose.yml. See docs/operations.md.
#
#   docker compose -f docker-compose.yml -f docker-compose.replica.yml up -d --scale worker=3
#
# The addresses are fixed, since the name of a container that has stopped cannot be looked up.

x-node: &node
  image: redis:7
  user: redis
  restart: unless-stopped
  stop_grace_period: 60s
  # A failover rewrites each node's settings, so they are written to its volume once and then left alone.
  command: [sh, -c, 'test -f node.conf || (umask 077; echo "$$SETTINGS" > node.conf); exec redis-server node.conf $$MODE']

x-sentinel-environment: &sentinel-environment
  MODE: --sentinel
  SETTINGS: |
    port 26379
    requirepass ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    sentinel monitor fanfold 172.29.0.10 6379 2
    sentinel auth-pass fanfold ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    sentinel down-after-milliseconds fanfold 5000
    sentinel failover-timeout fanfold 30000

x-client: &client
  environment:
    FANFOLD_REDIS_URL: redis+sentinel://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}@172.29.0.21:26379,172.29.0.22:26379,172.29.0.23:26379/fanfold/0

services:
  redis:
    <<: *node
    environment:
      SETTINGS: |
        include /etc/redis/redis.conf
        port 6379
        requirepass ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
        masterauth ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
    networks: {default: {ipv4_address: 172.29.0.10}}

  replica:
    <<: *node
    environment:
      SETTINGS: |
        include /etc/redis/redis.conf
        port 6379
        requirepass ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
        masterauth ${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env}
        replicaof 172.29.0.10 6379
    volumes:
      - ./config/redis.conf:/etc/redis/redis.conf:ro
      - replica:/data
    networks: {default: {ipv4_address: 172.29.0.11}}

  sentinel-1:
    <<: *node
    environment: *sentinel-environment
    volumes: ["sentinel-1:/data"]
    networks: {default: {ipv4_address: 172.29.0.21}}

  sentinel-2:
    <<: *node
    environment: *sentinel-environment
    volumes: ["sentinel-2:/data"]
    networks: {default: {ipv4_address: 172.29.0.22}}

  sentinel-3:
    <<: *node
    environment: *sentinel-environment
    volumes: ["sentinel-3:/data"]
    networks: {default: {ipv4_address: 172.29.0.23}}

  worker: *client
  scheduler: *client
  server: *client

networks:
  default:
    ipam:
      config:
        - {subnet: 172.29.0.0/24, ip_range: 172.29.0.128/25}

volumes:
  replica:
  sentinel-1:
  sentinel-2:
  sentinel-3:
