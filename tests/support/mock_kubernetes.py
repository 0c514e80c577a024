"""An API server that lists pods, on a free loopback port."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockKubernetes:
    def __init__(self, tls=None):
        self.pods, self.requests, self.status = [], [], 200
        self.answering = threading.Event()
        self.answering.set()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                mock.requests.append((self.path, self.headers["Authorization"]))
                mock.answering.wait()
                self.send_response(mock.status)
                self.end_headers()
                self.wfile.write(json.dumps({"kind": "PodList", "items": mock.pods}).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def add(self, uid, name, namespace="lab", containers=(), **metadata):
        metadata |= {"uid": uid, "name": name, "namespace": namespace}
        self.pods.append({"metadata": metadata, "spec": {"containers": containers}})

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
