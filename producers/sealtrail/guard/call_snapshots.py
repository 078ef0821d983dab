"""Takes a snapshot of the workspace before a call and after it, to be sealed with the call."""

from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from sealtrail.errors import ConfigError, RefusedError
from sealtrail.events.schema import Event
from sealtrail.guard.gate import ROLLED_BACK_ATTRIBUTE, with_attributes
from sealtrail.guard.local_paths import LocalPaths
from sealtrail.policy.arguments import commands_in
from sealtrail.policy.model import Arguments, GuardLimits
from sealtrail.settings.sections import Settings
from sealtrail.snapshots import NO_ROOM, CallRecord, SnapshotStore

MAX_SEALED_PATHS = 200
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def snapshot_store(settings: Settings, limits: GuardLimits, paths: LocalPaths) -> SnapshotStore:
    if (workspace := paths.workspace_of(limits)) is None:
        raise ConfigError(
            "Snapshots need a workspace, and this role has none.", fix="Set `workspace` in the policy."
        )
    # Putting these back would lose acknowledged events, revive a used approval or undo an erasure.
    own = [*paths.protected, user_state_path("sealtrail"), workspace / ".sealtrail"]
    own += [settings.recorder.spool_dir] if settings.recorder.spool_dir else []
    own += [key.parent / settings.privacy.database] if (key := settings.privacy.key_file) else []
    left_out = [Path(f"{path}{suffix}") for path in own for suffix in _SQLITE_SUFFIXES]
    return SnapshotStore(paths.state_dir, workspace, left_out, settings.guard.max_snapshot_bytes)


def snapshot_before(store: SnapshotStore, intent: Event, limits: GuardLimits, names: Arguments) -> Event:
    ids = [str(intent.get(name) or "") for name in ("event_id", "agent_id", "session_id", "tool_name")]
    call_id, agent_id, session_id, tool_name = ids
    undo = limits.rollback_on_failure and any(commands_in(intent.get("arguments"), names.commands))
    with store.locked():
        snapshot = store.take(keep=store.first_snapshot(agent_id, session_id))
        if NO_ROOM in snapshot.unsaved.values():
            raise RefusedError(
                "the workspace is too large for a snapshot, so this call could not be undone. "
                "Ask whoever operates this agent to raise guard.max_snapshot_bytes, or to roll back."
            )
        store.begin(CallRecord(call_id, agent_id, session_id, tool_name, snapshot.id, undo_on_failure=undo))
    unsaved = _listed("sealtrail.unsaved_paths", list(snapshot.unsaved))
    return with_attributes(intent, {"sealtrail.snapshot": snapshot.id, **unsaved})


def snapshot_after(store: SnapshotStore, call_id: str, outcome: Event) -> Event:
    """It also undoes a failed command, if the policy said so when the call began."""
    with store.locked():
        if (call := store.end(call_id)) is None:
            return outcome
        after = store.take(keep=[call.snapshot, *store.first_snapshot(call.agent_id, call.session_id)])
        changed = [change.path for change in store.changes(call.snapshot, after.id)]
        attributes = {"sealtrail.snapshot_after": after.id, **_listed("sealtrail.changed_paths", changed)}
        if changed and call.undo_on_failure and outcome["execution_status"] == "failure":
            # Nobody can tell which of two overlapping calls made a change.
            attributes[ROLLED_BACK_ATTRIBUTE] = alone = not store.ran_beside_another(call)
            if alone:
                store.check_folder(call)
                store.plan(after.id, call.snapshot)
                store.restore(after.id, call.snapshot)
    return with_attributes(outcome, attributes)


def _listed(name: str, paths: list[str]) -> dict[str, Any]:
    return {name: paths[:MAX_SEALED_PATHS], f"{name}_count": len(paths)} if paths else {}
