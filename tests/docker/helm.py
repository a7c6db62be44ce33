"""Runs Helm on the chart. It never reads the user's own kubeconfig."""

import json
import os
import subprocess
from pathlib import Path

import yaml

CHART = Path(__file__).parents[2] / "docker/chart"

# Every template and every option.
EVERYTHING = {
    "image": {"repository": "registry.example/antiphon", "pullSecrets": ["registry"]},
    "models": [
        {
            "name": "parakeet",
            "kind": "speech",
            "config": {"model": "nvidia/parakeet-tdt-0.6b-v3", "lm": "clinic"},
            "gpus": 1,
            "autoscaling": {"enabled": True, "queuedAudioSeconds": 3_600_000, "liveStreams": 0.5},
        },
        {"name": "letters", "kind": "speech", "replicas": 0},
        {
            "name": "large",
            "kind": "chat",
            "config": {
                "model": "Qwen/Qwen2.5-72B-Instruct",
                "tp": 4,
                "pp": 2,
                "kv_cache_bytes": 20_000_000_000,
                "system_prompt": 'Say "héllo" <b>\\\n😀',
                "adapters": {"support.v2": "/lora/support"},
            },
            "replicas": 2,
            "podsPerReplica": 2,
            "gpus": 4,
            "loadSeconds": 7200,
            "runtimeClassName": "nvidia",
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
            "volumes": [{"name": "lora", "persistentVolumeClaim": {"claimName": "lora"}}],
            "volumeMounts": [{"name": "lora", "mountPath": "/lora"}],
        },
        {"name": "fast", "kind": "chat", "config": {"engine": "vllm", "tp": 2}, "gpus": 2},
        {"name": "7", "kind": "chat", "config": {"pp": 2}},
        {"name": "linda", "kind": "voice"},
        {"name": "who", "kind": "speakers", "config": {"threshold": 0.7}},
    ],
    "worker": {"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}], "nodeSelector": {"pool": "a"}},
    "gateway": {
        "config": {
            "limits": {"audio_bytes": "2GiB", "json_values": 3_000_000},
            "lms": {"clinic": {"path": "/data/clinic.arpa", "weight": 0.2}},
        },
        "trustedProxies": ["192.0.2.0/24"],
        "podAnnotations": {"team": "speech"},
    },
    "data": {"storageClass": "nfs"},
    "modelCache": {"existingClaim": "hub"},
    "networkPolicy": {"callers": [{"namespaceSelector": {"matchLabels": {"team": "speech"}}}]},
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}


class HelmError(Exception):
    pass


def helm(*arguments, values=None, kubeconfig=os.devnull):
    result = subprocess.run(
        ["helm", *arguments, CHART, "--values=-"],
        input=json.dumps(values or {}, ensure_ascii=False),
        env=os.environ | {"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result


class Release:
    """The objects that the chart renders."""

    def __init__(self, values=None, name="demo"):
        text = helm("template", name, values=values).stdout
        self.objects = [each for each in yaml.safe_load_all(text) if each]

    def all(self, *kinds):
        return [each for each in self.objects if each["kind"] in kinds]

    def named(self, kind, name):
        (found,) = (each for each in self.all(kind) if each["metadata"]["name"] == name)
        return found

    def workloads(self, model):
        """Those of a model, or with None that of the gateways."""
        workloads = self.all("Deployment", "StatefulSet")
        return [w for w in workloads if w["metadata"]["labels"].get("antiphon/model") == model]

    def pod(self, model):
        return self.workloads(model)[0]["spec"]["template"]

    def container(self, model):
        return self.pod(model)["spec"]["containers"][0]
