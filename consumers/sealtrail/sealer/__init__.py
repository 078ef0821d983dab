"""Chains each partition's records into segments, and commits them to the archive with signed manifests.

`loop` keeps a `partition.PartitionSealer` going for each partition. That feeds an `open_log`, whose segments
`writer` signs and `commit` stores. The sealer never decodes an event.
"""

from sealtrail.sealer.loop import Sealer, seal_once

__all__ = ["Sealer", "seal_once"]
