# Antiphon on NVIDIA GPUs: `docker compose -f compose.yaml -f compose.gpu.yaml up`.
# ANTIPHON_TP and ANTIPHON_PP, in .env, spread the chat model over tp * pp cards.
# The images have names of their own, so that one built for CPUs is never taken for them.

x-config: &config
  ANTIPHON_CONFIG: /etc/antiphon/gpu.toml

services:
  gateway:
    environment: *config

  gateway-2:
    environment: *config

  speech:
    image: antiphon-speech-cuda
    pull_policy: build
    build:
      target: cuda
    environment: *config
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${SPEECH_GPU:-0}"]
              capabilities: [gpu]

  chat:
    image: antiphon-chat-cuda
    pull_policy: build
    build:
      target: cuda
    environment:
      <<: *config
      ANTIPHON_TP: ${ANTIPHON_TP:-1}
      ANTIPHON_PP: ${ANTIPHON_PP:-1}
    # One process for each rank. When one fails, torchrun ends the rest and Docker restarts them.
    entrypoint:
      - /bin/sh
      - -ec
      - >-
        exec torchrun --nproc-per-node=$$((ANTIPHON_TP * ANTIPHON_PP))
        --master-addr=127.0.0.1 --shutdown-timeout=$$(($${ANTIPHON_DRAIN_SECONDS%.*} + 10))
        --module antiphon "$$@"
      - sh
    shm_size: 8gb # NCCL's buffers; Docker's default is 64 MB
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
