"""This node's pods, from the API server. Asked only when a pod is new."""

import math
import threading
import time
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ....core.records import Health
from ....core.settings import Settings
from ...procfs import read_text

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT = 10.0
LIST_GAP = 1.0
RETRY_GAP = 15.0
MAX_RESPONSE = 32 << 20


class OwnerReference(Struct):
    kind: str = ""
    name: str = ""
    controller: bool = True


class Metadata(Struct, rename="camel"):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    owner_references: list[OwnerReference] = []


class Resources(Struct):
    limits: dict[str, str | float] = {}
    claims: list[dict[str, str]] = []


class Container(Struct):
    image: str = ""
    resources: Resources = field(default_factory=Resources)

    @property
    def has_gpu(self) -> bool:
        """Whether the container asks for a GPU."""
        return bool(self.resources.claims) or any("nvidia.com/" in name for name in self.resources.limits)


class Spec(Struct):
    containers: list[Container] = []


class Pod(Struct):
    """The parts of a pod's manifest that name its job and image."""

    metadata: Metadata
    spec: Spec = field(default_factory=Spec)

    @property
    def gpu_image(self) -> str:
        """The image of the container that has the GPU, and not a sidecar's."""
        return max(self.spec.containers, key=lambda container: container.has_gpu, default=Container()).image


class _Response(Struct):
    items: list[Pod]


class PodList:
    """This node's pods, listed again when an unknown one is asked for."""

    def __init__(self, settings: Settings) -> None:
        self._server = settings.kubernetes_api.rstrip("/")
        self._node = settings.kubernetes_node or settings.host
        self._lock = threading.Lock()
        self._pods: dict[str, Pod] = {}
        self._listed_at = -math.inf
        self.health = Health(collector="kubernetes", state="no_data", detail="no pod has held a GPU yet")

    def get(self, uid: str) -> Pod | None:
        """Return the pod with this UID. It blocks, so call it in the background."""
        asked_at = time.monotonic()
        with self._lock:
            resting = self.health.state == "warning" and time.monotonic() - self._listed_at < RETRY_GAP
            if uid not in self._pods and self._listed_at < asked_at and not resting:
                time.sleep(max(0.0, self._listed_at + LIST_GAP - time.monotonic()))
                self._refresh()
            return self._pods.get(uid)

    def _refresh(self) -> None:
        import urllib3

        self._listed_at = time.monotonic()
        try:
            self._pods = {pod.metadata.uid: pod for pod in self._list()}
            self.health = Health(collector="kubernetes", state="ok")
        except (urllib3.exceptions.HTTPError, msgspec.DecodeError, OSError) as error:
            detail = (
                f"cannot list pods at {self._server} ({error}), so names come from the node alone: "
                "check kubernetes_api and that the service account may list pods"
            )
            self.health = Health(collector="kubernetes", state="warning", detail=detail)
        self.health.duration_ms = (time.monotonic() - self._listed_at) * 1000

    def _list(self) -> list[Pod]:
        import urllib3

        authority = SERVICE_ACCOUNT / "ca.crt"
        # Read each time, because the kubelet rotates it; and never sent in the clear.
        token = read_text(SERVICE_ACCOUNT / "token").strip() if self._server.startswith("https:") else ""
        with urllib3.PoolManager(ca_certs=str(authority) if authority.exists() else None) as pool:
            response = pool.request(
                "GET",
                f"{self._server}/api/v1/pods",
                # Version 0 is answered from the server's cache, which spares etcd.
                fields={"fieldSelector": f"spec.nodeName={self._node}", "resourceVersion": "0"},
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=TIMEOUT,
                retries=False,
                preload_content=False,
            )
            with response:
                if response.status != 200:
                    raise OSError(f"HTTP {response.status}")
                return msgspec.json.decode(response.read(MAX_RESPONSE), type=_Response).items
