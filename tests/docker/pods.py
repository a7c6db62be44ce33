"""Runs a release's pods as processes, in place of a kubelet and the cluster's DNS.

A pod gets a loopback address, and a folder for each volume. Its command, variables and probes are
the chart's, with those addresses and folders put in.
"""

import base64
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import httpx

from tests.docker.helm import CHART
from tests.service.running import Process

INDEX_LABEL = "apps.kubernetes.io/pod-index"


class Pod:
    def __init__(self, cluster, workload, index):
        template = workload["spec"]["template"]
        self.name = f"{workload['metadata']['name']}-{index}"
        self.address = "127.{}.{}.{}".format(*(random.randint(1, 254) for _ in range(3)))
        self.labels = dict(template["metadata"]["labels"])
        self.subdomain = workload["spec"].get("serviceName")
        if workload["kind"] == "StatefulSet":
            self.labels[INDEX_LABEL] = str(index)
        (self._container,) = template["spec"]["containers"]
        self._cluster, self._env, self.process = cluster, {}, None
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        self._folders = {
            mount["mountPath"]: cluster.folder_of(volumes[mount["name"]], self)
            for mount in self._container["volumeMounts"]
        }

    def start(self):
        self._env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "OMP_NUM_THREADS": "1"}
        for variable in self._container["env"]:
            self._env[variable["name"]] = self._value(variable)
        self.process = Process(*map(self._local, self._container["command"]), env=self._env)

    def url(self, port="http"):
        (number,) = (p["containerPort"] for p in self._container["ports"] if p["name"] == port)
        return f"http://{self.address}:{number}"

    def passes(self, probe):
        assert self.process.process.poll() is None, f"{self.name} exited:\n{self.process.log}"
        if get := self._container[probe].get("httpGet"):
            try:
                return httpx.get(self.url(get["port"]) + get["path"], trust_env=False).is_success
            except httpx.TransportError:
                return False
        script = ("/opt/venv/bin/healthcheck.py", str(CHART.parent / "healthcheck.py"))
        command = [part.replace(*script) for part in self._container[probe]["exec"]["command"]]
        return subprocess.run(command, env=self._env, capture_output=True).returncode == 0

    def _value(self, variable):
        if "value" in variable:
            return self._local(variable["value"])
        if reference := variable["valueFrom"].get("secretKeyRef"):
            return self._cluster.secret(reference["name"], reference["key"])
        path = variable["valueFrom"]["fieldRef"]["fieldPath"]
        return self.labels[re.fullmatch(r"metadata\.labels\['(.*)'\]", path)[1]]

    def _local(self, text):
        for mount, folder in self._folders.items():
            if Path(text).is_relative_to(mount):
                return str(folder / Path(text).relative_to(mount))
        text = text.replace("0.0.0.0", self.address)
        if host := re.fullmatch(r"(tcp://|--master-addr=)([a-z][\w.-]+)(:\d+|)", text):
            return ",".join(host[1] + each + host[3] for each in self._cluster.resolve(host[2]))
        return re.sub(r"\$\((\w+)\)", lambda name: self._env[name[1]], text)


class Cluster:
    def __init__(self, release, folder):
        self._release, self._folder = release, folder
        self.pods = [
            Pod(self, workload, index)
            for workload in release.all("Deployment", "StatefulSet")
            for index in range(workload["spec"]["replicas"])
        ]

    def pods_of(self, model):
        """With None, the gateways."""
        return [pod for pod in self.pods if pod.labels.get("antiphon/model") == model]

    def secret(self, name, key):
        return base64.b64decode(self._release.named("Secret", name)["data"][key]).decode()

    def resolve(self, name):
        """`SERVICE` or `POD.SERVICE`. No pod is ready when it is first looked for."""
        host, _, service = name.rpartition(".")
        spec = self._release.named("Service", service)["spec"]
        assert spec["clusterIP"] == "None" and spec["publishNotReadyAddresses"]
        pods = [pod for pod in self.pods if spec["selector"].items() <= pod.labels.items()]
        pods = [pod for pod in pods if not host or (pod.name, pod.subdomain) == (host, service)]
        assert pods, f"{name} names no pod"
        return [pod.address for pod in pods]

    def folder_of(self, volume, pod):
        folder = self._folder / pod.name / volume["name"]
        if claim := volume.get("persistentVolumeClaim"):
            self._release.named("PersistentVolumeClaim", claim["claimName"])
            folder = self._folder / claim["claimName"]
        folder.mkdir(parents=True, exist_ok=True)
        if source := volume.get("configMap"):
            for name, text in self._release.named("ConfigMap", source["name"])["data"].items():
                (folder / name).write_text(text)
        return folder

    def close(self):
        for pod in self.pods:
            if pod.process:
                pod.process.stop()
                print(f"--- {pod.name}\n{pod.process.log}")
