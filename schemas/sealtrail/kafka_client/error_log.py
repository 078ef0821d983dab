"""Says why Kafka refused. A request only times out: the cause is in librdkafka's log."""

import logging
import re
import time

from sealtrail.settings.sections import KafkaSettings

REMEMBER_SECONDS = 90  # librdkafka repeats an error every 30 s
_SECRET_NAME = re.compile(r"password|passphrase|secret|key\.pem|oauthbearer\.config")
# The first that matches counts.
_ADVICE = {
    r"OIDC|acquire SASL OAUTHBEARER token": (
        "No login token could be had. Check the client id, its secret and the token endpoint under "
        "[kafka.client], or for MSK the AWS credentials."
    ),
    r"SASL authentication error|SASL .* handshake failed": (
        "The broker refused the login. Check the user name, password and sasl.mechanism under "
        "[kafka.client], or the token's rights."
    ),
    r"certificate verify failed": (
        "The broker's certificate is not trusted. Check that ssl.ca.location under [kafka.client] names its "
        "authority, and that the certificate is current and names this host."
    ),
    r"alert (bad certificate|certificate|unknown ca)": (
        "The broker refused this client's certificate. Check ssl.certificate.location and ssl.key.location "
        "under [kafka.client]."
    ),
    r"SSL handshake failed|security\.protocol": (
        "Check that the broker is up, and speaks the security.protocol of [kafka.client] on this port."
    ),
    r"(?i)authorization failed|not authorized": (
        "This login lacks a permission. `sealtrail permissions ROLE` prints what each role needs."
    ),
}


class KafkaErrorLog:
    """The logger of all clients with one login. It hears from a client only when that is polled."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._secrets = [str(value) for name, value in kafka.client.items() if _SECRET_NAME.search(name)]
        self._latest = (0.0, "")

    def log(self, level: int, template: str, *arguments: object) -> None:
        if level >= logging.ERROR and advice(line := str(arguments[-1] if arguments else template)):
            self._latest = (time.monotonic(), re.sub(r"^\[thrd:.*?\]: ", "", line))

    def described(self, cause: object) -> str:
        """`cause` and, unless that explains itself, what the clients last logged. It holds no secret."""
        heard_at, line = self._latest
        text = str(cause)
        if line and not advice(text) and time.monotonic() - heard_at < REMEMBER_SECONDS:
            text = f"{text}; {line}"
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


_logs: dict[object, KafkaErrorLog] = {}


def error_log_of(kafka: KafkaSettings) -> KafkaErrorLog:
    login = (kafka.bootstrap_servers, kafka.msk_iam_region, *kafka.client.items())
    return _logs.setdefault(login, KafkaErrorLog(kafka))


def advice(cause: str) -> str | None:
    return next((text for pattern, text in _ADVICE.items() if re.search(pattern, cause)), None)
