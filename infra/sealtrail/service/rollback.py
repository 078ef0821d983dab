"""Puts an agent's workspace back as it was before a session or a call."""

import uuid
from datetime import UTC, datetime

from msgspec import Struct

from sealtrail.errors import InvalidInputError, NotFoundError
from sealtrail.guard.call_snapshots import snapshot_store
from sealtrail.guard.local_paths import local_paths
from sealtrail.service.control_log import record_act
from sealtrail.service.deployment import Actor, Deployment
from sealtrail.service.sandbox import role_limits
from sealtrail.snapshots import CallRecord, Change

ROLLBACK = "(rollback)"  # in place of a tool's name: a rollback is listed, and undone, like a call


class RestorePoint(Struct):
    call_id: str
    session_id: str
    tool_name: str
    time: datetime
    snapshot: str
    available: bool


class Plan(Struct):
    workspace: str
    before: RestorePoint
    changes: list[Change]
    unsaved: dict[str, str]  # paths that this rollback cannot put back, or whose removal it cannot undo
    git_dir: str
    current_snapshot: str
    undo_call_id: str | None = None  # set once it is done


class Rollback:
    def __init__(self, deployment: Deployment, agent_id: str) -> None:
        settings = deployment.settings
        self._deployment, self._agent_id = deployment, agent_id
        self._store = snapshot_store(settings, role_limits(deployment, agent_id), local_paths(settings))

    def points(self, session_id: str | None = None) -> list[RestorePoint]:
        """Oldest first."""
        with self._store.locked():
            return [self._point(call) for call in self._store.calls_of(self._agent_id, session_id)]

    def plan(self, session_id: str | None, call_id: str | None) -> Plan:
        """Changes nothing in the workspace."""
        with self._store.locked():
            return self._plan(self._find(session_id, call_id))

    def apply(self, actor: Actor, call_id: str, reason: str = "") -> Plan:
        store = self._store
        with store.locked():
            call = self._find(None, call_id)
            plan = self._plan(call)
            if not plan.changes:
                return plan
            plan.undo_call_id = str(uuid.uuid4())
            details = {  # no paths: the control topic is locked for good, and a file's name is free text
                "agent_id": self._agent_id,
                "session_id": call.session_id,
                "before_call": call.call_id,
                "from_snapshot": plan.current_snapshot,
                "to_snapshot": call.snapshot,
                "paths": len(plan.changes),
            }
            record_act(self._deployment, actor, "rollback", reason, details)
            # A session of its own, so that this snapshot is among the last to be given up.
            store.begin(
                CallRecord(
                    plan.undo_call_id, self._agent_id, plan.undo_call_id, ROLLBACK, plan.current_snapshot
                )
            )
            store.restore(plan.current_snapshot, call.snapshot)
            store.end(plan.undo_call_id)
        return plan

    def _find(self, session_id: str | None, call_id: str | None) -> CallRecord:
        if not (session_id or call_id):
            raise InvalidInputError("Say how far to go back.", fix="Name a session or a call.")
        calls = self._store.calls_of(self._agent_id, session_id)
        found = [call for call in calls if call.call_id.startswith(call_id.lower())] if call_id else calls[:1]
        if len(found) > 1:
            raise InvalidInputError("Several calls' ids begin like that.", fix="Give more of the id.")
        if not found:
            raise NotFoundError(
                f"This machine has no snapshot of {self._store.workspace} for that session or call.",
                fix="`sealtrail rollback --list` shows what it has. The role needs `snapshots = true`, and "
                "this command must run as the agent's user, with its guard.state_dir.",
            )
        return found[0]

    def _plan(self, call: CallRecord) -> Plan:
        store = self._store
        store.check_folder(call)
        now = store.take(keep=[call.snapshot])
        changes = store.plan(now.id, call.snapshot)
        return Plan(store.workspace, self._point(call), changes, now.unsaved, str(store.folder), now.id)

    def _point(self, call: CallRecord) -> RestorePoint:
        time, available = datetime.fromtimestamp(call.began, UTC), self._store.has(call.snapshot)
        return RestorePoint(call.call_id, call.session_id, call.tool_name, time, call.snapshot, available)
