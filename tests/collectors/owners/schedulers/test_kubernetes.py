import shutil
import ssl
import subprocess

import pytest

from tests.support.fake_host import pod_uid, samples, shares
from tests.support.mock_kubernetes import MockKubernetes
from tests.support.waiting import wait_for
from warpwatch.collectors.owners import attribution
from warpwatch.collectors.owners.schedulers import kubernetes_api
from warpwatch.collectors.owners.schedulers.pod_names import names_from_pod


@pytest.fixture(autouse=True)
def service_account(tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "token").write_text("made-up\n")
    return tmp_path


@pytest.mark.parametrize(
    ("pod", "job", "workflow"),
    [
        ("embed-5d4f8b9c7-zx2kq", "embed-5d4f8b9c7-zx2kq", "embed"),
        ("embed-5d4f8b9c7-24567", "embed-5d4f8b9c7-24567", "embed"),
        ("backfill-x7k2p", "backfill-x7k2p", "backfill"),
        ("backfill-b4n9z-x7k2p", "backfill-b4n9z-x7k2p", "backfill"),
        ("shard-12-x7k2p", "shard", "shard"),
        ("nightly-29387520-3-m8z4t", "nightly-29387520", "nightly"),
        ("sft-x7k2p-master-0", "sft-x7k2p", "sft"),
        ("sft-20260102-1200-worker-1", "sft-20260102-1200", "sft"),
        *(
            (pod, pod, "a" * length)
            for length in (48, 52, 57, 58)
            for pod in [f"{'a' * length}-5d4f8b9c7-"[:58] + "zx2kq"]
        ),
        ("llama-train", "llama-train", "llama-train"),
        ("resnet50", "resnet50", "resnet50"),
    ],
)
def test_generated_suffixes_go(pod, job, workflow):
    assert names_from_pod(pod) == (job, workflow)


def test_owners_and_images_come_from_one_list_of_this_nodes_pods(fake_host, attribution_for):
    containers = [
        {"image": "proxy:1"},
        {"image": "model:7", "resources": {"limits": {"nvidia.com/gpu": "1"}}},
    ]
    with MockKubernetes() as api:
        for pid, kind, owner in ((100, "ReplicaSet", "llama-3-6b7"), (101, "Job", "rescore-29387520")):
            fake_host.pod(pid, f"{owner}-x")
            references = [{"kind": kind, "name": owner, "controller": True}]
            labels = {"pod-template-hash": "6b7"}
            api.add(
                pod_uid(pid), f"{owner}-x", containers=containers, ownerReferences=references, labels=labels
            )
        owners = attribution_for(kubernetes_api=api.url, kubernetes_node="gpu-3")
        for _ in range(3):
            holders = owners.holders(samples({"GPU-0": [100], "GPU-1": [101]}))
    assert shares(holders, "workflow") == {"GPU-0": {"lab/llama-3": 1}, "GPU-1": {"lab/rescore": 1}}
    assert holders["GPU-0"][0].owner.package == "model:7"
    # One request, and no token over plain HTTP.
    assert api.requests == [("/api/v1/pods?fieldSelector=spec.nodeName%3Dgpu-3&resourceVersion=0", None)]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_token_goes_only_to_a_server_that_the_cluster_signed(service_account, fake_host, attribution_for):
    certificate, key = service_account / "server.crt", service_account / "server.key"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    fake_host.pod(100, "a")
    with MockKubernetes(tls) as api:
        attribution_for(kubernetes_api=api.url).identify(100)
        assert api.requests == []
        shutil.copy(certificate, service_account / "ca.crt")
        attribution_for(kubernetes_api=api.url).identify(100)
        assert [token for _, token in api.requests] == ["Bearer made-up"]


def test_a_refusing_server_leaves_the_nodes_names_and_a_warning(fake_host, attribution_for):
    with MockKubernetes() as api:
        api.status = 403
        owners = attribution_for(kubernetes_api=api.url)
        assert [owners.identify(fake_host.pod(pid, f"p{pid}")).owner.job for pid in (8, 9)] == [
            "lab/p8",
            "lab/p9",
        ]
    health = owners.health()[1]
    assert (health.state, len(api.requests)) == ("warning", 1)
    assert "HTTP 403" in health.detail


def test_sampling_goes_on_while_the_server_hangs(fake_host, attribution_for, monkeypatch):
    monkeypatch.setattr(attribution, "PATIENCE", 0.05)
    running = samples({"GPU-0": [fake_host.pod(100, "a")]})
    with MockKubernetes() as api:
        api.add(pod_uid(100), "a", labels={"volcano.sh/job-name": "fold"})
        api.answering.clear()
        owners = attribution_for(kubernetes_api=api.url)
        wait_for(lambda: shares(owners.holders(running)) == {"GPU-0": {"lab/a": 1}})
        api.answering.set()
        wait_for(lambda: shares(owners.holders(running)) == {"GPU-0": {"lab/fold": 1}})
