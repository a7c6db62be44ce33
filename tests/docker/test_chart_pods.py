"""The commands, variables and probes that the chart renders make a service that works."""

import time
from contextlib import closing

import httpx
import psutil
import pytest

from antiphon.clips import JARGON, QUESTION
from antiphon_client import Client
from tests.docker.helm import Release
from tests.docker.loopback import free_port
from tests.docker.pods import Cluster
from tests.service.chat.models import save_tiny_llama
from tests.service.running import wait_for
from tests.service.speech.speaker_models import save_band_model

pytestmark = pytest.mark.deploy


def wait_until_started(pods):
    for pod in pods:
        while not pod.passes("startupProbe"):
            time.sleep(1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    tiny = save_tiny_llama(tmp_path_factory.mktemp("tiny"))
    bands = save_band_model(folder / "bands.onnx")
    models = [
        {"name": "english", "kind": "speech", "config": {"model": "facebook/wav2vec2-base-960h"}},
        {
            "name": "split",
            "kind": "chat",
            "config": {"model": str(tiny), "pp": 2},
            "podsPerReplica": 2,
            "env": [{"name": "PET_MASTER_PORT", "value": str(free_port())}],  # torchrun's
        },
        {"name": "linda", "kind": "voice"},
        {"name": "bands", "kind": "speakers", "config": {"model": str(bands)}},
    ]
    release = Release({"models": models, "podMonitor": {"enabled": True}})
    with closing(Cluster(release, folder)) as cluster:
        gateways = cluster.pods_of(None)
        for pod in gateways:
            pod.start()
        wait_for(lambda: all(pod.passes("livenessProbe") for pod in gateways))
        assert not any(pod.passes("startupProbe") for pod in gateways)
        for pod in cluster.pods:
            if pod not in gateways:
                pod.start()
        assert not cluster.pods_of("split")[0].passes("startupProbe")
        wait_until_started(cluster.pods)
        yield cluster


def client_of(cluster, gateway, key="ANTIPHON_API_KEY"):
    url = cluster.pods_of(None)[gateway].url()
    return Client(url, api_key=cluster.secret("demo-antiphon", key), timeout=300)


@pytest.mark.parametrize("gateway", [0, 1])
def test_each_gateway_serves_every_kind(cluster, gateway):
    with client_of(cluster, gateway) as client:
        assert "capital of france" in client.transcribe(QUESTION.path).text.lower()
        assert client.chat("Hi", max_tokens=5, ignore_eos=True).usage.completion_tokens == 5
        spoken = client.speak("The weather is good today.")
        result = client.transcribe(spoken, speakers="auto")
        assert "weather" in result.text.lower()
        assert {segment.speaker for segment in result.segments} == {"A"}
    assert all(pod.passes("readinessProbe") for pod in cluster.pods)


def test_an_lm_stored_through_one_gateway_is_used_through_the_other(cluster):
    with client_of(cluster, 0, "ANTIPHON_ADMIN_KEY") as admin, client_of(cluster, 1) as client:
        admin.put_lm("clinic", JARGON.text.encode(), base="en-us")
        assert "pharmacist" in client.transcribe(JARGON.path, lm="clinic").text.lower()


def test_prometheus_has_a_key_of_its_own_and_finds_the_autoscalers_metrics(cluster):
    url = f"{cluster.pods_of(None)[0].url()}/metrics"
    assert httpx.get(url).status_code == 401
    key = cluster.secret("demo-antiphon", "PROMETHEUS_API_KEY")
    text = httpx.get(url, headers={"Authorization": f"Bearer {key}"}).text
    for metric in ("queue_depth", "queued_audio_seconds", "live_streams"):
        assert f'antiphon_{metric}{{model="english"}}' in text


def test_the_loss_of_a_rank_ends_both_pods_and_no_other_model_and_they_meet_again(cluster):
    ranks = cluster.pods_of("split")
    (rank,) = psutil.Process(ranks[1].process.process.pid).children()
    rank.kill()
    for pod in ranks:
        assert pod.process.process.wait(90) != 0
        pod.process.stop()
    assert all(pod.passes("readinessProbe") for pod in cluster.pods_of(None))
    with client_of(cluster, 0) as client:
        assert "france" in client.transcribe(QUESTION.path).text.lower()
        for pod in reversed(ranks):
            pod.start()
        wait_until_started(cluster.pods)
        assert client.chat("Hi", max_tokens=5, ignore_eos=True).usage.completion_tokens == 5
