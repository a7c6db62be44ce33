"""Compose itself reads the compose files, and Prometheus the dashboard's queries."""

import json
import os
import subprocess
from contextlib import ExitStack

import httpx
import pytest
import yaml

from tests.docker.loopback import free_port
from tests.docker.test_compose import DOCKER
from tests.docker.test_dashboard import PANELS
from tests.service.gateway.chat_scripts import QUESTION, never_answers, raw_request
from tests.service.running import Process, wait_for
from tests.service.scripted import ScriptedWorker, start_gateway

pytestmark = pytest.mark.deploy

SECRETS = {"ANTIPHON_API_KEY": "a", "ANTIPHON_ADMIN_KEY": "b", "ANTIPHON_WORKERS_SECRET": "c"}


def compose_services(*flags, **variables):
    command = ["docker-compose", f"--env-file={os.devnull}", *flags, "config", "--format=json"]
    env = {"PATH": os.environ["PATH"], **SECRETS, **variables}
    return json.loads(subprocess.check_output(command, cwd=DOCKER, env=env))["services"]


def test_with_no_profile_there_is_a_gateway_and_two_workers():
    assert compose_services("--file=compose.yaml").keys() == {"gateway", "speech", "chat"}


@pytest.mark.parametrize("overlays", [[], ["gpu"], ["gpu", "engine"]])
def test_the_proxy_has_two_gateways_with_the_same_settings_and_data(overlays):
    files = ["--file=compose.yaml", *(f"--file=compose.{name}.yaml" for name in overlays)]
    variables = {"ANTIPHON_ENGINE": "vllm", "ANTIPHON_LIMITS_LIVE_STREAMS": "7"}
    services = compose_services(*files, "--profile=*", **variables)
    first, second = services["gateway"], services["gateway-2"]
    assert first["environment"]["ANTIPHON_LIMITS_LIVE_STREAMS"] == "7"
    assert (first["environment"], first["volumes"]) == (second["environment"], second["volumes"])

    def named(address):
        host = address.removeprefix("tcp://").partition(":")[0]
        aliases = {n: (s["networks"]["default"] or {}).get("aliases") for n, s in services.items()}
        return {name for name in services if host in (name, *(aliases[name] or ()))}

    proxy, worker = services["proxy"]["environment"], services["voice"]["environment"]
    assert (named(proxy["GATEWAY_1"]), named(proxy["GATEWAY_2"])) == ({"gateway"}, {"gateway-2"})
    assert named(worker["ANTIPHON_WORKERS_GATEWAY"]) == {"gateway", "gateway-2"}


def test_prometheus_answers_every_query_and_adds_up_the_queues_of_two_gateways(tmp_path):
    with ExitStack() as stack:
        gateways = [stack.enter_context(start_gateway()) for _ in range(2)]
        for gateway in gateways:
            stack.enter_context(ScriptedWorker(gateway, "mute", "chat", never_answers))
            stack.enter_context(raw_request(gateway, QUESTION | {"model": "mute"}))
        config = yaml.safe_load((DOCKER / "monitoring/prometheus.yml").read_text())
        (job,) = config["scrape_configs"]
        del job["authorization"], job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [g.url.removeprefix("http://") for g in gateways]}]
        config["global"]["scrape_interval"] = "1s"
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        server = Process("prometheus", f"--web.listen-address={address}", cwd=tmp_path)
        stack.enter_context(server).wait_for_line("ready to receive", 60)

        def values(panel):
            queries = [each["expr"].replace("$__rate_interval", "1m") for each in panel["targets"]]
            url = f"http://{address}/api/v1/query"
            answers = [httpx.get(url, params={"query": q}).raise_for_status() for q in queries]
            return [row["value"][1] for each in answers for row in each.json()["data"]["result"]]

        panels = {panel["title"]: panel for panel in PANELS}
        wait_for(lambda: values(panels["Queue depth"]) == ["2"])
        assert values(panels["Replicas and restarts"])[0] == "1"
        gateways[0].http.post("/v1/chat/completions")
        wait_for(lambda: values(panels["Of requests"]) == ["1"])
        for panel in PANELS:
            values(panel)  # raises if Prometheus refuses a query
