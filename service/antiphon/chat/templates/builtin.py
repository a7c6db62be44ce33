"""xtuner's templates, by its names for them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from antiphon.chat.templates.turns import TurnTemplate

_CHATML = TurnTemplate(
    system="<|im_start|>system\n{system}<|im_end|>\n",
    instruction="<|im_start|>user\n{input}<|im_end|>\n<|im_start|>assistant\n",
    suffix="<|im_end|>",
    suffix_as_eos=True,
    sep="\n",
    stop_words=("<|im_end|>",),
)
_QWEN = replace(_CHATML, stop_words=("<|im_end|>", "<|endoftext|>"))
_VICUNA = TurnTemplate(
    system="{preamble} {system}\n ", instruction="USER: {input} ASSISTANT:", sep="\n"
)
_DEEPSEEK_CODER = TurnTemplate(
    system="{preamble} {system}\n",
    instruction="### Instruction:\n{input}\n### Response:\n",
    sep="\n",
)
_MISTRAL = TurnTemplate(
    system="[INST] {system} [/INST]\n", instruction="[INST] {input} [/INST]", sep="\n"
)

_BY_NAME = {
    "baichuan2_chat": TurnTemplate(
        system="{system}\n", instruction="<reserved_106>{input}<reserved_107>", sep="\n"
    ),
    "baichuan_chat": TurnTemplate(
        system="{system}\n", instruction="<reserved_102>{input}<reserved_103>", sep="\n"
    ),
    "chatglm2": TurnTemplate(
        system="{system}\n", instruction="[Round {round}]\n\n问：{input}\n\n答：", sep="\n\n"
    ),
    "chatglm3": TurnTemplate(
        system="<|system|>\n{system}", instruction="<|user|>\n{input}<|assistant|>\n", sep="\n"
    ),
    "code_llama_chat": TurnTemplate(system="{system}\n", instruction="[INST] {input} [/INST]"),
    "cohere_chat": TurnTemplate(
        system="<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>{system}<|END_OF_TURN_TOKEN|>",
        instruction="<|START_OF_TURN_TOKEN|><|USER_TOKEN|>{input}<|END_OF_TURN_TOKEN|>"
        "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        suffix="<|END_OF_TURN_TOKEN|>",
        suffix_as_eos=True,
        stop_words=("<|END_OF_TURN_TOKEN|>",),
    ),
    "deepseek_coder": _DEEPSEEK_CODER,
    "deepseek_moe": _MISTRAL,
    "deepseek_v2": TurnTemplate(
        system="{system}\n\n",
        instruction="User: {input}\n\nAssistant: ",
        suffix="<｜end▁of▁sentence｜>",
        suffix_as_eos=True,
        stop_words=("<｜end▁of▁sentence｜>",),
    ),
    "deepseekcoder": _DEEPSEEK_CODER,
    "default": TurnTemplate(
        system="<|System|>:{system}\n", instruction="<|User|>:{input}\n<|Bot|>:", sep="\n"
    ),
    "gemma": TurnTemplate(
        system="<start_of_turn>system\n{system}<end_of_turn>\n",
        instruction="<start_of_turn>user\n{input}<end_of_turn>\n<start_of_turn>model\n",
        suffix="<end_of_turn>",
        sep="\n",
        stop_words=("<end_of_turn>",),
    ),
    "internlm2_chat": _CHATML,
    "internlm_chat": TurnTemplate(
        system="<|System|>:{system}\n",
        instruction="<|User|>:{input}<eoh>\n<|Bot|>:",
        suffix="<eoa>",
        suffix_as_eos=True,
        sep="\n",
        stop_words=("<eoa>",),
    ),
    "llama2_chat": TurnTemplate(
        system="[INST] <<SYS>>\n {preamble}\n{system}\n<</SYS>>\n [/INST] ",
        instruction="[INST] {input} [/INST]",
        sep="\n",
    ),
    "llama3_chat": TurnTemplate(
        system="<|start_header_id|>system<|end_header_id|>\n\n{system}<|eot_id|>",
        instruction="<|start_header_id|>user<|end_header_id|>\n\n{input}<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        suffix="<|eot_id|>",
        suffix_as_eos=True,
        stop_words=("<|eot_id|>",),
    ),
    "minicpm": TurnTemplate(instruction="<用户> {input} <AI>", sep="\n"),
    "minicpm3": _QWEN,
    "mistral": _MISTRAL,
    "mixtral": _MISTRAL,
    "moss_sft": TurnTemplate(
        system="{system}\n",
        instruction="<|Human|>: {input}<eoh>\n",
        sep="\n",
        stop_words=("<eoc>", "<eom>"),
    ),
    "phi3_chat": TurnTemplate(
        system="<|system|>\n{system}<|end|>\n",
        instruction="<|user|>\n{input}<|end|>\n<|assistant|>\n",
        suffix="<|end|>",
        suffix_as_eos=True,
        sep="\n",
        stop_words=("<|end|>",),
    ),
    "qwen_chat": _QWEN,
    "vicuna": _VICUNA,
    "wizardcoder": TurnTemplate(
        system="{preamble}\n\n{system}\n ",
        instruction="### Instruction:\n{input}\n\n### Response:",
        sep="\n\n",
    ),
    "wizardlm": _VICUNA,
    "zephyr": TurnTemplate(
        system="<|system|>\n{system}\n", instruction="<|user|>\n{input}\n<|assistant|>\n", sep="\n"
    ),
}


def canonical_name(name: str) -> str:
    """Names may be written with `-` or `_`, and in either case."""
    return name.strip().lower().replace("-", "_")


class _TemplatesByName(Mapping[str, TurnTemplate]):
    def __getitem__(self, name: str) -> TurnTemplate:
        return _BY_NAME[canonical_name(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(_BY_NAME)

    def __len__(self) -> int:
        return len(_BY_NAME)

    def __repr__(self) -> str:
        return f"<templates: {', '.join(self)}>"


TEMPLATES: Mapping[str, TurnTemplate] = _TemplatesByName()
