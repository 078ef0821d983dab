"""Alerts, as OCSF Detection Findings in JSON."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from sealtrail.settings.topics import PIPELINE

OCSF_VERSION = "1.8.0"
MAX_NAME_CHARS = 256
MAX_MESSAGE_CHARS = 2000
_DETECTION_FINDING = 2004
_FORMAT_VERSION = 1  # of what stands under `unmapped`

Notice = tuple[str, bytes]  # a finding's id and JSON


class Activity(IntEnum):
    CREATE = 1
    UPDATE = 2
    CLOSE = 3


class Severity(IntEnum):
    MEDIUM = 3
    HIGH = 4


class DetectionFinding(NamedTuple):
    uid: str
    activity: Activity
    value: bytes


def bounded(text: str, limit: int = MAX_NAME_CHARS) -> str:
    """Cut a long text, ending it with a hash so that different texts stay different."""
    if len(text) <= limit:
        return text
    return f"{text[: limit - 19]}...{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def stable_uid(*parts: str | int) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def detection_finding(
    *,
    rule: str,
    uid: str,
    activity: Activity,
    severity: Severity,
    title: str,
    message: str,
    time_ms: int,
    seen_ms: tuple[int, int],
    details: Mapping[str, object],
    count: int = 1,
    resources: Sequence[tuple[str, str]] = (),
    evidence: Sequence[Mapping[str, object]] = (),
) -> DetectionFinding:
    """`seen_ms` is the first and last time seen; `resources` are pairs of type and name."""
    finding = {
        "class_uid": _DETECTION_FINDING,
        "class_name": "Detection Finding",
        "category_uid": 2,
        "category_name": "Findings",
        "activity_id": activity.value,
        "activity_name": activity.name.title(),
        "type_uid": _DETECTION_FINDING * 100 + activity.value,
        "severity_id": severity.value,
        "severity": severity.name.title(),
        "is_alert": activity is Activity.CREATE,
        "time": time_ms,
        "count": count,
        "message": bounded(message, MAX_MESSAGE_CHARS),
        "metadata": {"version": OCSF_VERSION, "product": {"name": "sealtrail", "vendor_name": "sealtrail"}},
        "finding_info": {
            "uid": uid,
            "title": title,
            "analytic": {"name": rule, "type_id": 1, "type": "Rule"},
            "first_seen_time": seen_ms[0],
            "last_seen_time": seen_ms[1],
        },
        "resources": [{"type": kind, "name": name} for kind, name in resources],
        "evidences": [{"data": pointer} for pointer in evidence],
        "unmapped": {**details, "format_version": _FORMAT_VERSION},
    }
    return DetectionFinding(uid, activity, json.dumps(finding, separators=(",", ":")).encode())


def pipeline_finding(
    *, kind: str, identity: str, message: str, time_ms: int, details: Mapping[str, str | int]
) -> Notice:
    """A finding about sealtrail itself. One `kind` and `identity` give one uid."""
    shown = {
        name: bounded(value, MAX_MESSAGE_CHARS) if isinstance(value, str) else value
        for name, value in details.items()
    }
    finding = detection_finding(
        rule=PIPELINE,
        uid=stable_uid(PIPELINE, kind, identity),
        activity=Activity.CREATE,
        severity=Severity.HIGH,
        title=f"Audit pipeline: {kind.replace('_', ' ')}",
        message=message,
        time_ms=time_ms,
        seen_ms=(time_ms, time_ms),
        details={**shown, "kind": kind},
    )
    return finding.uid, finding.value
