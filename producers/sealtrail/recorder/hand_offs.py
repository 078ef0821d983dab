"""The text that tells another process whose work it takes over: `1:AGENT:SESSION`, percent-encoded."""

from urllib.parse import quote, unquote

from sealtrail.errors import FormatError
from sealtrail.events.schema import Event

_VERSION = "1"


def format_hand_off(agent_id: str, session_id: str) -> str:
    return ":".join(quote(part, safe="", errors="replace") for part in (_VERSION, agent_id, session_id))


def parent_fields(hand_off: str) -> Event:
    match hand_off.strip().split(":") if isinstance(hand_off, str) else None:
        case [version, agent_id, session_id] if version == _VERSION and agent_id:
            return {"parent_agent_id": unquote(agent_id), "parent_session_id": unquote(session_id)}
        case [version, _, _, *_] if version.isdecimal() and version != _VERSION:
            raise FormatError("`hand_off` comes from a newer sealtrail.", fix="Upgrade this one.")
    raise FormatError(
        "`hand_off` is not what recorder.hand_off(...) returned.", fix="Pass that text unchanged."
    )
