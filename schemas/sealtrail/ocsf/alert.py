"""Alerts, as OCSF Detection Findings in JSON."""

import hashlib
import json
from collections.abc import Mapping
from enum import IntEnum
from typing import Annotated, Any, Literal

import msgspec

from sealtrail.settings.topics import PIPELINE

OCSF_VERSION = "1.8.0"
MAX_NAME_CHARS = 256
MAX_MESSAGE_CHARS = 2000
_DETECTION_FINDING = 2004
_FORMAT_VERSION = 1  # of what stands under `unmapped`

Notice = tuple[str, bytes]  # the id and JSON of an alert that belongs to no episode


class Activity(IntEnum):
    CREATE = 1
    UPDATE = 2
    CLOSE = 3


class Severity(IntEnum):
    INFORMATIONAL = 1
    LOW = 2
    MEDIUM = 3
    HIGH = 4
    CRITICAL = 5


def bounded(text: str, limit: int = MAX_NAME_CHARS) -> str:
    """Cut a long text, ending it with a hash so that different texts stay different."""
    if len(text) <= limit:
        return text
    return f"{text[: limit - 19]}...{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def stable_uid(*parts: str | int) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Analytic(msgspec.Struct):
    name: str


class Tag(msgspec.Struct):
    name: str = ""
    value: str = ""


class FindingInfo(msgspec.Struct, kw_only=True):
    uid: str
    title: str = ""
    analytic: Analytic
    first_seen_time: int = 0
    last_seen_time: int = 0
    # Only a Sigma rule's alerts have these.
    desc: str = ""
    tags: list[Tag] = []


class Resource(msgspec.Struct):
    type: str = ""
    name: str = ""


class EvidenceItem(msgspec.Struct):
    data: dict[str, Any] = {}


class Alert(msgspec.Struct):
    """The fields that differ between alerts, under OCSF's names. `fields` adds the others.

    Anybody who may write to an alert topic chooses these values, so `parse_alert` requires few of them.
    """

    finding_info: FindingInfo
    activity_id: int
    time: int
    severity_id: Any = None
    message: str = ""
    count: Annotated[int, msgspec.Meta(ge=0)] = 1
    resources: list[Resource] = []
    evidences: list[EvidenceItem] = []
    unmapped: dict[str, Any] = {}

    def encode(self) -> bytes:
        return json.dumps(self.fields(), separators=(",", ":")).encode()

    def fields(self) -> dict[str, Any]:
        """The whole Detection Finding."""
        activity = Activity(self.activity_id)
        analytic = {"name": self.rule, "type_id": 1, "type": "Rule"}
        info = msgspec.to_builtins(self.finding_info)
        info = {name: value for name, value in info.items() if value or name not in ("desc", "tags")}
        return {
            "class_uid": _DETECTION_FINDING,
            "class_name": "Detection Finding",
            "category_uid": 2,
            "category_name": "Findings",
            "activity_id": self.activity_id,
            "activity_name": activity.name.title(),
            "type_uid": _DETECTION_FINDING * 100 + self.activity_id,
            "severity_id": self.severity_id,
            "severity": Severity(self.severity_id).name.title(),
            "is_alert": activity is Activity.CREATE,
            "time": self.time,
            "count": self.count,
            "message": bounded(self.message, MAX_MESSAGE_CHARS),
            "metadata": {
                "version": OCSF_VERSION,
                "product": {"name": "sealtrail", "vendor_name": "sealtrail"},
            },
            "finding_info": {**info, "analytic": analytic},
            "resources": msgspec.to_builtins(self.resources),
            "evidences": msgspec.to_builtins(self.evidences),
            "unmapped": {**self.unmapped, "format_version": _FORMAT_VERSION},
        }

    @property
    def uid(self) -> str:
        return self.finding_info.uid

    @property
    def rule(self) -> str:
        return self.finding_info.analytic.name

    @property
    def first_ms(self) -> int:
        return self.finding_info.first_seen_time or self.time

    @property
    def last_ms(self) -> int:
        return self.finding_info.last_seen_time or self.time

    @property
    def state(self) -> Literal["open", "closed", "notice"]:
        """A notice belongs to no episode, so nothing will close it."""
        if self.activity_id == Activity.CLOSE:
            return "closed"
        return "open" if "scope" in self.unmapped else "notice"

    def named(self, resource_type: str) -> list[str]:
        return [resource.name for resource in self.resources if resource.type == resource_type]


def parse_alert(value: bytes | None) -> Alert | None:
    """None if the value is not an alert. Otherwise all of it is valid JSON, also the fields not kept."""
    try:
        return msgspec.convert(msgspec.json.decode(value or b""), Alert)
    except (ValueError, RecursionError):
        return None


def pipeline_title(kind: str) -> str:
    return f"Audit pipeline: {kind.replace('_', ' ')}"


def pipeline_notice(
    *, kind: str, identity: str, message: str, time_ms: int, details: Mapping[str, str | int]
) -> Notice:
    """An alert about sealtrail itself. The same `kind` and `identity` always give the same id."""
    shown = {
        name: bounded(value, MAX_MESSAGE_CHARS) if isinstance(value, str) else value
        for name, value in details.items()
    }
    uid, title = stable_uid(PIPELINE, kind, identity), pipeline_title(kind)
    info = FindingInfo(
        uid=uid, title=title, analytic=Analytic(PIPELINE), first_seen_time=time_ms, last_seen_time=time_ms
    )
    alert = Alert(info, Activity.CREATE, time_ms, Severity.HIGH, message, unmapped={**shown, "kind": kind})
    return alert.uid, alert.encode()
