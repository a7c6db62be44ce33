"""The plain values of chat. Safe to import anywhere: no torch, no pydantic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from antiphon.errors import InvalidRequest, StartupError
from antiphon.parallel import Mapping
from antiphon.parallel.devices import replica_devices

# Of a table or a `ChatModel` that names none. The service's own defaults are in kinds.py.
DEFAULT_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_IMAGE_PIXELS = 50_000_000

EngineName = Literal["hf", "vllm", "lmdeploy"]
FinishReason = Literal["stop", "length", "tool_calls"]
ToolFormatName = Literal["auto", "hermes", "llama3", "granite", "internlm2"]
PluginDialect = Literal["auto", "native", "moss", "react"]
SearchApi = Literal["searxng", "serper"]
JsonSchema = dict[str, Any]

# The type, and the lowest and highest value, of each number in a `Generation`.
GENERATION_RANGES: dict[str, tuple[type[float], float, float]] = {
    "max_tokens": (int, 1, math.inf),
    "temperature": (float, 0, 100),
    "top_p": (float, 0, 1),
    "top_k": (int, -1, math.inf),
    "repetition_penalty": (float, 0.01, 100),
    "presence_penalty": (float, -2, 2),
    "frequency_penalty": (float, -2, 2),
    "seed": (int, -math.inf, math.inf),
    "n": (int, 1, 128),
    "logprobs": (int, 0, 20),
    "min_p": (float, 0, 1),
    "min_tokens": (int, 0, math.inf),
}
SEEDS = 2**63  # a larger one counts by its remainder
MAX_STOPS, MAX_STOP_LENGTH = 64, 1000
MAX_STOP_IDS = 64
MAX_BIASES = 1024  # each is applied at every step of a batch that others share


@dataclass(frozen=True)
class ChatSpec:
    """A `[chat.NAME]` table: one language model and how to run it."""

    model: str = DEFAULT_CHAT_MODEL
    engine: EngineName = "hf"
    python: str | None = None
    devices: tuple[str, ...] = ()  # tp * pp of them make one replica; empty: the first ones
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    tp: int = 1
    pp: int = 1
    threads: int | None = None  # for each rank
    context_length: int | None = None  # None: the model's own
    max_batch_size: int = 64
    kv_cache_bytes: int | None = None  # for each rank; None: sized from free memory
    gpu_memory_fraction: float | None = None  # of each card, for weights and cache together
    prompt_template: str | None = None  # a built-in name or a file; None: the model's own
    system_prompt: str | None = None  # text, a file or a built-in name
    bot_name: str = "Antiphon"
    adapter: str | None = None  # applied to requests for the model's own name
    adapters: dict[str, str] = field(default_factory=dict)  # further model names
    rope_scaling_factor: float | None = None
    dynamic_ntk: bool = False
    logn_attn: bool = False
    engine_args: dict[str, Any] = field(default_factory=dict)  # passed to vLLM or LMDeploy
    aliases: tuple[str, ...] = ()
    trust_remote_code: bool = False
    llava: str | None = None  # a LLaVA folder as xtuner saves it, or its id on the hub
    visual_encoder: str | None = None  # for a LLaVA folder that holds none
    visual_select_layer: int = -2  # the encoder's hidden layer that the projector reads
    tool_format: ToolFormatName = "auto"  # how the model writes calls; auto reads its template
    plugins: tuple[str, ...] = ()  # calculate, solve, search, FILE.py:FUNCTION, MODULE:FUNCTION
    plugin_dialect: PluginDialect = "auto"  # moss with the moss_sft template, or else native
    plugin_rounds: int = 4  # times that the model may write for one answer; the last must answer
    plugin_seconds: float = 10  # for one call
    search_api: SearchApi = "searxng"  # Serper's key is the variable SERPER_API_KEY
    search_url: str | None = None
    load: Literal["at_start", "on_demand"] = "at_start"
    unload_after_seconds: float | None = None  # of being idle
    adapter_dir: str | None = None  # below which an admin may load adapters while it runs
    max_loras: int = 4  # of those, how many a replica holds at once
    max_lora_rank: int = 16  # and their highest rank
    gpu_reserve_bytes: int | None = None  # of each card, that a cache of no stated size leaves free
    quantization: Literal["int8"] | None = None  # of the weights as they load, on `hf` and a CPU

    @property
    def adapter_slots(self) -> int:
        return self.max_loras if self.adapter_dir else 0

    def mapping(self, rank: int = 0) -> Mapping:
        """A rank's place in one replica, whose ranks share one host."""
        if self.tp < 1 or self.pp < 1:
            raise StartupError(f"tp and pp must be at least 1, not {self.tp} and {self.pp}")
        size = self.tp * self.pp
        return Mapping(size, rank, size, self.tp, self.pp)

    def replicas(self) -> list[Self]:
        """This spec once for each replica, with `devices` cut to that replica's."""
        return [replace(self, devices=own) for own in replica_devices(self.mapping(), self.devices)]


def setting_choices(key: str) -> list[str]:
    """The words that a `ChatSpec` field may be. Empty if it is no choice between words."""
    kinds = get_args(ChatSpec.__annotations__[key])
    return [word for kind in kinds for word in get_args(kind) or [kind] if isinstance(word, str)]


@dataclass(frozen=True)
class Generation:
    """What a caller asks of an answer. None takes the model's own default."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None  # 0 is off
    repetition_penalty: float | None = None  # over prompt and answer, as transformers has it
    presence_penalty: float = 0.0  # these two over the answer alone, as OpenAI has them
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] = field(default_factory=dict)
    seed: int | None = None
    n: int = 1
    logprobs: int | None = None  # how many runners-up to report; 0 is the chosen token alone
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    min_p: float = 0.0  # of the best token's probability
    min_tokens: int = 0  # before any stop counts
    stop_token_ids: tuple[int, ...] = ()
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    prompt_logprobs: int | None = None  # as `logprobs`, for each token of the prompt

    def check_ranges(self) -> None:
        """Refuse, by name, a setting that no model could honour."""
        ranges = GENERATION_RANGES | {"prompt_logprobs": GENERATION_RANGES["logprobs"]}
        for name, (kind, low, high) in ranges.items():
            value = getattr(self, name)
            if kind is int and not isinstance(value, int | None):
                raise InvalidRequest(f"{name} must be a whole number, not {value!r}.", param=name)
            if value is not None and not (isinstance(value, int | float) and low <= value <= high):
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InvalidRequest(f"{name} must be {allowed}, not {value!r}.", param=name)
        biases = self.logit_bias.values()
        if len(biases) > MAX_BIASES or not all(-100 <= bias <= 100 for bias in biases):
            raise InvalidRequest(
                f"logit_bias takes at most {MAX_BIASES:,} ids, each with a bias from -100 to 100.",
                param="logit_bias",
            )
        if len(self.stop) > MAX_STOPS or any(len(stop) > MAX_STOP_LENGTH for stop in self.stop):
            message = f"stop takes at most {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters."
            raise InvalidRequest(message, param="stop")
        if len(self.stop_token_ids) > MAX_STOP_IDS:
            message = f"stop_token_ids takes at most {MAX_STOP_IDS} ids."
            raise InvalidRequest(message, param="stop_token_ids")
        if self.max_tokens and self.min_tokens > self.max_tokens:
            message = f"min_tokens must be at most max_tokens, which is {self.max_tokens}."
            raise InvalidRequest(message, param="min_tokens")


@dataclass(frozen=True)
class Grammar:
    """What a text must fit. For `json` and `choice`, `text` is a schema or a list, as JSON."""

    kind: Literal["json", "regex", "choice", "grammar"]  # the last is GBNF or Lark
    text: str


@dataclass(frozen=True)
class Tool:
    """A function that the model may ask its caller to run."""

    name: str
    description: str = ""
    parameters: JsonSchema | None = None  # None: it takes none
    strict: bool = False  # hold even a call that the model chose freely to `parameters`


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON


@dataclass(frozen=True)
class Image:
    data: bytes = field(repr=False)  # the file, still encoded
    at: int = 0  # how many characters of its message come before it


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: tuple[Image, ...] = ()  # a user's, in order
    tool_calls: tuple[ToolCall, ...] = ()  # an assistant's
    tool_call_id: str | None = None  # the call that a tool's message answers


@dataclass(frozen=True)
class ChatRequest:
    """A conversation to answer or, with `prompt` or `prompt_ids`, raw text to continue."""

    messages: tuple[Message, ...] = ()
    prompt: str | None = None
    prompt_ids: tuple[int, ...] | None = None
    generation: Generation = field(default_factory=Generation)
    adapter: str | None = None  # a key of ChatSpec.adapters
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    json_schema: JsonSchema | None = None  # what the answer's content must be an instance of
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed_tools: tuple[str, ...] | None = None  # the names that may be called; None: all
    parallel_tool_calls: bool = True
    plugins: tuple[str, ...] | None = None  # those of the model's to offer; None: all
    reasoning_effort: str | None = None  # as OpenAI names them; "none" means no thinking
    effort_is_hint: bool = False  # a model that does not think ignores it, and does not refuse
    truncation: Literal["auto", "disabled"] = "disabled"  # auto drops old turns that do not fit
    grammar: Grammar | None = None  # for the content, in place of `json_schema`
    add_generation_prompt: bool = True  # whether the template opens the assistant's turn
    continue_final_message: bool = False  # the last message is the beginning of the answer
    add_special_tokens: bool = True  # whether `prompt` gets the tokenizer's BOS
    echo: bool = False  # the prompt is given back before the answer
    prompt_only: bool = False  # and no answer follows


@dataclass(frozen=True)
class TokenLogprob:
    token: bytes  # may be part of a character
    logprob: float
    top: tuple[tuple[bytes, float], ...] = ()


@dataclass(frozen=True)
class PromptToken:
    id: int
    token: bytes
    logprob: float | None = None  # the first has none
    rank: int | None = None  # 1 is the likeliest; None if the engine does not say
    top: tuple[tuple[int, bytes, float], ...] = ()
    offset: int = 0  # in the prompt's text


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0  # among the completion's


@dataclass(frozen=True)
class ToolCallDelta:
    """The next piece of call `index`. Its first piece has `id` and `name`."""

    index: int
    arguments: str = ""
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class PluginStep:
    """A call that the service ran for the model."""

    name: str
    arguments: str  # JSON
    result: str
    failed: bool = False


@dataclass(frozen=True)
class ChatDelta:
    """The next piece of choice `index`. Its last piece has `finish_reason` and `usage`."""

    index: int = 0
    content: str = ""
    reasoning: str = ""
    logprobs: tuple[TokenLogprob, ...] = ()
    finish_reason: FinishReason | None = None
    usage: Usage | None = None  # of this choice alone
    tool_calls: tuple[ToolCallDelta, ...] = ()
    plugin_steps: tuple[PluginStep, ...] = ()
    echo: str = ""  # this and the next come before the answer, if they are asked for
    prompt_logprobs: tuple[PromptToken, ...] = ()


def join_deltas(deltas: Sequence[ChatDelta]) -> ChatDelta:
    """The pieces of one choice, as one."""
    return replace(
        deltas[-1] if deltas else ChatDelta(),
        content="".join(delta.content for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        logprobs=tuple(entry for delta in deltas for entry in delta.logprobs),
        tool_calls=tuple(call for delta in deltas for call in delta.tool_calls),
        plugin_steps=tuple(step for delta in deltas for step in delta.plugin_steps),
        echo="".join(delta.echo for delta in deltas),
        prompt_logprobs=tuple(entry for delta in deltas for entry in delta.prompt_logprobs),
    )
