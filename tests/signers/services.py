"""Places where a key can stay: real Vault, real SoftHSM, and a stand-in for AWS KMS on loopback."""

import base64
import json
import os
import secrets
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import sleep

import botocore.session
import urllib3
from botocore.validate import validate_parameters
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sealtrail.stack.programs import from_conda_forge
from tests.support.waiting import wait_until

ARN = "arn:aws:kms:eu-west-1:111122223333:key/"


def use_key(deployment, key):
    """Follows the manual, and returns the variables that a sealer then needs."""
    made = deployment.run("keygen", "--uri", key.uri, "--name", "audit", "--out", "remote", env=key.env)
    assert made.returncode == 0, made.stderr
    assert not (deployment.folder / "remote.key").exists()
    deployment.public_key_file.write_text((deployment.folder / "remote.pub").read_text())
    lines = deployment.config.read_text().splitlines()
    deployment.config.write_text(
        "\n".join(f'signing_key_uri = "{key.uri}"' if '= "sealer.key"' in line else line for line in lines)
    )
    return key.env


class Kms(ThreadingHTTPServer):
    """Holds each request and each answer to botocore's model of the service."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _KmsHandler)
        self.model = botocore.session.get_session().get_service_model("kms")
        self.keys = {f"{ARN}1": Ed25519PrivateKey.generate(), f"{ARN}2": Ed25519PrivateKey.generate()}
        self.aliases = {"alias/sealer": f"{ARN}1"}
        self.key_spec = "ECC_NIST_EDWARDS25519"
        self.error = None  # a status and a code
        self.delay_seconds = 0
        self.uri = f"awskms:///{ARN}1"
        self.env = {
            "AWS_ENDPOINT_URL_KMS": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "eu-west-1",
        }
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, name, request):
        operation = self.model.operation_model(name)
        arn = self.aliases.get(request["KeyId"], request["KeyId"])
        if self.error or arn not in self.keys:
            status, code = self.error or (400, "NotFoundException")
            return status, {"__type": code}
        if name == "Sign":
            message = base64.b64decode(request["Message"])
            assert len(message) <= operation.input_shape.members["Message"].metadata["max"]
            assert (request["MessageType"], request["SigningAlgorithm"]) == ("RAW", "ED25519_SHA_512")
            sleep(self.delay_seconds)
            answer = {"KeyId": arn, "Signature": self.keys[arn].sign(message)}
        else:
            der = self.keys[arn].public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
            answer = {"KeyId": arn, "PublicKey": der, "KeySpec": self.key_spec, "KeyUsage": "SIGN_VERIFY"}
        validate_parameters(answer, operation.output_shape)
        for members, shape in ((request, operation.input_shape), (answer, operation.output_shape)):
            for member, value in members.items():
                assert value in shape.members[member].metadata.get("enum", [value])
        return 200, answer


class _KmsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], request)
        body = json.dumps(answer, default=lambda blob: base64.b64encode(blob).decode()).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Vault:
    def __init__(self, port):
        self.address, self.root_token = f"http://127.0.0.1:{port}", secrets.token_hex(16)

    def post(self, path, **body):
        headers = {"X-Vault-Token": self.root_token}
        answer = urllib3.request("POST", f"{self.address}/v1/{path}", json=body, headers=headers)
        assert answer.status in (200, 204), answer.data
        return answer.json() if answer.data else None

    def is_ready(self):
        with suppress(urllib3.exceptions.HTTPError):
            headers = {"X-Vault-Token": self.root_token}
            mounts = urllib3.request("GET", f"{self.address}/v1/sys/mounts", headers=headers, retries=False)
            return mounts.status == 200

    def new_key(self, type="ed25519"):
        """A key's name, and a token with only the rights that the manual asks for."""
        name = f"k{secrets.token_hex(4)}"
        self.post(f"transit/keys/{name}", type=type)
        rights = {f"transit/keys/{name}": ["read"], f"transit/sign/{name}": ["update"]}
        policy = {"path": {path: {"capabilities": verbs} for path, verbs in rights.items()}}
        self.post(f"sys/policies/acl/{name}", policy=json.dumps(policy))
        return name, self.post("auth/token/create", policies=[name])["auth"]["client_token"]


@contextmanager
def running_vault(folder):
    program, port = from_conda_forge("vault", "2") / "bin" / "vault", _two_free_ports()
    vault, log = Vault(port), folder / "vault.log"
    options = [f"-dev-root-token-id={vault.root_token}", f"-dev-listen-address=127.0.0.1:{port}"]
    with log.open("wb") as output:
        server = subprocess.Popen(
            [program, "server", "-dev", "-dev-no-store-token", *options],
            env={"HOME": str(folder), "DBUS_SESSION_BUS_ADDRESS": os.devnull, "CHECKPOINT_DISABLE": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(lambda: server.poll() is not None or vault.is_ready(), what="Vault")
        assert server.poll() is None, log.read_text()
        vault.post("sys/mounts/transit", type="transit")
        yield vault
    finally:
        server.kill()
        server.wait()


def _two_free_ports():
    """Vault also listens on the port after its own."""
    while True:
        with socket.socket() as first, socket.socket() as second, suppress(OSError, OverflowError):
            first.bind(("127.0.0.1", 0))
            second.bind(("127.0.0.1", first.getsockname()[1] + 1))
            return first.getsockname()[1]
