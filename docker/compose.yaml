# Antiphon on CPUs. In this folder: `./make-env`, then `docker compose up`.
name: antiphon

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-environment: &environment
  ANTIPHON_CONFIG: /etc/antiphon/cpu.toml
  ANTIPHON_WORKERS_SECRET: ${ANTIPHON_WORKERS_SECRET:?run ./make-env, or set it in .env}
  ANTIPHON_LOG_FORMAT: ${ANTIPHON_LOG_FORMAT:-json}
  ANTIPHON_DRAIN_SECONDS: 30

x-container: &container
  restart: unless-stopped
  stop_grace_period: 45s # the drain, and time to close after it
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, which the default driver does not

x-worker: &worker
  <<: *container
  build:
    <<: *build
    target: cpu
  environment:
    <<: *environment
    ANTIPHON_WORKERS_GATEWAY: tcp://gateway:8001
    HF_TOKEN: # this and the rest are passed on if they are set
    HF_ENDPOINT:
    HF_HUB_OFFLINE:
    SERPER_API_KEY:
    ANTIPHON_GPU_DECODER:
    ANTIPHON_RANK_TIMEOUT:
    NCCL_DEBUG:
    VLLM_LOGGING_LEVEL:
  volumes:
    - ./config:/etc/antiphon:ro
    - models:/models
    - worker-cache:/cache
  tmpfs:
    - /tmp:exec,mode=1777

services:
  gateway:
    <<: *container
    build:
      <<: *build
      target: gateway
    command: [gateway]
    ports:
      - ${PUBLISH_AT:-127.0.0.1:8000}:8000
    environment:
      <<: *environment
      ANTIPHON_API_KEY: ${ANTIPHON_API_KEY:?run ./make-env, or set it in .env}${PROMETHEUS_API_KEY:+,${PROMETHEUS_API_KEY}}
      ANTIPHON_ADMIN_KEY: ${ANTIPHON_ADMIN_KEY:?run ./make-env, or set it in .env}
    volumes:
      - ./config:/etc/antiphon:ro
      - lms:/data
      - gateway-cache:/cache
      - /tmp # on disk, because it holds uploads of up to 1 GiB each
    # Either side may start first. This makes the gateway stop first, with workers to drain through.
    depends_on: [speech, chat]

  speech:
    <<: *worker
    command: [worker, english]

  wav2vec2:
    <<: *worker
    profiles: [wav2vec2]
    command: [worker, wav2vec2]

  chat:
    <<: *worker
    command: [worker, assistant]

  prometheus:
    <<: *container
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    environment:
      PROMETHEUS_API_KEY:
    # Compose demands a required variable even with its profile off, so the container checks it.
    entrypoint:
      - /bin/sh
      - -ec
      - |
        printf %s "$${PROMETHEUS_API_KEY:?set it in .env}" > /tmp/api-key
        exec /bin/prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    tmpfs:
      - /tmp:mode=1777

  grafana:
    <<: *container
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GRAFANA_PASSWORD:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/antiphon.json
      # Each of these calls grafana.com unless it is told not to.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    # Given no password, Grafana would start with its well-known one.
    entrypoint:
      - /bin/sh
      - -ec
      - |
        export GF_SECURITY_ADMIN_PASSWORD="$${GRAFANA_PASSWORD:?set it in .env}"
        exec /run.sh
    volumes:
      - ./monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - grafana:/var/lib/grafana
    tmpfs:
      - /tmp:mode=1777

volumes:
  lms: # what users have stored: the one to back up
  models:
  gateway-cache:
  worker-cache:
  prometheus:
  grafana:
