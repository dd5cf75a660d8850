# One node and its Redis. See docs/deployment.md.
name: bitmap-gateway

services:
  gateway:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      GATEWAY_REDIS: redis://redis:6379
      GATEWAY_WORKERS: ${GATEWAY_WORKERS:-2}
      GATEWAY_JWT_SECRET: ${GATEWAY_JWT_SECRET:?make one with openssl rand -hex 32}
      GATEWAY_API_KEY: ${GATEWAY_API_KEY:?make one with openssl rand -hex 32}
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
    depends_on:
      redis:
        condition: service_healthy
    ulimits:
      nofile: 262144
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 30s
    restart: unless-stopped

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
    volumes:
      - redis:/data
    restart: unless-stopped

volumes:
  redis:
