"""A key in AWS KMS: `awskms:///ARN`, `awskms:///KEY_ID` or `awskms:///alias/NAME`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

from sealtrail.chain.keys import PARALLEL_SIGNATURES
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.signers.remote import TIMEOUT_SECONDS

KEY_SPEC = "ECC_NIST_EDWARDS25519"
ALGORITHM = "ED25519_SHA_512"  # plain Ed25519; no verifier of notes accepts the prehashed kind
_PASSING = ("ThrottlingException", "KMSInternalException", "KeyUnavailableException")


class KmsKey:
    """It uses the process's AWS credentials."""

    def __init__(self, uri: SplitResult) -> None:
        self._key_id = uri.path.removeprefix("/")
        if uri.netloc or uri.query or not self._key_id:
            raise ConfigError(
                "The KMS key's URI is not understood.",
                fix="Write awskms:///KEY_ARN, with three slashes. AWS_ENDPOINT_URL_KMS names an endpoint.",
            )
        arn = self._key_id.split(":")
        config = Config(
            region_name=arn[3] if len(arn) > 5 else None,
            connect_timeout=TIMEOUT_SECONDS,
            read_timeout=TIMEOUT_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=PARALLEL_SIGNATURES,
        )
        try:
            self._client: Any = boto3.Session().client("kms", config=config)
        except (BotoCoreError, ValueError) as error:
            raise ConfigError(
                f"Cannot use AWS KMS: {error}", fix="Give the key's whole ARN, or set AWS_DEFAULT_REGION."
            ) from None

    def public_keys(self) -> list[bytes]:
        with self._asking():
            answer = self._client.get_public_key(KeyId=self._key_id)
        if answer.get("KeySpec") != KEY_SPEC:
            raise ConfigError(
                f"The KMS key {self._key_id} is not an Ed25519 key.",
                fix=f"Make one with the key spec {KEY_SPEC} and the usage SIGN_VERIFY.",
            )
        self._key_id = answer["KeyId"]  # its ARN, since an alias can be moved to another key
        return [load_der_public_key(answer["PublicKey"]).public_bytes(Encoding.Raw, PublicFormat.Raw)]

    def sign(self, public_key: bytes, message: bytes) -> bytes:
        with self._asking():
            answer = self._client.sign(
                KeyId=self._key_id, Message=message, MessageType="RAW", SigningAlgorithm=ALGORITHM
            )
        return bytes(answer.get("Signature", b""))

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response["Error"].get("Code")
            problem = f"AWS KMS answered {code} for the key {self._key_id}."
            if code in _PASSING or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise UnavailableError(problem, fix="Try again later.") from None
            raise ConfigError(
                problem, fix="Check that it is enabled, and that this role has kms:Sign and kms:GetPublicKey."
            ) from None
        except BotoCoreError as error:
            raise UnavailableError(
                f"Cannot reach AWS KMS: {error}.", fix="Check the network and this process's AWS credentials."
            ) from None
