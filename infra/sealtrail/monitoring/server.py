"""Serves a monitor: /metrics, /healthz and /readyz."""

import json
import socket
import threading
from collections.abc import Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import Metric as Family
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from sealtrail.base.hosts import url_of
from sealtrail.monitoring.metrics import Metric
from sealtrail.monitoring.monitor import Monitor

REQUEST_SECONDS = 10
_JSON = "application/json"


class MonitorServer(ThreadingTCPServer):
    """It listens from the moment it is made. Raises OSError if it cannot."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, monitor: Monitor, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.monitor = monitor
        self.registry = CollectorRegistry()
        self.registry.register(_Samples(monitor))
        ProcessCollector(registry=self.registry)
        self.url = url_of("http", host, self.server_address[1])
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A scraper that hangs up is not worth a traceback. Prometheus reports failed scrapes itself."""


class _Samples(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterable[Family]:
        families: dict[Metric, Family] = {}
        for metric, value, labels in self._monitor.samples():
            name = metric.served_name
            if metric not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[metric] = Family(name.removesuffix("_total"), metric.meaning, kind)
            families[metric].add_sample(name, dict(labels), value)
        return families.values()


class _Handler(BaseHTTPRequestHandler):
    server: MonitorServer
    timeout = REQUEST_SECONDS

    def do_GET(self) -> None:
        monitor, path = self.server.monitor, self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(HTTPStatus.OK, content_type, encode(self.server.registry))
        elif path in ("/healthz", "/readyz"):
            problems = monitor.stuck() if path == "/healthz" else monitor.unready()
            status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
            self._answer(status, _JSON, json.dumps({"ok": not problems, "problems": problems}).encode())
        else:
            self._answer(HTTPStatus.NOT_FOUND, _JSON, b'{"message": "Try /metrics, /healthz or /readyz."}')

    do_HEAD = do_GET

    def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
