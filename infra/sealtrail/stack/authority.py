"""A time-stamp authority on loopback, for the demo and the tests. OpenSSL does its work."""

import shutil
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from sealtrail.stack import programs
from sealtrail.stack.state import write_privately

MAX_QUERY_BYTES = 4096
_CONFIG = """\
[tsa]
default_tsa = local
[local]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
certs = root.pem
signer_digest = sha256
default_policy = 2.999.1
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


@cache
def openssl() -> Path:
    """macOS ships LibreSSL under this name, which reads other settings."""
    found = shutil.which("openssl")
    if found and subprocess.run([found, "version"], capture_output=True).stdout.startswith(b"OpenSSL 3"):
        return Path(found).absolute()
    return programs.from_conda_forge("openssl", "3") / "bin" / "openssl"


class LocalAuthority:
    """Serves while it is entered. Its certificates are new, and its root is at `root_file`."""

    def __init__(self, folder: Path, name: str = "Local time-stamp authority") -> None:
        self.folder, self.root_file = folder, folder / "root.pem"
        self._program = openssl()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tsa.cnf").write_text(_CONFIG)
        (folder / "serial").write_text("01\n")
        root_key, self.key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        root = _certificate(f"{name} root", root_key, x509.BasicConstraints(ca=True, path_length=None))
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING])
        self.certificate = _certificate(name, self.key, usage, (root.subject, root_key))
        self.root_file.write_bytes(root.public_bytes(Encoding.PEM))
        (folder / "signer.pem").write_bytes(self.certificate.public_bytes(Encoding.PEM))
        private = self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        write_privately(folder / "signer.key", private)

    def answer(self, query: bytes) -> tuple[int, bytes]:
        (self.folder / "query.tsq").write_bytes(query)
        command = [self._program, "ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query.tsq"]
        done = subprocess.run([*map(str, command)], cwd=self.folder, capture_output=True, timeout=60)
        return (500 if done.returncode else 200), done.stdout

    def __enter__(self) -> Self:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                size = min(int(self.headers.get("Content-Length", 0)), MAX_QUERY_BYTES)
                status, reply = answer(self.rfile.read(size))
                self.send_response(status)
                self.send_header("Content-Type", "application/timestamp-reply")
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_: object) -> None:
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _certificate(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    purpose: x509.ExtensionType,
    issuer: tuple[x509.Name, ec.EllipticCurvePrivateKey] | None = None,
) -> x509.Certificate:
    subject, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]), datetime.now(UTC)
    issuer_name, issuer_key = issuer or (subject, key)
    return (
        x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=30))
        .add_extension(purpose, critical=True)
        .sign(issuer_key, hashes.SHA256())
    )
