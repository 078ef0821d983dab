"""Takes a snapshot of the workspace before a call and after it, and gives what to seal with the call."""

from typing import Any

from sealtrail.errors import RefusedError
from sealtrail.events.schema import Event
from sealtrail.snapshots import NO_ROOM, CallRecord, SnapshotStore

MAX_SEALED_PATHS = 200
Attributes = dict[str, Any]


def snapshot_before(store: SnapshotStore, call: CallRecord) -> Attributes:
    with store.locked():
        snapshot = store.take(keep=store.first_snapshot(call.agent_id, call.session_id))
        if NO_ROOM in snapshot.unsaved.values():
            raise RefusedError(
                "the workspace is too large for a snapshot, so this call could not be undone. "
                "Ask whoever operates this agent to raise guard.max_snapshot_bytes, or to roll back."
            )
        store.begin(call._replace(snapshot=snapshot.id))
    return {"sealtrail.snapshot": snapshot.id} | _paths("sealtrail.unsaved_paths", list(snapshot.unsaved))


def snapshot_after(store: SnapshotStore, call_id: str, outcome: Event) -> Attributes:
    """Empty if no snapshot was taken before the call. It undoes a failed command, if the policy says so."""
    with store.locked():
        if (call := store.end(call_id)) is None:
            return {}
        after = store.take(keep=[call.snapshot, *store.first_snapshot(call.agent_id, call.session_id)])
        changed = [change.path for change in store.changes(call.snapshot, after.id)]
        attributes: Attributes = {"sealtrail.snapshot_after": after.id}
        if changed and call.undo_on_failure and outcome["execution_status"] == "failure":
            # Nobody can tell which of two overlapping calls made a change.
            attributes["sealtrail.rolled_back"] = alone = not store.ran_beside_another(call)
            if alone:
                store.check_folder(call)
                store.plan(after.id, call.snapshot)
                store.restore(after.id, call.snapshot)
    return attributes | _paths("sealtrail.changed_paths", changed)


def _paths(name: str, paths: list[str]) -> Attributes:
    return {name: paths[:MAX_SEALED_PATHS], f"{name}_count": len(paths)} if paths else {}
