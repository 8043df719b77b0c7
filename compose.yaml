# The whole stack on one machine:
#   [ -e .env ] || (umask 077 && deploy/new-secrets > .env)
#   docker compose up --build
name: evalbus

# Every setting comes from .env, and an empty one is unset. Secrets go only where they are needed.
x-settings: &settings
  EVALBUS_NATS_URL: ${EVALBUS_NATS_URL:-nats://nats:4222}
  EVALBUS_NATS_USER: ${EVALBUS_NATS_USER:-evalbus}
  EVALBUS_NATS_PASSWORD: ${EVALBUS_NATS_PASSWORD:?see docs/how-to/deploy.md for .env}
  EVALBUS_NATS_CA_FILE: ${EVALBUS_NATS_CA_FILE:-}
  EVALBUS_NATS_CERT_FILE: ${EVALBUS_NATS_CERT_FILE:-}
  EVALBUS_NATS_REPLICAS: ${EVALBUS_NATS_REPLICAS:-}
  EVALBUS_NATS_EVENT_DAYS: ${EVALBUS_NATS_EVENT_DAYS:-}
  EVALBUS_MONGO_URL: ${EVALBUS_MONGO_URL:?}
  EVALBUS_S3_URL: ${EVALBUS_S3_URL:-http://minio:9000}
  EVALBUS_S3_ACCESS_KEY: ${EVALBUS_S3_ACCESS_KEY:?}
  EVALBUS_S3_SECRET_KEY: ${EVALBUS_S3_SECRET_KEY:?}
  EVALBUS_S3_POD_IDENTITY: ${EVALBUS_S3_POD_IDENTITY:-}
  EVALBUS_S3_BUCKET: ${EVALBUS_S3_BUCKET:-}
  EVALBUS_S3_REGION: ${EVALBUS_S3_REGION:-}
  EVALBUS_S3_ADDRESSING: ${EVALBUS_S3_ADDRESSING:-}
  EVALBUS_S3_CA_FILE: ${EVALBUS_S3_CA_FILE:-}
  EVALBUS_PUBLIC_URL: ${EVALBUS_PUBLIC_URL:-}
  EVALBUS_PASSWORD_SIGN_IN: ${EVALBUS_PASSWORD_SIGN_IN:-}
  EVALBUS_OIDC_ISSUER: ${EVALBUS_OIDC_ISSUER:-}
  EVALBUS_OIDC_CLIENT_ID: ${EVALBUS_OIDC_CLIENT_ID:-}
  EVALBUS_OIDC_SCOPES: ${EVALBUS_OIDC_SCOPES:-}
  EVALBUS_OIDC_NAME_CLAIM: ${EVALBUS_OIDC_NAME_CLAIM:-}
  EVALBUS_OIDC_GROUPS_CLAIM: ${EVALBUS_OIDC_GROUPS_CLAIM:-}
  EVALBUS_OIDC_ADMINISTRATOR_GROUP: ${EVALBUS_OIDC_ADMINISTRATOR_GROUP:-}
  EVALBUS_OIDC_SESSION_HOURS: ${EVALBUS_OIDC_SESSION_HOURS:-}
  EVALBUS_ALLOW_ADDRESSES: ${EVALBUS_ALLOW_ADDRESSES:-}
  EVALBUS_DENY_ADDRESSES: ${EVALBUS_DENY_ADDRESSES:-}
  EVALBUS_CA_FILE: ${EVALBUS_CA_FILE:-}
  EVALBUS_REUSE_DAYS: ${EVALBUS_REUSE_DAYS:-}
  EVALBUS_PRESET_SOURCE: ${EVALBUS_PRESET_SOURCE:-}
  EVALBUS_PRESET_CACHE: ${EVALBUS_PRESET_CACHE:-}
  HF_ENDPOINT: ${HF_ENDPOINT:-}
  EVALBUS_HUB_CACHE_BYTES: ${EVALBUS_HUB_CACHE_BYTES:-}
  EVALBUS_MAX_CALLS: ${EVALBUS_MAX_CALLS:-}
  EVALBUS_MAX_UPLOAD_BYTES: ${EVALBUS_MAX_UPLOAD_BYTES:-}
  EVALBUS_MAX_OTLP_BYTES: ${EVALBUS_MAX_OTLP_BYTES:-}
  EVALBUS_TRACE_BYTES_PER_MINUTE: ${EVALBUS_TRACE_BYTES_PER_MINUTE:-}
  EVALBUS_OPEN_TRACE_SECONDS: ${EVALBUS_OPEN_TRACE_SECONDS:-}
  EVALBUS_MAX_UNFINISHED_RUNS: ${EVALBUS_MAX_UNFINISHED_RUNS:-}
  EVALBUS_WORKSPACE_DELETION: ${EVALBUS_WORKSPACE_DELETION:-}
  EVALBUS_EVENT_DAYS: ${EVALBUS_EVENT_DAYS:-}
  EVALBUS_LEASE_SECONDS: ${EVALBUS_LEASE_SECONDS:-}
  EVALBUS_BATCH_POLL_SECONDS: ${EVALBUS_BATCH_POLL_SECONDS:-}
  EVALBUS_TRACE_WAIT_SECONDS: ${EVALBUS_TRACE_WAIT_SECONDS:-}
  EVALBUS_DRAIN_SECONDS: ${EVALBUS_DRAIN_SECONDS:-}
  EVALBUS_LOG_LEVEL: ${EVALBUS_LOG_LEVEL:-}
  EVALBUS_OTLP_URL: ${EVALBUS_OTLP_URL:-}

x-with-secret-key: &with-secret-key
  <<: *settings
  EVALBUS_SECRET_KEY: ${EVALBUS_SECRET_KEY:?}
  EVALBUS_OLD_SECRET_KEYS: ${EVALBUS_OLD_SECRET_KEYS:-}

x-container: &container
  image: evalbus
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 75s # more than EVALBUS_DRAIN_SECONDS
  init: true
  read_only: true
  cap_drop: [ALL]
  healthcheck:
    test: # With no proxy, since Docker may put the host's in each container.
      - CMD
      - python
      - -c
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8400/readyz')
    interval: 15s
    start_period: 60s

x-service: &service
  <<: *container
  environment: *settings
  depends_on: [nats, mongo, minio]
  security_opt: ["no-new-privileges:true"]
  volumes: [/tmp, "./deploy/mounted:/etc/evalbus:ro"]
  extra_hosts: ["host.docker.internal:host-gateway"]

# Compose stops a service before those it depends on, and a worker reports to the registry.
x-after-registry: &after-registry
  <<: *service
  depends_on: [registry]

services:
  gateway:
    <<: *after-registry
    command: [serve, gateway]
    ports: ["127.0.0.1:8400:8400"]
  registry:
    <<: *service
    build: . # only here: services that build one image name in parallel can fail
    pull_policy: build
    command: [serve, registry]
    environment:
      <<: *with-secret-key
      EVALBUS_OIDC_CLIENT_SECRET: ${EVALBUS_OIDC_CLIENT_SECRET:-}
      EVALBUS_ADMIN_TOKEN: ${EVALBUS_ADMIN_TOKEN:?}
  runner:
    <<: *after-registry
    command: [serve, runner]
    environment: *with-secret-key
  scorer:
    <<: *after-registry
    command: [serve, scorer]
    depends_on: [registry, sandbox]
    networks: [default, sandbox]
    environment:
      <<: *settings
      EVALBUS_CODE_SANDBOX_URL: ${EVALBUS_CODE_SANDBOX_URL:-http://sandbox:8400}
      EVALBUS_CODE_PYTHONS: ${EVALBUS_CODE_PYTHONS:-}
  judge:
    <<: *after-registry
    command: [serve, judge]
    environment: *with-secret-key
  review:
    <<: *after-registry
    command: [serve, review]
  reporter:
    <<: *after-registry
    command: [serve, reporter]
    environment: *with-secret-key

  # It runs models' code, so it has no secret, and only the scorer shares its network.
  sandbox:
    <<: *container
    command: [serve, sandbox]
    networks: [sandbox]
    environment:
      EVALBUS_CODE_PYTHONS: ${EVALBUS_CODE_PYTHONS:-}
      EVALBUS_CODE_PROGRAMS: ${EVALBUS_CODE_PROGRAMS:-}
      EVALBUS_DRAIN_SECONDS: ${EVALBUS_DRAIN_SECONDS:-}
      EVALBUS_LOG_LEVEL: ${EVALBUS_LOG_LEVEL:-}
    # The default profiles forbid bubblewrap's user namespace, and its mounts there.
    security_opt: ["no-new-privileges:true", seccomp=unconfined, apparmor=unconfined]
    volumes: [/tmp]
    mem_limit: 5g

  nats:
    image: nats:2.12-alpine
    command: [--config, /etc/nats/nats.conf, --jetstream, --store_dir, /data]
    environment:
      EVALBUS_NATS_PASSWORD: ${EVALBUS_NATS_PASSWORD:?}
      SUBSCRIBER_PASSWORD: ${SUBSCRIBER_PASSWORD:?}
    volumes:
      - nats:/data
      - ./deploy/k8s/overlays/trial/nats.conf:/etc/nats/nats.conf:ro
    restart: unless-stopped
  mongo:
    image: mongo:8.0
    environment:
      GLIBC_TUNABLES: glibc.pthread.rseq=1 # or it will not start on Linux 6.19 to 7.0.13
      MONGO_INITDB_ROOT_USERNAME: evalbus
      MONGO_INITDB_ROOT_PASSWORD: ${MONGO_PASSWORD:?}
    volumes: [mongo:/data/db]
    restart: unless-stopped
  minio:
    image: evalbus-minio
    build: {context: ., target: minio}
    environment:
      MINIO_ROOT_USER: ${EVALBUS_S3_ACCESS_KEY:?}
      MINIO_ROOT_PASSWORD: ${EVALBUS_S3_SECRET_KEY:?}
    volumes: [minio:/data]
    restart: unless-stopped

networks:
  sandbox: {internal: true}

volumes:
  nats:
  mongo:
  minio:
