"""What all of one sealer's partitions share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from sealtrail.archive import Store
from sealtrail.chain.keys import Signer
from sealtrail.chain.manifest import Content
from sealtrail.chain.note import Note
from sealtrail.kafka import Registry
from sealtrail.sealer import notices
from sealtrail.sealer.commit import Trust
from sealtrail.sealer.interfaces import Clock, Notice, RecordSource, TopicState
from sealtrail.sealer.published import PublishedCheckpoints
from sealtrail.sealer.spool import Spool
from sealtrail.settings.sections import SealerSettings


class ContentBucket(NamedTuple):
    name: str
    store: Store  # whose locks are in GOVERNANCE mode
    retain_days: int


@dataclass(kw_only=True)
class Context:
    source: RecordSource
    store: Store
    spool: Spool
    key: Signer
    # Called at every resume, so that adding a key ends a pause without a restart.
    load_trust: Callable[[], Trust]
    alert: Callable[[Notice], None]
    settings: SealerSettings
    retain_days: int
    topics: Mapping[str, Content]
    schemas: Mapping[bytes, bytes]  # prefix: the schema's file
    registry: Registry | None = None
    # Optional topics that other topics' manifests do not name yet, so that no verifier looks for them.
    unlisted_topics: set[str] = field(default_factory=set)
    erasable_topic: str | None = None  # its records' content goes to `content_bucket`
    content_bucket: ContentBucket | None = None
    # A thread pool's `map` lets the waits for a remote key overlap.
    map_signing: Callable[[Callable[[str], Note], list[str]], Iterable[Note]] = map
    clock: Clock = field(default_factory=Clock)
    published: PublishedCheckpoints = field(default_factory=PublishedCheckpoints)
    stored_schemas: set[str] = field(default_factory=set)
    _described: dict[str, TopicState | None] = field(default_factory=dict)
    _noticed: set[tuple[str, str]] = field(default_factory=set)

    @property
    def grace(self) -> timedelta:
        return timedelta(seconds=min(self.settings.grace_seconds, self.settings.period_seconds / 2))

    def describe(self, topic: str) -> TopicState | None:
        """The topic's state at some time after the last `forget_topics`."""
        if topic not in self._described:
            state = self._described[topic] = self.source.describe(topic)
            if state and (state.cleanup_policy, state.timestamp_type) != ("delete", "LogAppendTime"):
                self.notify(notices.topic_settings(topic, state))
        return self._described[topic]

    def forget_topics(self) -> None:
        """Call after each read from Kafka: only a later answer shows which topic the records came from."""
        self._described.clear()

    def notify(self, notice: Notice) -> None:
        if (notice.kind, notice.identity) not in self._noticed:
            self.alert(notice)
            self._noticed.add((notice.kind, notice.identity))
