"""The OpenAPI document's examples: what `/docs` fills in, which works or says what it needs."""

from typing import Any

from antiphon import clips

_MODEL = {"model": "default"}
_QUESTION = "What is the capital of France?"
_KEYWORDS = list(clips.MEDICINES_KEYWORDS)
_TRANSCRIPTION = _MODEL | {"keywords": _KEYWORDS}
_WORDS = [{"word": "Good", "start": 0.2, "end": 0.4}, {"word": "morning", "start": 0.5, "end": 0.9}]

_BODIES: dict[str, Any] = {
    "post /v1/audio/transcriptions": _TRANSCRIPTION,
    "post /v1/audio/translations": _MODEL,
    "post /v1/audio/alignments": _MODEL | {"text": clips.MEDICINES.text},
    "post /v1/subtitles": {"phrases": [_WORDS], "response_format": "srt"},
    "post /v1/audio/speech": _MODEL | {"input": "Your parcel arrives today.", "voice": "alloy"},
    "post /v1/chat/completions": _MODEL
    | {"messages": [{"role": "user", "content": _QUESTION}], "max_tokens": 32},
    "post /v1/completions": _MODEL | {"prompt": "The capital of France is", "max_tokens": 8},
    "post /v1/load_lora_adapter": {"lora_name": "example", "lora_path": "example"},
    "post /v1/unload_lora_adapter": {"lora_name": "example"},
    "post /tokenize": _MODEL | {"prompt": _QUESTION},
    "post /detokenize": _MODEL | {"tokens": [100, 101, 102]},
    "post /v1/responses": _MODEL | {"input": _QUESTION, "max_output_tokens": 32},
    "put /v1/lms/{name}": f"{clips.MEDICINES.text}\n{clips.JARGON.text}\n",
    "patch /v1/lms/{name}": {"weight": 0.3},
    "put /v1/keywords/{name}": {"keywords": _KEYWORDS, "keyword_weights": {"Okafor": 2}},
}

_NEEDS = {
    "post /v1/load_lora_adapter": "a chat model whose table has an `adapter_dir`, with a PEFT "
    "adapter in its subfolder `example`",
    "post /v1/unload_lora_adapter": "the adapter that the one above has loaded",
}
_PATH_PARAMETERS = {
    "/v1/lms/{name}": "example",
    "/v1/keywords/{name}": "example",
    "/v1/models/{name}": "default",
    "/v1/responses/{response_id}": "latest",  # the page puts a real id in its place
}


def add_examples(document: dict[str, Any]) -> dict[str, Any]:
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["example"] = _PATH_PARAMETERS.get(path[: path.index("}") + 1], "")
            if example := _BODIES.get(f"{method} {path}"):
                _add_to_body(operation["requestBody"], example)
            if needs := _NEEDS.get(f"{method} {path}"):
                operation["description"] += f"\n\nThe example needs {needs}."
    return document


def _add_to_body(body: dict[str, Any], example: Any) -> None:
    content = body["content"]
    if isinstance(example, str):
        text = {"schema": {"type": "string"}, "example": example}
        body["content"] = {"text/plain": text} | content
    elif form := content.get("multipart/form-data"):
        # Swagger UI invents a value for a field that has no example. The service ignores a blank.
        for name, field in form["schema"]["properties"].items():
            if name != "file":
                blank = [] if field.get("type") == "array" else ""
                field["example"] = example.get(name, field.get("default") or blank)
    else:
        content["application/json"]["example"] = example
