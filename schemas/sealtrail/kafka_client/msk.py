"""Logs in to Amazon MSK with IAM. Only a process that asks for it imports AWS's libraries."""

import time
from functools import lru_cache
from typing import Any

from sealtrail.errors import ConfigError, UnavailableError

# Clients are made often, and each signing walks the credential chain. A token lasts 15 minutes.
REUSE_SECONDS = 30


def msk_login(region: str) -> dict[str, Any]:
    """confluent-kafka calls back from a thread of its own, so idle clients get new tokens too."""
    _token(region)  # from within the callback, the cause of a failure would be lost
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": lambda _: _token(region),
    }


def _token(region: str) -> tuple[str, float]:
    return _signed(region, time.time() // REUSE_SECONDS)


@lru_cache(maxsize=1)
def _signed(region: str, _interval: float) -> tuple[str, float]:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise ConfigError(
            "kafka.msk_iam_region needs AWS's signer.", fix="Install sealtrail with its [msk] extra."
        ) from None
    try:
        token, expiry_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except Exception as error:  # with no credentials at all, it is an AttributeError
        cause = "none were found" if isinstance(error, AttributeError) else type(error).__name__
        raise UnavailableError(
            f"There are no usable AWS credentials for the MSK login ({cause}).",
            fix="Give this process a role, or set AWS_PROFILE, then try again.",
        ) from None
    return token, expiry_ms / 1000
