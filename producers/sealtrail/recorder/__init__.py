"""Records what an agent does, intent first.

For example:

    recorder = Recorder(agent_id="researcher-01")

    @recorder.tool
    def web_search(query: str) -> str: ...

    with recorder.session("sess-42"):
        web_search("object lock")
"""

from sealtrail.recorder.calls import Call
from sealtrail.recorder.memory import MemoryRecorder
from sealtrail.recorder.recorder import Recorder
from sealtrail.recorder.sessions import Session

__all__ = ["Call", "MemoryRecorder", "Recorder", "Session"]
