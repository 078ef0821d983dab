"""Runs the HTTP gateway, and keeps its tokens. Only serving needs the [gateway] extra, and imports it."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealtrail.errors import ConfigError, InvalidInputError
from sealtrail.gateway.tokens import Tokens, new_token, token_file
from sealtrail.ingest.conversations import ConversationFilter
from sealtrail.monitoring import Monitor
from sealtrail.monitoring.metrics import Metric, Sample
from sealtrail.privacy.factory import check_name_model, open_redactor
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.tokens import add_grant
from sealtrail.settings.key_files import open_signer
from sealtrail.writer.event_writer import EventWriter
from sealtrail.writer.events_sink import EventsSink

if TYPE_CHECKING:
    from sealtrail.gateway.otlp_events import Telemetry

__all__ = ["add_token", "openapi_description", "serve", "token_file"]


def serve(
    deployment: Deployment,
    tokens_file: Path,
    monitor: Monitor,
    stop: threading.Event,
    on_listening: Callable[[str], None],
) -> None:
    """Serve until `stop` is set. `on_listening` is given the URL."""
    from sealtrail.gateway import server
    from sealtrail.gateway.judge import Judge
    from sealtrail.gateway.routes import Gateway
    from sealtrail.monitoring.web import watch_application

    settings, own = deployment.settings, deployment.settings.gateway
    if not tokens_file.exists():
        raise ConfigError(
            f"There is no {tokens_file}.",
            fix="Make a token: sealtrail gateway token add NAME --agent PATTERN",
        )
    tokens, redactor = Tokens(tokens_file), open_redactor(settings)
    check_name_model(settings)
    key = open_signer(own.signing_key_file) if own.signing_key_file else None
    sink = EventsSink(settings, [key], redactor.content, always_asks=True)
    full_prompts = settings.recorder.full_prompts
    with (
        EventWriter(sink, redactor=redactor, signing_key=key, keep_content=full_prompts) as writer,
        closing(Judge(settings, writer, redactor)) as judge,
    ):
        sink.check()
        gateway = Gateway(own, tokens, writer, ConversationFilter(redactor, full_prompts), judge)
        application = gateway.application()
        # Readiness asks Kafka. `writer.failing` would never clear, as an unready gateway is sent no requests.
        watch_application(monitor, "gateway", application, sink.check, partial(_samples, gateway.telemetry))
        asyncio.run(server.serve(application, own, stop, on_listening, drain_seconds=writer.timeout_seconds))


def _samples(telemetry: "Telemetry") -> list[Sample]:
    by_kind = dict(telemetry.events).items()
    return [
        *(Metric.TELEMETRY_EVENTS_TOTAL.at(count, kind=kind) for kind, count in by_kind),
        Metric.TELEMETRY_WITHOUT_CALLS_TOTAL.at(telemetry.requests_without_calls),
    ]


def openapi_description() -> dict[str, Any]:
    from sealtrail.gateway.openapi import description

    return description()


def add_token(
    deployment: Deployment, actor: Actor, tokens_file: Path, name: str, agents: Sequence[str], reason: str
) -> str:
    """Return the new token. The file keeps only its hash, so it cannot be shown again."""
    if not all(map(str.strip, agents)):
        raise InvalidInputError("An agent pattern is empty, so it matches no agent.", fix="Correct it.")
    token, grant = new_token(agents)
    add_grant(deployment, actor, token_file(tokens_file), name, grant, reason)
    return token
