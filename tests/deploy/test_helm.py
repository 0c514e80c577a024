"""The chart, rendered by real Helm and checked against Kubernetes' schema. Nothing here runs on a cluster."""

import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support.waiting import wait_for
from warpwatch.core.settings import Settings, load_settings
from warpwatch.core.version import VERSION

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/warpwatch"
HELM = shutil.which("helm", path=ROOT / ".cache/helm/bin") or shutil.which("helm")
pytestmark = pytest.mark.skipif(not HELM, reason="needs Helm")

REMOTE = "daemon.server=https://server.example:8642"
OWN_SERVER = "server.enabled=true,server.tlsSecret=tls,daemon.caSecret=tls"
CLIENT = "nvidia.com/gpu.deploy.client"
SETUPS = [
    REMOTE,
    f"{REMOTE},platform=gpu-operator-nri,daemon.readPods=false,probe.namespaces={{lab,nlp}}",
    f"{REMOTE},platform=gke,daemon.priorityClassName=high,imagePullSecrets[0].name=pull",
    f"{REMOTE},platform=device-plugin,daemon.nodeSelector.gpu=true,daemon.runtimeClassName=",
    f"{OWN_SERVER},cluster=east,server.volume.storageClassName=fast,server.nodeSelector.pool=1",
    "server.enabled=true,allowPlainHttp=true,daemon.enabled=false,server.volume.existingClaim=mine",
    f"{OWN_SERVER},server.replicas=3,server.databaseSecret=db,server.volume.accessMode=ReadWriteMany",
]


def helm(*command, values):
    options = ["--namespace=watch", "--kube-version=1.33.0", f"--set=image=warpwatch:1,{values}"]
    return subprocess.run([HELM, *command, CHART, *options], capture_output=True, text=True)


def render(values):
    result = helm("template", "ww", values=values)
    assert result.returncode == 0, result.stderr
    return [resource for resource in yaml.safe_load_all(result.stdout) if resource]


def one(kind, resources):
    [resource] = [resource for resource in resources if resource["kind"] == kind]
    return resource


def pod_of(kind, values):
    return one(kind, render(values))["spec"]["template"]


def variables(pod):
    return {entry["name"]: entry.get("value", "node7") for entry in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize("values", SETUPS)
def test_the_chart_lints_and_passes_the_schema(values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    for resource in render(values):
        for version in ("1.33", "1.36"):
            kubernetes_validate.validate(resource, version, strict=True)
        if pod := resource.get("spec", {}).get("template"):
            containers = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
            mounted = {mount["name"] for container in containers for mount in container["volumeMounts"]}
            assert mounted == {volume["name"] for volume in pod["spec"]["volumes"]}
            assert resource["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
            ours = {name[10:].lower() for name in variables(pod) if name.startswith("WARPWATCH_")}
            assert ours <= set(Settings.__struct_fields__)


def test_the_schema_check_catches_a_misspelt_field():
    daemons = one("DaemonSet", render(REMOTE))
    daemons["spec"]["template"]["spec"]["hostPid"] = True
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(daemons, "1.36", strict=True)


def test_the_chart_has_the_packages_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == VERSION


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ("cluster=east", "set daemon.server"),
        (f"{REMOTE},image=", "build deploy/Containerfile"),
        ("daemon.server=http://server.example", "allowPlainHttp"),
        ("server.enabled=true,daemon.enabled=false", "server.tlsSecret"),
        (f"{OWN_SERVER},server.replicas=2", "server.databaseSecret"),
        (f"{REMOTE},platform=device-plugin", "daemon.nodeSelector"),
        (f"{REMOTE},platform=eks", "gpu-operator-nri"),
        (f"{REMOTE},daemon.nodeselector.gpu=yes", "nodeselector"),
    ],
)
def test_values_that_cannot_work_are_refused(values, remedy):
    result = helm("template", "ww", values=values)
    assert result.returncode
    assert remedy in result.stderr


@pytest.mark.parametrize("platform", ["gpu-operator", "gpu-operator-nri"])
def test_the_operator_can_stop_the_daemon_for_a_driver_upgrade(platform):
    # k8s-driver-manager relabels the node, then waits for the pods whose nodeSelector has that key.
    pod = pod_of("DaemonSet", f"{REMOTE},platform={platform},daemon.nodeSelector.pool=a")
    assert pod["spec"]["nodeSelector"] == {CLIENT: "true", "pool": "a"}


def test_with_the_nri_plugin_an_annotation_replaces_the_runtime_class():
    assert pod_of("DaemonSet", REMOTE)["spec"]["runtimeClassName"] == "nvidia"
    pod = pod_of("DaemonSet", f"{REMOTE},platform=gpu-operator-nri")
    assert "runtimeClassName" not in pod["spec"]
    key = f"nvidia.cdi.k8s.io/container.{pod['spec']['containers'][0]['name']}"
    assert pod["metadata"]["annotations"] == {key: "management.nvidia.com/gpu=all"}


def test_on_gke_the_daemon_mounts_the_driver_and_takes_no_gpu():
    pod = pod_of("DaemonSet", f"{REMOTE},platform=gke")
    [volume] = [v["name"] for v in pod["spec"]["volumes"] if "/home/kubernetes/bin/nvidia" in str(v)]
    [mount] = [m["mountPath"] for m in pod["spec"]["containers"][0]["volumeMounts"] if m["name"] == volume]
    assert variables(pod)["LD_LIBRARY_PATH"] == f"{mount}/lib64"
    assert "runtimeClassName" not in pod["spec"]
    assert "nvidia.com/" not in str(pod)


def test_the_example_pod_reaches_the_probe_within_baseline_pod_security():
    example = yaml.safe_load((ROOT / "deploy/probe/pod.yaml").read_text())
    kubernetes_validate.validate(example, "1.36", strict=True)
    assert "hostPath" not in str(example)
    resources = render(f"{REMOTE},probe.namespaces={{lab}}")
    volume, claim = one("PersistentVolume", resources), one("PersistentVolumeClaim", resources)
    name = example["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert claim["metadata"] == volume["spec"]["claimRef"] == {"namespace": "lab", "name": name}
    assert claim["spec"]["volumeName"] == volume["metadata"]["name"]
    socket = variables(one("DaemonSet", resources)["spec"]["template"])["WARPWATCH_SOCKET"]
    assert volume["spec"]["hostPath"]["path"] == str(Path(socket).parent)


def test_settings_reach_the_daemon_as_typed(monkeypatch):
    values = f"{OWN_SERVER},cluster=a: b #c,daemon.settings.spool_mib=2000000,daemon.settings.flush=30s"
    for name, value in variables(pod_of("DaemonSet", values)).items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert (settings.cluster, settings.spool_mib, settings.flush) == ("a: b #c", 2000000, 30)
    assert (settings.server, settings.allow_plain_http) == ("https://ww-server.watch.svc:8642", False)


def test_the_rendered_server_and_daemon_work_together(tmp_path, nvml, start, warpwatch):
    def folder_for(pod, name):
        """Stands a folder in for the container's root."""
        return {
            variable: f"{tmp_path}/{name}{value}" if value.startswith("/") else value
            for variable, value in variables(pod).items()
        }

    values = f"{OWN_SERVER},daemon.readPods=false,server.settings.bind=127.0.0.1,daemon.settings.flush=1s"
    server, daemon = (
        folder_for(pod_of("Deployment", values), "s"),
        folder_for(pod_of("DaemonSet", values), "d"),
    )
    certificate = server["WARPWATCH_TLS_CERT"]
    Path(certificate).parent.mkdir(parents=True)
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-out", certificate, "-keyout", server["WARPWATCH_TLS_KEY"]], check=True
    )
    Path(daemon["WARPWATCH_CA_FILE"]).parent.mkdir(parents=True)
    shutil.copy(certificate, daemon["WARPWATCH_CA_FILE"])

    line = start("serve", "--port", 0, env=server).wait_for_line("Serving on ")
    url = line.split()[2].rstrip(";")
    token = warpwatch("token", "create", "nodes", "--role", "join", env=server).stdout.strip()
    socket = str(tmp_path / "probe.sock")  # a socket's path must be short
    start(
        "daemon", env=daemon | {"WARPWATCH_SERVER": url, "WARPWATCH_TOKEN": token, "WARPWATCH_SOCKET": socket}
    )
    wait_for(lambda: "node7" in warpwatch("hosts", "--json", env=server).stdout, step=1)
