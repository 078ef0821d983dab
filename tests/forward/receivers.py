"""A receiver on loopback, whose answers the test chooses."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from sealtrail.ocsf.alert import pipeline_notice

PAGE = Path(__file__).parents[2] / "docs" / "forwarding.md"
SECRET = "whsec_" + base64.b64encode(b"thirty-two bytes for the tests.!").decode()


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def verified(self, secret=SECRET):
        names = {"secret": secret, "request_body": self.body, "request_headers": self.headers}
        exec(PAGE.read_text().partition("```python\n")[2].partition("```")[0], names)
        return names["message"]

    def lines(self):
        return [json.loads(line) for line in self.body.splitlines()]


def finding(name):
    return pipeline_notice(kind="test", identity=name, message=name, time_ms=1_800_000_000_123, details={})[1]


class Receiver(ThreadingHTTPServer):
    """`answer` returns a status, or it with a body and headers. None breaks the connection."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer = lambda request: 200
        self.requests = []
        self.accepted = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *answers, then=200):
        left = iter(answers)
        self.answer = lambda _: next(left, then)

    def messages(self):
        return [request.verified()["data"].get("message") for request in self.accepted]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = Request(self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if (answer := self.server.answer(request)) is None:
            self.close_connection = True
            return
        status, body, headers = answer if isinstance(answer, tuple) else (answer, b"", {})
        if status == 200:
            self.server.accepted.append(request)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
