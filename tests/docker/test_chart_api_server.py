"""A real Kubernetes API server takes the chart. It has no nodes, so no pod starts."""

import json
import secrets
import subprocess

import pytest

from tests.docker.helm import EVERYTHING, Release, helm
from tests.docker.loopback import free_port
from tests.service.running import Process, wait_for

pytestmark = pytest.mark.deploy

VALUES = EVERYTHING | {"podMonitor": {"enabled": False}}  # its kind is the Prometheus Operator's
LONGEST_RELEASE_NAME = "r" * 53


class ApiServer:
    def __init__(self, folder, port, token):
        self.kubeconfig = folder / "kubeconfig"
        authority = str(folder / "apiserver.crt")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        self._flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={folder / 'cache'}"]

    def kubectl(self, *arguments, objects=(), check=True):
        result = subprocess.run(
            ["kubectl", *self._flags, *arguments],
            input="\n".join(map(json.dumps, objects)),
            capture_output=True,
            text=True,
        )
        assert not check or (result.returncode, result.stderr) == (0, "")
        return result

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder, token, port = tmp_path_factory.mktemp("api"), secrets.token_hex(), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    with (
        Process(
            *("etcd", f"--data-dir={folder / 'etcd'}", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        ),
        Process(
            *("kube-apiserver", f"--etcd-servers={store}", f"--cert-dir={folder}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=192.0.2.0/24"),
            *(f"--token-auth-file={folder / 'tokens'}", "--service-account-issuer=test"),
            f"--service-account-key-file={folder / 'key'}",
            f"--service-account-signing-key-file={folder / 'key'}",
            "--disable-admission-plugins=ServiceAccount,RuntimeClass",  # nothing here makes those
        ) as server,
    ):
        server.wait_for_line("Serving securely", 120)
        api = ApiServer(folder, port, token)
        wait_for(lambda: api.kubectl("get", "--raw=/readyz", check=False).returncode == 0)
        api.kubectl("label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted")
        yield api


@pytest.mark.parametrize("name", ["demo", LONGEST_RELEASE_NAME])
@pytest.mark.parametrize("values", [{}, VALUES], ids=["defaults", "everything"])
def test_every_object_and_every_pod_passes_strict_validation(api, values, name):
    release = Release(values, name)
    pods = [
        {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        for workload in release.all("Deployment", "StatefulSet")
    ]
    for number, pod in enumerate(pods):
        pod["metadata"] = pod["metadata"] | {"name": f"pod-{number}"}
    create = ("create", "--dry-run=server", "--validate=strict", "--filename=-")
    created = api.kubectl(*create, objects=release.objects + pods).stdout.splitlines()
    assert len(set(created)) == len(release.objects) + len(pods)

    pods[0]["spec"]["containers"][0]["startupProbes"] = {}
    assert "unknown field" in api.kubectl(*create, objects=pods[:1], check=False).stderr


def test_an_upgrade_keeps_the_secrets_and_replaces_a_model_whose_table_changed(api):
    def workloads():
        items = api.get("statefulsets", "--selector=antiphon/model=large")["items"]
        return {item["metadata"]["name"] for item in items}

    helm("install", "demo", values=VALUES, kubeconfig=api.kubeconfig)
    keys, before = api.get("secret/demo-antiphon")["data"], workloads()
    assert len(set(keys.values())) == 4 and len(before) == 2

    helm("upgrade", "demo", "--set=image.tag=next", values=VALUES, kubeconfig=api.kubeconfig)
    assert workloads() == before
    other = "--set=models[2].config.context_length=4096"
    helm("upgrade", "demo", other, values=VALUES, kubeconfig=api.kubeconfig)
    assert len(workloads() - before) == len(workloads()) == 2
    assert api.get("secret/demo-antiphon")["data"] == keys
