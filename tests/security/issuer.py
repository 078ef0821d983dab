"""A loopback OIDC token endpoint. Its tokens are unsigned, which the test broker accepts."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def unsigned_token(subject, seconds):
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": subject, "iat": now - 1, "exp": now + seconds})
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


@contextmanager
def token_endpoint(secrets):
    """Yield its URL. `secrets` holds each client id's secret."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            client, _, secret = (
                base64.b64decode(self.headers["Authorization"].split()[1]).decode().partition(":")
            )
            known = secrets.get(client) == secret
            # A careless endpoint, which repeats the secret that it refuses.
            reply = {"access_token": unsigned_token(client, 600)} if known else {"error": f"not {secret}"}
            body = json.dumps(reply).encode()
            self.send_response(200 if known else 401)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/token"
        finally:
            server.shutdown()
