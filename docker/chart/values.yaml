# docs/kubernetes.md is the manual; docs/reference/configuration.md has the keys of each `config`.

image:
  repository: antiphon # an image is REPOSITORY-TARGET:TAG, for a target of docker/Dockerfile
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# In order: `default` means the first of its kind. An entry also takes any key of `worker`.
models:
  - name: english
    kind: speech # speech, chat, voice or speakers
    config: # its [KIND.NAME] table
      model: nvidia/parakeet-tdt-0.6b-v3
  - name: assistant
    kind: chat
    config:
      model: HuggingFaceTB/SmolLM2-360M-Instruct

# What a model's entry leaves out.
worker:
  replicas: 1
  podsPerReplica: 1 # a chat model's tp * pp ranks are spread evenly over these
  gpus: 0 # for each pod
  gpuResource: nvidia.com/gpu
  image: "" # a whole name; else the target is chosen by the kind, the engine and `gpus`
  loadSeconds: 3600 # to download the model, load it and join a gateway
  unjoinedSeconds: 300 # after that, a pod that is joined to no gateway for so long is restarted
  autoscaling:
    enabled: false
    maxReplicas: 4 # `replicas` is the least
    # For each replica, of the sum over all gateways. 0 leaves a metric out.
    queueDepth: 8
    queuedAudioSeconds: 0
    liveStreams: 0
  resources:
    requests: {cpu: "2", memory: 4Gi}
  env: [] # such as HF_TOKEN
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  runtimeClassName: ""

gateway:
  replicas: 2
  config: {} # the rest of antiphon.toml: limits, http, lms
  unreadySeconds: 5 # for which it still takes requests, while the Service stops sending them
  trustedProxies: [] # addresses or networks whose X-Forwarded-For names the caller
  service:
    type: ClusterIP
    port: 8000
    annotations: {}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

drainSeconds: 30
logLevel: info
logFormat: json
encryptWorkerLink: true

# One with ANTIPHON_API_KEY, ANTIPHON_ADMIN_KEY, ANTIPHON_WORKERS_SECRET and, for the PodMonitor,
# PROMETHEUS_API_KEY. Without it the chart makes them, once.
existingSecret: ""

# All that users store. Every gateway mounts it.
data:
  existingClaim: ""
  storageClass: ""
  accessMode: ReadWriteMany
  size: 20Gi

# Hugging Face's cache. Without a claim, each new pod downloads its model.
modelCache:
  existingClaim: ""

networkPolicy:
  enabled: true
  callers: [] # the peers that may reach the API, Prometheus among them; anyone if there are none

podMonitor: # needs the Prometheus Operator
  enabled: false
  labels: {}
