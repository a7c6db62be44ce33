"""What the chart renders, and which values it refuses."""

import re
import tomllib

import pytest
import yaml

from antiphon import __version__
from antiphon.config import load_settings
from antiphon.kinds import KINDS
from tests.docker.helm import CHART, EVERYTHING, HelmError, Release, helm

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def release():
    return Release(EVERYTHING)


def settings_of(release, model, folder):
    volumes = release.pod(model)["spec"]["volumes"]
    (name,) = (volume["configMap"]["name"] for volume in volumes if "configMap" in volume)
    (folder / "antiphon.toml").write_text(release.named("ConfigMap", name)["data"]["antiphon.toml"])
    return load_settings(folder / "antiphon.toml")


def chat(**entry):
    return {"models": [{"name": "a", "kind": "chat", **entry}]}


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_it_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", values=values).stdout


def test_the_defaults_are_the_services_own(tmp_path):
    release = Release()
    models = [spec.model for *_, spec in settings_of(release, None, tmp_path).models()]
    assert models == [KINDS[kind].defaults[0].model for kind in ("speech", "chat")]
    assert release.container(None)["image"] == f"antiphon-gateway:{__version__}"


def test_the_manuals_values_render(tmp_path):
    page = (CHART.parents[1] / "docs/kubernetes.md").read_text()
    release = Release(yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0]))
    assert {kind for kind, *_ in settings_of(release, None, tmp_path).models()} == KINDS.keys()


def test_the_service_reads_every_table_as_it_was_given_and_in_order(release, tmp_path):
    assert {model["kind"] for model in EVERYTHING["models"]} == KINDS.keys()
    gateway = settings_of(release, None, tmp_path)
    assert [name for _, name, _ in gateway.models()] == [m["name"] for m in EVERYTHING["models"]]
    assert [name for _, name, spec in gateway.models() if spec.load == "on_demand"] == ["letters"]
    assert (gateway.limits.json_values, gateway.lms["clinic"].weight) == (3_000_000, 0.2)
    for model in EVERYTHING["models"]:
        ((kind, name, _),) = settings_of(release, model["name"], tmp_path).models()
        table = tomllib.loads((tmp_path / "antiphon.toml").read_text())[kind][name]
        assert (kind, name, table) == (model["kind"], model["name"], model.get("config", {}))


@pytest.mark.parametrize(
    ("model", "target", "gpus", "program"),
    [
        ("parakeet", "cuda", 1, "antiphon"),
        ("large", "cuda", 4, "torchrun"),
        ("fast", "vllm", 2, "antiphon"),
        ("7", "cpu", None, "torchrun"),
        ("linda", "voice", None, "antiphon"),
        ("who", "cpu", None, "antiphon"),
    ],
)
def test_a_model_gets_its_image_its_cards_and_its_launcher(release, model, target, gpus, program):
    container = release.container(model)
    assert container["image"] == f"registry.example/antiphon-{target}:{__version__}"
    assert f" AS {target}\n" in (CHART.parent / "Dockerfile").read_text()
    assert container["resources"].get("limits", {}).get("nvidia.com/gpu") == gpus
    assert container["command"][0] == program
    assert not [variable for variable in container["env"] if variable["name"].endswith("_KEY")]


def test_cards_for_every_model_leave_out_the_kinds_that_cannot_use_one():
    models = [{"name": kind, "kind": kind} for kind in KINDS]
    models.append({"name": "small", "kind": "chat", "gpus": 0})
    release = Release({"worker": {"gpus": 1}, "models": models})
    on_cards = [m["name"] for m in models if "limits" in release.container(m["name"])["resources"]]
    assert on_cards == ["speech", "chat"]


@pytest.mark.parametrize(("model", "seconds"), [("parakeet", 3600), ("large", 7200), (None, 7200)])
def test_probes_allow_for_loading(release, model, seconds):
    probe = release.container(model)["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] == seconds


def test_the_autoscaler_alone_counts_a_models_replicas(release):
    (scaler,), (workload,) = release.all("HorizontalPodAutoscaler"), release.workloads("parakeet")
    assert scaler["spec"]["scaleTargetRef"]["name"] == workload["metadata"]["name"]
    assert "replicas" not in workload["spec"]
    metrics = [metric["external"] for metric in scaler["spec"]["metrics"]]
    assert {each["metric"]["name"]: each["target"]["averageValue"] for each in metrics} == {
        "antiphon_queue_depth": "8",
        "antiphon_queued_audio_seconds": "3600000",
        "antiphon_live_streams": "0.5",
    }


def test_the_policies_admit_workers_to_gateways_and_ranks_to_each_other(release):
    def selects(selector, model):
        return selector["matchLabels"].items() <= release.pod(model)["metadata"]["labels"].items()

    def admitted(source, target, port):
        policies = [policy["spec"] for policy in release.all("NetworkPolicy")]
        (rules,) = (spec["ingress"] for spec in policies if selects(spec["podSelector"], target))
        rules = [rule for rule in rules if "ports" not in rule or {"port": port} in rule["ports"]]
        peers = [peer for rule in rules for peer in rule["from"] if "podSelector" in peer]
        return any(selects(peer["podSelector"], source) for peer in peers)

    assert admitted("linda", None, 8001) and admitted("large", "large", 29500)
    assert not admitted("linda", None, 8000)
    assert not admitted("fast", "large", 29500) and not admitted(None, "large", 29500)


def test_a_new_table_replaces_a_workload_and_a_new_image_rolls_it():
    def name(values):
        return Release(values).workloads("a")[0]["metadata"]["name"]

    assert name(chat()) == name(chat(image="other", replicas=3))
    assert name(chat()) != name(chat(config={"context_length": 512}))


def test_an_existing_secret_and_claim_take_the_place_of_the_charts():
    release = Release({"existingSecret": "mine", "data": {"existingClaim": "ours"}})
    assert not release.all("Secret", "PersistentVolumeClaim")
    variables = release.container(None)["env"] + release.container("english")["env"]
    sources = [variable["valueFrom"] for variable in variables if "valueFrom" in variable]
    assert {source["secretKeyRef"]["name"] for source in sources} == {"mine"}
    assert release.pod(None)["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == "ours"


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"gateways": {}}, "gateways"),
        ({"gateway": {"config": {"api_key": "in a ConfigMap"}}}, "api_key"),
        (chat(replica=2), "replica"),
        (chat(kind="vision"), "kind"),
        (chat(name="Qwen/Qwen2.5"), "pattern"),
        (chat(gpus=-1), "gpus"),
        (chat(config={"tp": 3}, podsPerReplica=2), "does not divide"),
        (chat(config={"tp": 4}, gpus=2), "gpus must be"),
        (chat(kind="voice", gpus=1), "CPUs only"),
        (chat(config={"tp": 2, "engine": "vllm"}, podsPerReplica=2), "only the hf engine"),
        (chat(config={"tp": 2}, podsPerReplica=2, autoscaling={"enabled": True}), "cannot be auto"),
        (chat(autoscaling={"enabled": True, "queueDepth": 0}), "needs a metric"),
        (chat(autoscaling={"enabled": True}, replicas=5), "from 1 to maxReplicas"),
        ({"models": chat()["models"] * 2}, "two models"),
    ],
)
def test_wrong_values_are_refused(values, reason):
    with pytest.raises(HelmError, match=reason):
        Release(values)
