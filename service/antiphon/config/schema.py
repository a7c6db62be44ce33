"""The tables of `antiphon.toml`. Key `k` of table `[t]` is also the variable `ANTIPHON_T_K`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from platformdirs.unix import Unix
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    create_model,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from antiphon.chat.types import MOST_IMAGE_PIXELS
from antiphon.config.sizes import Size
from antiphon.kinds import KINDS, ModelSpec
from antiphon.speech.types import SpeechSpec
from antiphon_client.types.transcription import LmWeight, Weight

MIB, GIB = 1 << 20, 1 << 30


def _items(value: object) -> object:
    """A list, or in a variable its items with commas between them."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _tcp_address(address: str) -> str:
    """ZeroMQ needs the scheme, and cannot listen at a name."""
    address = address if "://" in address else f"tcp://{address}"
    return address.replace("tcp://localhost:", "tcp://127.0.0.1:")


def _tcp_addresses(addresses: str) -> str:
    entries = addresses.replace(",", " ").split() or [addresses]
    return ",".join(map(_tcp_address, entries))


Address = Annotated[str, AfterValidator(_tcp_address)]
Addresses = Annotated[str, BeforeValidator(_joined), AfterValidator(_tcp_addresses)]
AnyCase = BeforeValidator(_folded)
Origin = Annotated[str, AfterValidator(lambda origin: origin.lower().rstrip("/"))]
Origins = Annotated[list[Origin], NoDecode, BeforeValidator(_items)]
Host = Annotated[
    str,
    Field(pattern=r"^((\*\.)?[\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?$"),
    AfterValidator(str.lower),
]
Hosts = Annotated[list[Host], NoDecode, BeforeValidator(_items)]
Keys = Annotated[SecretStr | None, BeforeValidator(_joined)]


class _SettingsTable(BaseSettings):
    model_config = SettingsConfigDict(
        env_ignore_empty=True, validate_assignment=True, allow_inf_nan=False
    )

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]  # variables win over the file


class HttpSettings(_SettingsTable, env_prefix="ANTIPHON_HTTP_"):
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)  # 0 takes any free port
    allowed_origins: Origins = []  # of other sites' pages that may call the service
    image_hosts: Hosts = []  # from which a chat's images may be fetched


class WorkerLinkSettings(_SettingsTable, env_prefix="ANTIPHON_WORKERS_"):
    listen: Address | None = None  # where the gateway waits for workers that it did not start
    gateway: Addresses = "tcp://127.0.0.1:8001"  # what `antiphon worker` dials: one, or several
    secret: SecretStr | None = None
    encrypt: bool = False  # on both sides
    timeout_seconds: float = Field(default=10, ge=1)  # of silence; workers beat twice a second
    retry_wait_seconds: NonNegativeFloat = 120  # for a lost worker's replacement
    health_file: Path | None = None  # a worker touches it at each beat while it is joined


class Limits(_SettingsTable, env_prefix="ANTIPHON_LIMITS_"):
    audio_bytes: Size = ByteSize(GIB)
    audio_seconds: PositiveFloat = 6 * 3600
    separate_channels: PositiveInt = 8
    json_bytes: Size = ByteSize(32 * MIB)
    json_depth: int = Field(default=64, ge=8, le=190)
    json_values: PositiveInt = 2_000_000
    json_objects: PositiveInt = 200_000
    list_items: PositiveInt = 50_000
    messages: PositiveInt = 10_000
    buffer_bytes: Size | None = None  # for the bodies of all requests together, in memory
    spool_bytes: Size | None = None  # likewise on disk
    connections: int = Field(default=2048, ge=16)
    socket_message_bytes: Size = ByteSize(24 * MIB)
    keywords: PositiveInt = 20_000
    keyword_length: PositiveInt = 200
    text_characters: PositiveInt = 1_000_000  # of a text to align or to tokenise
    spoken_characters: PositiveInt = 50_000
    beam_size: PositiveInt = 128
    lm_bytes: Size = ByteSize(4 * GIB)
    lm_order: int = Field(default=16, ge=1, le=16)
    adapter_bytes: Size = ByteSize(16 * GIB)  # of all stored adapters together
    images: PositiveInt = 8
    image_pixels: PositiveInt = MOST_IMAGE_PIXELS
    image_bytes: Size = ByteSize(24 * MIB)
    image_seconds: PositiveFloat = 10
    image_redirects: int = Field(default=3, ge=0)
    audio_parts: PositiveInt = 64
    stored_response_bytes: Size = ByteSize(GIB)  # of all keys together
    stored_response_seconds: PositiveFloat = 30 * 24 * 3600
    queued_requests: PositiveInt = 256
    queued_audio_seconds: PositiveInt = 100 * 3600
    queued_bytes: Size = ByteSize(GIB)
    live_streams: PositiveInt = 64
    requests_per_minute: PositiveInt | None = None  # for each key
    idle_stream_seconds: PositiveFloat = 300
    stall_seconds: PositiveFloat = 60

    @property
    def buffer_total(self) -> int:
        return self.buffer_bytes or max(GIB, 16 * self.json_bytes, 16 * self.socket_message_bytes)

    @property
    def spool_total(self) -> int:
        return self.spool_bytes or max(16 * GIB, 4 * self.audio_bytes, 4 * self.lm_bytes)


@dataclass(frozen=True)
class LmWeights:
    """An LM's default weights. None leaves one to the decoder."""

    weight: LmWeight | None = None
    word_bonus: Weight | None = None

    def over(self, others: "LmWeights") -> "LmWeights":
        """These, and the others' where these have none."""
        return LmWeights(
            others.weight if self.weight is None else self.weight,
            others.word_bonus if self.word_bonus is None else self.word_bonus,
        )


@dataclass(frozen=True)
class LmSpec:
    """A `[lms.NAME]` table."""

    path: Path
    weight: LmWeight | None = None
    word_bonus: Weight | None = None
    unit: Literal["word", "token"] | None = None
    model_weights: dict[str, LmWeights] = field(default_factory=dict)  # by speech model


if TYPE_CHECKING:

    class _ModelTables(_SettingsTable):
        speech: dict[str, SpeechSpec] = {}

else:
    _TABLES = {name: (dict[str, kind.spec], {}) for name, kind in KINDS.items()}
    _ModelTables = create_model("_ModelTables", __base__=_SettingsTable, **_TABLES)


class Settings(_ModelTables, env_prefix="ANTIPHON_"):
    api_key: Keys = None  # one, a list, or several with commas between them
    api_keys: dict[str, SecretStr] = Field(default_factory=dict)  # by label
    admin_key: SecretStr | None = None
    allow_unauthenticated: bool = False
    unready_seconds: NonNegativeFloat = 0  # for which a gateway serves on before it drains
    drain_seconds: NonNegativeFloat = 30
    data_dir: Path = Field(default_factory=lambda: Unix("antiphon").user_data_path)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    http: HttpSettings = Field(default_factory=HttpSettings)
    workers: WorkerLinkSettings = Field(default_factory=WorkerLinkSettings)
    limits: Limits = Field(default_factory=Limits)
    lms: dict[str, LmSpec] = Field(default_factory=dict)
    _kinds_with_defaults: set[str] = PrivateAttr(default_factory=set)

    @property
    def kinds_with_defaults(self) -> set[str]:
        """The kinds of which nobody named a model, and whose tables are the defaults."""
        return self._kinds_with_defaults

    def models(self) -> list[tuple[str, str, ModelSpec]]:
        """Every model's kind, name and table."""
        return [(kind, name, spec) for kind in KINDS for name, spec in getattr(self, kind).items()]

    def tables(self, kind: str, name: str | None) -> dict[str, Any]:
        """What a command's name for a model can mean: a table's name, or else an id or a path.

        With no name it is any of the tables, in order, or of the defaults if there is none.
        """
        own: dict[str, ModelSpec] = getattr(self, kind)
        if name is None or name == "default":
            return own or {spec.model: spec for spec in KINDS[kind].defaults}
        for table, spec in own.items():
            if name in (table, *spec.aliases):
                return {table: spec}
        return {name: KINDS[kind].spec(name)}

    def speech_tables(self, name: str | None) -> dict[str, SpeechSpec]:
        return self.tables("speech", name)

    @property
    def caller_keys(self) -> dict[str, str | None]:
        """Each key's secret, with its label if it has one."""
        plain = self.api_key.get_secret_value().split(",") if self.api_key else []
        labelled = {key.get_secret_value().strip(): label for label, key in self.api_keys.items()}
        return {key.strip(): None for key in plain if key.strip()} | labelled
