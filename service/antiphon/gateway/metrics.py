"""Every Prometheus metric. Labels never hold a caller's text, so their number is bounded."""

from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_MODEL = ["model"]
_FAILURES = (400, 401, 403, 404, 405, 413, 429, 500, 503)

REQUESTS = Counter(
    "antiphon_requests", "Requests and sockets that have ended.", ["route", "status"]
)
REQUEST_SECONDS = Histogram(
    "antiphon_request_seconds",
    "From a request's first byte to its end.",
    ["route"],
    buckets=_SECONDS,
)
ERRORS = Counter("antiphon_errors", "Errors sent, in mid-stream too.", ["status"])

KEY_REQUESTS = Counter("antiphon_key_requests", "Requests for work, by the key's label.", ["key"])
KEY_AUDIO_SECONDS = Counter("antiphon_key_audio_seconds", "Audio sent to a model.", ["key"])
KEY_CHARACTERS = Counter("antiphon_key_characters", "Text sent to a voice.", ["key"])
KEY_TOKENS = Counter("antiphon_key_tokens", "Of prompts and of completions.", ["key", "kind"])

QUEUE_DEPTH = Gauge("antiphon_queue_depth", "Answers and files that wait or run.", _MODEL)
QUEUED_AUDIO = Gauge("antiphon_queued_audio_seconds", "What is left of those files.", _MODEL)
LIVE_STREAMS = Gauge("antiphon_live_streams", "Open live streams.", _MODEL)
REPLICAS = Gauge("antiphon_replicas", "Replicas that take work.", _MODEL)
RESTARTS = Counter("antiphon_worker_restarts", "Replicas that took a lost one's place.", _MODEL)
RETRIES = Counter("antiphon_retries", "Transcriptions run again after a worker's loss.", _MODEL)

MODEL_STATE = Gauge("antiphon_model_state", "1 for the state that it is in.", ["model", "state"])
MODEL_MEMORY = Gauge("antiphon_model_memory_bytes", "What its workers hold.", ["model", "device"])
LOADS = Counter("antiphon_model_loads", "Loads that have ended.", ["model", "outcome"])
UNLOADS = Counter("antiphon_model_unloads", "Unloads, by their cause.", ["model", "reason"])
LOAD_SECONDS = Histogram(
    "antiphon_model_load_seconds", "Loads that succeeded.", _MODEL, buckets=_SECONDS
)

BATCHES = Counter("antiphon_batches", "Passes through a model.", _MODEL)
BATCH_ITEMS = Counter("antiphon_batch_items", "Clips or sequences in those passes.", _MODEL)
BATCH_SIZE = Gauge("antiphon_batch_size", "The mean size of the latest batches.", _MODEL)

FIRST_TOKEN_SECONDS = Histogram(
    "antiphon_time_to_first_token_seconds", "Queueing and prefill.", _MODEL, buckets=_SECONDS
)
GENERATED_TOKENS = Counter("antiphon_generated_tokens", "Tokens of finished answers.", _MODEL)
TOKENS_PER_SECOND = Histogram(
    "antiphon_tokens_per_second",
    "Each answer's pace after its first token.",
    _MODEL,
    buckets=(1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000),
)
STORED_RESPONSE_BYTES = Gauge("antiphon_stored_response_bytes", "As of the latest one stored here.")
UNSTORED_RESPONSES = Counter("antiphon_unstored_responses", "Those that could not be stored.")

ADAPTER_CHANGES = Counter("antiphon_adapter_changes", "Made through this gateway.", ["change"])
ADAPTER_TRANSFERS = Counter("antiphon_adapter_transfers", "To replicas that lacked one.", _MODEL)

AUDIO_SECONDS = Counter("antiphon_audio_seconds", "Audio transcribed, in files and live.", _MODEL)
REAL_TIME_FACTOR = Histogram(
    "antiphon_real_time_factor",
    "Each file's time to transcribe over its duration.",
    _MODEL,
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5),
)

SPOKEN_SECONDS = Counter("antiphon_spoken_seconds", "Audio that a voice has made.", _MODEL)
CONVERSATIONS = Gauge("antiphon_conversations", "Open Realtime conversations.")
FIRST_AUDIO_SECONDS = Histogram(
    "antiphon_time_to_first_audio_seconds",
    "From the end of a spoken turn to the first audio of its answer.",
    buckets=_SECONDS,
)


def declare_routes(routes: Iterable[str]) -> None:
    """Start their series at 0. A rate cannot see the event that a series first appears with."""
    for status in _FAILURES:
        ERRORS.labels(status)
    for change in ("loaded", "replaced", "unloaded"):
        ADAPTER_CHANGES.labels(change)
    for route in routes:
        REQUEST_SECONDS.labels(route)
        for status in (200, *_FAILURES):
            REQUESTS.labels(route, status)


def declare_model(name: str, kind: str) -> None:
    """Likewise for a model's series."""
    of_kind: dict[str, tuple[Counter | Histogram, ...]] = {
        "speech": (RETRIES, AUDIO_SECONDS, REAL_TIME_FACTOR),
        "voice": (SPOKEN_SECONDS,),
        "speakers": (RETRIES,),
        "chat": (FIRST_TOKEN_SECONDS, GENERATED_TOKENS, TOKENS_PER_SECOND, ADAPTER_TRANSFERS),
    }
    for metric in (RESTARTS, LOAD_SECONDS, BATCHES, BATCH_ITEMS, *of_kind.get(kind, ())):
        metric.labels(name)
    for outcome in ("loaded", "failed", "refused"):
        LOADS.labels(name, outcome)
    for reason in ("idle", "memory"):
        UNLOADS.labels(name, reason)


def record_load(model: str, outcome: str, seconds: float) -> None:
    LOADS.labels(model, outcome).inc()
    if outcome == "loaded":
        LOAD_SECONDS.labels(model).observe(seconds)


def record_unload(model: str, reason: str) -> None:
    UNLOADS.labels(model, reason).inc()
