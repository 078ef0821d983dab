"""A time-stamp authority and a witness on loopback, which count their requests and can be made to fail."""

import base64
import threading
from datetime import UTC, datetime
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sealtrail.chain.keys import parse_public_key
from sealtrail.chain.note import parse_note
from sealtrail.chain.tree import check_consistency
from sealtrail.errors import FormatError
from sealtrail.stack.authority import LocalAuthority


class Authority(LocalAuthority):
    """OpenSSL. If `instead` is set, it maps OpenSSL's status and reply to what is sent."""

    requests = 0
    instead = None

    def answer(self, query):
        self.requests += 1
        answer = super().answer(query)
        return self.instead(*answer) if self.instead else answer


class StandInWitness:
    """tests/anchors/witness_contract.py holds it to litewitness's behaviour. `now` sets its clock."""

    def __init__(self, name="witness.test/w1"):
        self.name, self.requests, self.down, self.now = name, 0, False, None
        self._key = Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())
        material = b"\x04" + self._key.public_key().public_bytes_raw()
        self._id = sha256(name.encode() + b"\n" + material).digest()[:4]
        self.vkey = f"{name}+{self._id.hex()}+{base64.b64encode(material).decode()}"
        self._keys, self.seen, self._lock = {}, {}, threading.Lock()

    def register(self, origin, key_line):
        self._keys.setdefault(origin, []).append(parse_public_key(key_line))

    def answer(self, body):
        self.requests += 1
        if self.down:
            return 503, b""
        head, _, signed = body.decode().partition("\n\n")
        (first, *proof), note = head.split("\n"), parse_note(signed)
        origin, size, root = note.text.splitlines()[:3]
        old, size, root = int(first.removeprefix("old ")), int(size), base64.b64decode(root)
        if not note.signers(self._keys.get(origin, [])):
            return 403, b""
        if old > size:
            return 400, b""
        known_size, known_root = self.seen.get(origin, (0, None))
        if old != known_size:
            return 409, b"%d\n" % known_size
        try:
            if old:
                check_consistency(old, known_root, size, root, list(map(base64.b64decode, proof)))
        except FormatError:
            return 422, b""
        self.seen[origin] = size, root
        seconds = int((self.now or datetime.now(UTC)).timestamp())
        signature = self._key.sign(f"cosignature/v1\ntime {seconds}\n{note.text}".encode())
        return 200, f"— {self.name} ".encode() + base64.b64encode(
            self._id + seconds.to_bytes(8) + signature
        ) + b"\n"

    def __enter__(self):
        witness = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                with witness._lock:
                    status, reply = witness.answer(body) if self.path == "/add-checkpoint" else (404, b"")
                self.send_response(status)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def policy_text(*witnesses, threshold="all"):
    lines = [f"witness w{n} {witness.vkey} {witness.url}" for n, witness in enumerate(witnesses)]
    members = " ".join(f"w{n}" for n in range(len(witnesses)))
    return "\n".join([*lines, f"group enough {threshold} {members}", "quorum enough", ""])
