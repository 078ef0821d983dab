"""Takes snapshots of a workspace into a git store of its own, and puts the workspace back."""

from sealtrail.snapshots.scan import NO_ROOM
from sealtrail.snapshots.store import CallRecord, SnapshotStore
from sealtrail.snapshots.trees import Change

__all__ = ["NO_ROOM", "CallRecord", "Change", "SnapshotStore"]
