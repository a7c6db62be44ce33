# Antiphon on CPUs. In this folder: `./make-env`, then `docker compose up`.
# A variable with no value here is passed on if it is set, in .env or in the shell.
name: antiphon

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-environment: &environment
  ANTIPHON_CONFIG: /etc/antiphon/cpu.toml
  ANTIPHON_WORKERS_SECRET: ${ANTIPHON_WORKERS_SECRET:?run ./make-env, or set it in .env}
  ANTIPHON_LOG_FORMAT: ${ANTIPHON_LOG_FORMAT:-json}
  ANTIPHON_LOG_LEVEL:
  ANTIPHON_DRAIN_SECONDS: ${ANTIPHON_DRAIN_SECONDS:-30}
  ANTIPHON_WORKERS_ENCRYPT:
  HF_TOKEN:
  HF_ENDPOINT:
  HF_HUB_OFFLINE:

x-container: &container
  restart: unless-stopped
  stop_grace_period: ${STOP_GRACE_PERIOD:-45s} # the drain, and time to close after it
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
    ANTIPHON_SPEECH_MODEL:
    ANTIPHON_CHAT_MODEL:
    ANTIPHON_VOICE_MODEL:
    ANTIPHON_SPEAKER_MODEL:
    SERPER_API_KEY:
    ANTIPHON_GPU_DECODER:
    ANTIPHON_RANK_TIMEOUT:
    GLOO_SOCKET_IFNAME:
    NCCL_SOCKET_IFNAME:
    NCCL_DEBUG:
    VLLM_HOST_IP:
    VLLM_LOGGING_LEVEL:
    VLLM_USE_FLASHINFER_SAMPLER:
  volumes:
    - ./config:/etc/antiphon:ro
    - models:/models
    - worker-cache:/cache
  tmpfs:
    - /tmp:exec,mode=1777

x-gateway: &gateway
  <<: *container
  build:
    <<: *build
    target: gateway
  command: [gateway]
  environment:
    <<: *environment
    ANTIPHON_API_KEY: ${ANTIPHON_API_KEY:?run ./make-env, or set it in .env}${PROMETHEUS_API_KEY:+,${PROMETHEUS_API_KEY}}
    ANTIPHON_ADMIN_KEY: ${ANTIPHON_ADMIN_KEY:?run ./make-env, or set it in .env}
    ANTIPHON_UNREADY_SECONDS: ${ANTIPHON_UNREADY_SECONDS:-2} # for a proxy to notice
    FORWARDED_ALLOW_IPS:
    ANTIPHON_API_KEYS:
    ANTIPHON_HTTP_ALLOWED_ORIGINS:
    ANTIPHON_HTTP_IMAGE_HOSTS:
    ANTIPHON_WORKERS_TIMEOUT_SECONDS:
    ANTIPHON_WORKERS_RETRY_WAIT_SECONDS:
    ANTIPHON_LIMITS_AUDIO_BYTES:
    ANTIPHON_LIMITS_AUDIO_SECONDS:
    ANTIPHON_LIMITS_SEPARATE_CHANNELS:
    ANTIPHON_LIMITS_JSON_BYTES:
    ANTIPHON_LIMITS_JSON_DEPTH:
    ANTIPHON_LIMITS_JSON_VALUES:
    ANTIPHON_LIMITS_JSON_OBJECTS:
    ANTIPHON_LIMITS_LIST_ITEMS:
    ANTIPHON_LIMITS_MESSAGES:
    ANTIPHON_LIMITS_BUFFER_BYTES:
    ANTIPHON_LIMITS_SPOOL_BYTES:
    ANTIPHON_LIMITS_CONNECTIONS:
    ANTIPHON_LIMITS_SOCKET_MESSAGE_BYTES:
    ANTIPHON_LIMITS_KEYWORDS:
    ANTIPHON_LIMITS_KEYWORD_LENGTH:
    ANTIPHON_LIMITS_TEXT_CHARACTERS:
    ANTIPHON_LIMITS_SPOKEN_CHARACTERS:
    ANTIPHON_LIMITS_BEAM_SIZE:
    ANTIPHON_LIMITS_LM_BYTES:
    ANTIPHON_LIMITS_LM_ORDER:
    ANTIPHON_LIMITS_ADAPTER_BYTES:
    ANTIPHON_LIMITS_IMAGES:
    ANTIPHON_LIMITS_IMAGE_PIXELS:
    ANTIPHON_LIMITS_IMAGE_BYTES:
    ANTIPHON_LIMITS_IMAGE_SECONDS:
    ANTIPHON_LIMITS_IMAGE_REDIRECTS:
    ANTIPHON_LIMITS_AUDIO_PARTS:
    ANTIPHON_LIMITS_STORED_RESPONSE_BYTES:
    ANTIPHON_LIMITS_STORED_RESPONSE_SECONDS:
    ANTIPHON_LIMITS_QUEUED_REQUESTS:
    ANTIPHON_LIMITS_QUEUED_AUDIO_SECONDS:
    ANTIPHON_LIMITS_QUEUED_BYTES:
    ANTIPHON_LIMITS_LIVE_STREAMS:
    ANTIPHON_LIMITS_REQUESTS_PER_MINUTE:
    ANTIPHON_LIMITS_IDLE_STREAM_SECONDS:
    ANTIPHON_LIMITS_STALL_SECONDS:
  volumes:
    - ./config:/etc/antiphon:ro
    - lms:/data
    - gateway-cache:/cache
    - /tmp # on disk, because it holds uploads of up to 1 GiB each
  # Either side may start first. This makes a gateway stop first, with workers to drain through.
  depends_on: [speech, chat]

services:
  # To workers and to Prometheus, the name `gateway` is every gateway. The proxy tells them apart.
  gateway:
    <<: *gateway
    ports:
      - ${PUBLISH_AT:-127.0.0.1:8000}:8000
    networks:
      default:
        aliases: [gateway-1]

  gateway-2:
    <<: *gateway
    profiles: [proxy]
    networks:
      default:
        aliases: [gateway]

  proxy:
    <<: *container
    profiles: [proxy]
    image: haproxy:2.8-alpine
    ports:
      - ${PROXY_AT:-127.0.0.1:8080}:8080
    environment:
      PROXY_BIND: 0.0.0.0:8080
      GATEWAY_1: gateway-1:8000
      GATEWAY_2: gateway-2:8000
    volumes:
      - ./proxy:/usr/local/etc/haproxy:ro
    depends_on: [gateway, gateway-2]

  speech:
    <<: *worker
    command: [worker, english]

  chat:
    <<: *worker
    command: [worker, assistant]

  wav2vec2:
    <<: *worker
    profiles: [wav2vec2]
    command: [worker, wav2vec2]

  whisper:
    <<: *worker
    profiles: [whisper]
    command: [worker, whisper]

  whisper-turbo:
    <<: *worker
    profiles: [whisper-turbo]
    command: [worker, whisper-turbo]

  small-chat:
    <<: *worker
    profiles: [small-chat]
    command: [worker, small-chat]

  speakers:
    <<: *worker
    profiles: [speakers]
    command: [worker, speakers]

  voice:
    <<: *worker
    profiles: [voice]
    build:
      <<: *build
      target: voice # has Piper, which is under the GPL-3.0
    command: [worker, voice]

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
