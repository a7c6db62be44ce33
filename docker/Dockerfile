# Every image: gateway, cpu, voice, cuda, vllm and lmdeploy. From the project's folder:
#
#     docker build --file docker/Dockerfile --target gateway --tag antiphon-gateway .
#
# Antiphon's own code is each image's last layer, so a change to it reinstalls no dependency.
# pip's cache is a mount and never reaches a layer, which hadolint sees only at pip's default path.
# hadolint global ignore=DL3042

# Debian with Python 3.11 or later and its venv module; for the GPU images, its headers too.
ARG BASE=python:3.11-slim-bookworm


FROM ${BASE} AS base
ENV PATH=/opt/venv/bin:$PATH \
    PIP_CACHE_DIR=/var/cache/pip \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PYTHONUNBUFFERED=1 \
    # Libraries keep what they compile under the home folder, so one volume holds all of it.
    HOME=/cache \
    ANTIPHON_CACHE_DIR=/cache/antiphon \
    NUMBA_CACHE_DIR=/cache/numba \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    ANTIPHON_DATA_DIR=/data \
    HF_HOME=/models
# A new named volume takes its owner from the folder that it covers.
RUN python3 -m venv /opt/venv \
    && groupadd --gid 10001 antiphon \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /cache antiphon \
    && install --directory --owner antiphon --group antiphon /cache /data /models
ENTRYPOINT ["antiphon"]


FROM base AS requirements
WORKDIR /source
COPY pyproject.toml docker/requirements.py ./
COPY constraints constraints
RUN python requirements.py /requirements


FROM base AS package
WORKDIR /source
COPY . .
# The source's modes follow the builder's umask, and the service's user must be able to read all.
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --no-deps --prefix /package . \
    && cp docker/healthcheck.py /package/bin/ \
    && chmod -R a+rX /package


FROM base AS gateway
COPY --from=requirements /requirements/gateway /requirements
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/requirements.txt
COPY --from=package /package /opt/venv
ENV ANTIPHON_HTTP_HOST=0.0.0.0 \
    ANTIPHON_HTTP_PORT=8000 \
    ANTIPHON_WORKERS_LISTEN=tcp://0.0.0.0:8001 \
    # For an LM that is a hub repository. A gateway has no volume for models.
    HF_HOME=/cache/huggingface
# Workers join on port 8001. It is not exposed, so that `docker run -P` cannot publish it.
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m \
    CMD ["python", "-I", "/opt/venv/bin/healthcheck.py", "gateway"]
CMD ["gateway"]
USER 10001:10001


FROM base AS worker
ENV ANTIPHON_WORKERS_HEALTH_FILE=/tmp/antiphon-joined
# The first start downloads the model. The start period ends with the first check that passes.
HEALTHCHECK --interval=10s --timeout=5s --start-period=1h \
    CMD ["python", "-I", "/opt/venv/bin/healthcheck.py", "worker"]
CMD ["worker"]


FROM worker AS cpu-packages
# PyPI's torch for Linux brings several GB of CUDA libraries. Only torch comes from this index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY --from=requirements /requirements/torch.txt /requirements/
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --no-deps --index-url "$TORCH_INDEX" --requirement /requirements/torch.txt
COPY --from=requirements /requirements/cpu /requirements
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/requirements.txt


FROM cpu-packages AS cpu
COPY --from=package /package /opt/venv
USER 10001:10001


# Piper is under the GPL-3.0, whose terms bind whoever distributes this image. No other image has it.
FROM cpu-packages AS voice
COPY --from=requirements /requirements/voice /requirements
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/requirements.txt
COPY --from=package /package /opt/venv
USER 10001:10001


# The wheels carry CUDA's libraries, and NVIDIA's container toolkit mounts the host's driver.
FROM worker AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Triton and torch.compile run a compiler. No version is pinned: Debian drops the superseded ones.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*


FROM gpu AS cuda
COPY --from=requirements /requirements/torch.txt /requirements/
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/torch.txt
COPY --from=requirements /requirements/cuda /requirements
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/requirements.txt
COPY --from=package /package /opt/venv
USER 10001:10001


FROM gpu AS vllm
ENV ANTIPHON_ENGINE=vllm
COPY --from=requirements /requirements/vllm /requirements
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/requirements.txt
COPY --from=package /package /opt/venv
USER 10001:10001


FROM gpu AS lmdeploy
ENV ANTIPHON_ENGINE=lmdeploy
COPY --from=requirements /requirements/lmdeploy /requirements
RUN --mount=type=cache,target=/var/cache/pip \
    pip install --requirement /requirements/requirements.txt
COPY --from=package /package /opt/venv
USER 10001:10001
