import os
import re
from pathlib import Path
from typing import get_type_hints

import pytest

from antiphon.chat.types import DEFAULT_CHAT_MODEL
from antiphon.config import CommandLineSettings, load_settings
from antiphon.config.schema import HttpSettings, Limits, Settings, WorkerLinkSettings
from antiphon.errors import StartupError
from antiphon.kinds import KINDS
from antiphon.speech.types import DEFAULT_SPEECH_MODEL
from antiphon.supervisor.assignments import joining_worker, supervised_workers

FULL = """
[http]
port = 9000

[limits]
audio_bytes = "2MiB"

[speech.english]
model = "nvidia/parakeet-ctc-0.6b"
devices = ["cuda:0", "cuda:1"]
lm = "clinic"

[chat.assistant]
model = "./merged-7b"
engine = "vllm"
python = "./.venv-vllm/bin/python"
dtype = "bfloat16"
tp = 2
prompt_template = "internlm2_chat"
system_prompt = "Be brief."
adapters = { support = "./lora/support" }

[lms.clinic]
path = "clinic.arpa.gz"
weight = 0.6
"""


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ANTIPHON_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None, encoding="utf-8"):
        (tmp_path / "etc").mkdir(exist_ok=True)
        (tmp_path / "etc/antiphon.toml").write_bytes(text.encode(encoding))
        return load_settings(Path("etc/antiphon.toml"), flags)

    return load


def test_with_nothing_given_the_default_models_are_served_on_loopback():
    settings = load_settings()
    assert [(name, spec.load) for _, name, spec in settings.models()] == [
        ("nvidia/parakeet-tdt-0.6b-v3", "at_start"),
        ("facebook/wav2vec2-base-960h", "on_demand"),
        ("openai/whisper-small", "on_demand"),
        ("openai/whisper-large-v3-turbo", "on_demand"),
        ("HuggingFaceTB/SmolLM2-360M-Instruct", "at_start"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "on_demand"),
        ("en_US-ljspeech-medium", "on_demand"),
        ("Wespeaker/wespeaker-voxceleb-campplus", "on_demand"),
        ("Wespeaker/wespeaker-voxceleb-resnet34-LM", "on_demand"),
    ]
    assert [spec.default_lm for spec in settings.speech.values()] == [
        "none",
        "en-us",
        "none",
        "none",
    ]
    assert (settings.http.host, settings.http.port) == ("127.0.0.1", 8000)


def test_a_model_flag_replaces_the_defaults_of_its_kind_alone():
    settings = load_settings(None, CommandLineSettings(models={"speech": {"model": "org/id"}}))
    assert (list(settings.speech), len(settings.chat)) == (["org/id"], 2)
    assert settings.kinds_with_defaults == {"chat", "voice", "speakers"}
    assert not load_settings(
        None, CommandLineSettings(models={"speech": {"model": "none"}})
    ).speakers


def test_a_general_flag_changes_every_default_and_an_adapter_keeps_the_released_model():
    def chat(**keys):
        return list(load_settings(None, CommandLineSettings(models={"chat": keys})).chat.values())

    assert [spec.dtype for spec in chat(dtype="float32")] == ["float32", "float32"]
    assert [(spec.model, spec.load) for spec in chat(adapter="a")] == [
        (DEFAULT_CHAT_MODEL, "at_start")
    ]


def test_a_table_with_no_model_keeps_the_released_one(load):
    models = load("[speech.a]\nload = 'On_Demand'\n[chat.b]").models()
    assert [(spec.model, spec.load) for _, _, spec in models] == [
        (DEFAULT_SPEECH_MODEL, "on_demand"),
        (DEFAULT_CHAT_MODEL, "at_start"),
    ]


def test_paths_are_relative_to_the_file_and_names_stay_names(load, tmp_path):
    settings = load(FULL)
    chat, etc = settings.chat["assistant"], tmp_path / "etc"
    assert settings.lms["clinic"].path == etc / "clinic.arpa.gz"
    assert (chat.model, chat.adapters) == (f"{etc}/merged-7b", {"support": f"{etc}/lora/support"})
    assert (chat.prompt_template, chat.system_prompt) == ("internlm2_chat", "Be brief.")
    assert settings.speech["english"].model == "nvidia/parakeet-ctc-0.6b"
    assert settings.limits.audio_bytes == 2 << 20


def test_flags_win_over_variables_and_variables_over_the_file(load, monkeypatch):
    assert load(FULL).http.port == 9000
    monkeypatch.setenv("ANTIPHON_HTTP_PORT", "9001")
    assert load(FULL).http.port == 9001
    assert load(FULL, CommandLineSettings(http={"port": 9002})).http.port == 9002


def test_variables_that_kubernetes_sets_are_left_alone(monkeypatch):
    for name in ("PORT", "HTTP_PORT_80_TCP", "WORKERS_PORT", "CHAT_SERVICE_HOST"):
        monkeypatch.setenv(f"ANTIPHON_{name}", "tcp://127.0.0.1:80")
    assert load_settings().http.port == 8000


def test_model_flags_change_the_first_table_or_remove_the_kind(load):
    settings = load(
        FULL,
        CommandLineSettings(
            models={"speech": {"model": "none"}, "chat": {"tp": 4}}, lms=["extra=a=b.arpa"]
        ),
    )
    assert (settings.speech, settings.chat["assistant"].tp) == ({}, 4)
    assert settings.lms["extra"].path == Path("a=b.arpa")


def test_a_file_that_names_one_model_gets_no_default_beside_it(load):
    settings = load(
        "[speech.english]", CommandLineSettings(models={"chat": {"trust_remote_code": True}})
    )
    assert (list(settings.speech), settings.chat) == (["english"], {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = FULL.replace("Be brief.", "Sei “höflich”, für 5 €.")
    assert load(text.replace("\n", "\r\n"), encoding=encoding) == load(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1,5 GB", 1_500_000_000),
        ("0,125 GiB", 2**27),
        ("1.500 kB", 1500),
        ("500,000,000", 500_000_000),
        ("500.000.000 Bytes", 500_000_000),
        ("1,024", 1024),
        ("1\u202f024 MiB", 2**30),
        ("512Mi", 2**29),
        ("2g", 2 * 10**9),
    ],
)
def test_a_size_is_read_whole(load, monkeypatch, text, size):
    monkeypatch.setenv("ANTIPHON_LIMITS_LM_BYTES", text)
    limits = load(f"[limits]\naudio_bytes = '{text}'").limits
    assert (limits.audio_bytes, limits.lm_bytes) == (size, size)


def numeric_keys():
    tables = {"": Settings, "http": HttpSettings, "workers": WorkerLinkSettings, "limits": Limits}
    tables |= {f"{name}.a": kind.spec for name, kind in KINDS.items()}
    for name, table in tables.items():
        for key, annotation in get_type_hints(table).items():
            if re.search(r"\b(int|float|ByteSize)\b", str(annotation)) and key[0] != "_":
                yield name, key


@pytest.mark.parametrize("value", ["inf", "nan", "1e30", "-1e30", "1" + "0" * 30])
def test_every_number_has_a_range(load, value):
    keys = [(table, key) for table, key in numeric_keys() if key != "model_config"]
    assert len(keys) > 40
    for table, key in keys:
        with pytest.raises(StartupError, match=f"{key}.* must be"):
            load(f"{f'[{table}]' if table else ''}\n{key} = {value}")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (
            "DRAIN_SECONDS",
            "inf",
            r"drain_seconds \(from ANTIPHON_DRAIN_SECONDS\): must be a finite",
        ),
        ("WORKERS_TIMEOUT_SECONDS", "0.3", r"workers.timeout_seconds \(from .*must be at least 1"),
        ("DATA_DIR", os.fsdecode(b"caf\xe9"), r"data_dir: 'caf\\xe9' is not UTF-8"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value, cause):
    monkeypatch.setenv(f"ANTIPHON_{name}", value)
    with pytest.raises(StartupError, match=cause):
        load_settings()


def test_values_as_people_type_them_read_the_same(load):
    clean = """log_level = "debug"
    workers = {listen = "tcp://127.0.0.1:8001", gateway = "tcp://hub:8001"}
    chat.a = {engine = "vllm", devices = ["cuda:0"], aliases = ["GPT"]}"""
    typed = """log_level = "DEBUG"
    workers = {listen = "localhost:8001", gateway = "hub:8001"}
    chat.a = {engine = "vLLM", devices = "CUDA:0", aliases = "GPT"}"""
    assert load(typed) == load(clean)


def test_a_commands_model_is_a_tables_name_or_else_an_id(load):
    settings = load(FULL + "[speech.other]\nmodel = 'b'\naliases = ['second']")
    tables = [list(settings.speech_tables(name)) for name in (None, "other", "second", "org/id")]
    assert tables == [["english", "other"], ["other"], ["other"], ["org/id"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[http]\nprot = 1", r"`prot` in \[http\]. Did you mean `port`"),
        ("[chat.a]\nengin = 'hf'", r"`engin` in \[chat.a\]. Did you mean `engine`"),
        ("[limit]", "Did you mean `limits`"),
        ("port = 1", r"belongs in \[http\]"),
        ("[speech]\nmodel = 'x'", r"\[speech.NAME\]"),
        ("[http]\nport = 'high'", "http.port: must be a whole number$"),
        ("[chat.a]\nengine = 'tgi'", "chat.a.engine: .*'vllm'"),
        ("[chat.a]\ntp = 0", "`tp` of the model 'a'"),
        ("[chat.qwen2.5]\ntp = 2", r'needs quotes: \[chat."qwen2.5"\]'),
        ("[chat.a.adaptors]\nb = 'c'", "Did you mean `adapters`"),
        ("[lms.a]\nweight = 1", "lms.a.path: is missing"),
        ("[speech.calls]\nkeywords = ['Zorblax']", r"calls\]. It is no setting, but is sent with"),
        ("[chat.a]\ntemperature = 0", "is sent with each request"),
        ("keywords = 50", r"belongs in \[limits\]"),
        ("[speech.a]\nweight = 1", r"belongs in \[lms.NAME\]"),
        ("[http]\napi_key = 'k'", "belongs at the top, above the first table"),
        ("[limits]\naudio_bytes = '1,024 MiB'", 'ambiguous: write "1024 MiB" or "1.024 MiB"'),
        *(
            (f"[limits]\naudio_bytes = {size}", "limits.audio_bytes: must be a number of bytes")
            for size in ("'1 GB 500 MB'", "'1,50,0'", "'1.5'", "'2 x 1GB'", "'-1MB'", "true")
        ),
        ("[lms.none]\npath = 'x'", "reserved"),
        ("[speech.a]\n[chat.a]", "'a' is used 2 times"),
        ("[http\n", r"antiphon.toml: .*line 1"),
        ("[http]\nport =\xa08000", "line 2.*non-breaking"),
        ("[http]\nhost = “::1”", "line 2.*straight quotes"),
        ("drain_seconds = 1,5\n", "line 1.*decimal point"),
        ("[limits]\nlm_bytes = 2GiB\n", "line 2.*needs quotes"),
        ("version = 2", "version 2 is unknown"),
    ],
)
def test_a_mistake_is_named(load, text, cause):
    with pytest.raises(StartupError, match=cause):
        load(text)


def test_each_device_gets_a_speech_replica_and_only_hf_gets_a_process_for_each_rank(load):
    groups = supervised_workers(
        load(FULL + "[chat.big]\ntp = 2\npp = 2"), "tcp://gateway:1", "secret"
    )
    assert [(group.name, group.spec.devices, group.processes) for group in groups] == [
        ("english", ("cuda:0",), 1),
        ("english", ("cuda:1",), 1),
        ("assistant", (), 1),
        ("big", (), 4),
    ]


def test_a_joining_worker_needs_a_secret_one_model_and_one_replicas_devices(load, monkeypatch):
    with pytest.raises(StartupError, match="ANTIPHON_WORKERS_SECRET"):
        joining_worker(load(FULL), "english", ["cpu"])
    monkeypatch.setenv("ANTIPHON_WORKERS_SECRET", "sesame")
    with pytest.raises(StartupError, match="english, assistant"):
        joining_worker(load(FULL), None, [])
    with pytest.raises(StartupError, match="--device"):
        joining_worker(load(FULL), "english", [])
    assert joining_worker(load(FULL), "english", ["cuda:1"]).spec.devices == ("cuda:1",)
