# docker compose up --scale worker=2          the demo's router, on http://localhost:8000
# docker compose exec api cat api-key         its key, unless you set TRIAGE_API_KEY
# TRIAGE_IMAGE=serving docker compose up --build    the light image for the API and the workers
# docs/service.md says how to put in your own router, and how to use the gpu profile.

x-triage: &triage
  build: { context: ., target: full }
  # As process 1, Python would ignore a SIGTERM that comes while the models load.
  init: true
  volumes: ["router:/data"]
  environment:
    TRIAGE_REDIS_URL: redis://redis:6379
    TRIAGE_API_KEY_FILE: api-key
    # These are passed on from your shell or .env, if they are set.
    TRIAGE_API_KEY:
    TRIAGE_CALLBACK_URL:
    TRIAGE_CALLBACK_SECRET:
    TRIAGE_LLM_API_KEY:
    TRIAGE_EMBEDDING_API_KEY:
    TRIAGE_ALLOWED_VARIABLES:
    TRIAGE_HELPDESK_WEBHOOK_SECRET:
    TRIAGE_HELPDESK_TOKEN:
    TRIAGE_HELPDESK_USER:
    TRIAGE_HELPDESK_CLIENT_ID:
    TRIAGE_HELPDESK_CLIENT_SECRET:

x-running: &running
  <<: *triage
  build: { context: ., target: "${TRIAGE_IMAGE:-full}" }
  restart: unless-stopped
  # Longer than --drain.
  stop_grace_period: 35s
  depends_on:
    redis: { condition: service_healthy }
    setup: { condition: service_completed_successfully }

x-vllm: &vllm
  image: vllm/vllm-openai:v0.35.0
  profiles: [gpu]
  restart: unless-stopped
  ipc: host
  volumes: ["models:/root/.cache/huggingface"]
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
    interval: 10s
    start_period: 20m
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory, 2gb, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["queues:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      start_period: 2m

  # Makes a key and fits the demo's router, unless the volume has them.
  setup:
    <<: *triage
    command:
      - sh
      - -ec
      - |
        test -s api-key || (umask 077; python -c "import secrets; print(secrets.token_hex(32))" > api-key)
        test -f router/policy.yaml || triage demo --out router --fast

  api:
    <<: *running
    command: [triage, serve, router, --no-workers]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - "import os, urllib.request as r; r.urlopen('http://127.0.0.1:%s/readyz' % os.getenv('TRIAGE_HTTP_PORT', 8000))"
      interval: 10s
      start_period: 5m

  worker:
    <<: *running
    command: [triage, worker, router]

  # The two share one GPU of 24 GB.
  vllm-small:
    <<: *vllm
    command: [Qwen/Qwen3-1.7B, --max-model-len, "4096", --gpu-memory-utilization, "0.3"]
    ports: ["127.0.0.1:8001:8000"]

  vllm-large:
    <<: *vllm
    command: [Qwen/Qwen3-4B, --max-model-len, "4096", --gpu-memory-utilization, "0.6"]
    ports: ["127.0.0.1:8002:8000"]
    # vLLM measures the free memory as it starts, so they must not start together.
    depends_on:
      vllm-small: { condition: service_healthy }

volumes:
  models:
  queues:
  router:
