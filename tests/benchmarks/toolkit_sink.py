"""Times agent-governance-toolkit's file sink: toolkit_sink.py CALLS.json LOG

The benchmark of recording runs this in the toolkit's own virtual environment.
"""

import json
import os
import sys
import time
from pathlib import Path

from agentmesh.governance.audit import AuditEntry, AuditLog
from agentmesh.governance.audit_backends import FileAuditSink


def fields(call):
    return {
        "event_type": "tool_invocation",
        "agent_did": call["agent_id"],
        "action": call["tool_name"],
        "data": {name: call[name] for name in ("session_id", "tool_call_id", "arguments", "result_summary")},
        "outcome": call["execution_status"],
    }


def cost(write, events):
    cpu, wall = time.process_time(), time.perf_counter()
    for event in events:
        write(**event)
    return [spent / len(events) * 1e6 for spent in (time.process_time() - cpu, time.perf_counter() - wall)]


def main(calls, log):
    events = list(map(fields, json.loads(Path(calls).read_text())))
    sink = FileAuditSink(log, os.urandom(32))
    ways = {"alone": lambda **event: sink.write(AuditEntry(**event)), "logged": AuditLog(sink=sink).log}
    cost(ways["alone"], events[:200])
    print(json.dumps({name: cost(write, events) for name, write in ways.items()}))
    os.remove(log)


if __name__ == "__main__":
    main(*sys.argv[1:])
