"""Which optional topics a sealer seals, and which it ought to seal and cannot.

Kafka answers "not authorized" for a topic that no ACL names, whether or not it exists. That is the normal
state of a deployment which has not taken up a feature. So a topic that the sealer cannot see is a fault only
if something else shows that it was made: its manifests, or the act of `init` on the control topic.
"""

import json
import logging
from contextlib import suppress

from sealtrail.archive import Manifests
from sealtrail.base.partition import Partition
from sealtrail.errors import ConfigError, FormatError, SealtrailError
from sealtrail.events.codec import decode
from sealtrail.kafka import Reader
from sealtrail.kafka.admin import Admin, Presence
from sealtrail.kafka.optional import TopicWatch
from sealtrail.sealer import notices
from sealtrail.sealer.context import Context
from sealtrail.settings.topics import PROVISIONED_ACTION, SWITCH_ACTION

CHECK_SECONDS = 3

log = logging.getLogger(__name__)


class OptionalTopics:
    """Keeps `Context.unlisted_topics` up to date. Making one asks Kafka, and may raise UnavailableError."""

    def __init__(self, admin: Admin, context: Context) -> None:
        self.problems: dict[str, ConfigError] = {}  # by topic
        self._admin, self._context = admin, context
        self._watch = TopicWatch(admin, context.topics)
        with admin.wrap_errors("looking for the topics"):
            self._watch.refresh()
        # A topic that is there at the start gets its first manifests together with the others' next ones.
        self._unlisted = context.unlisted_topics = set(context.topics).difference(self.in_use)
        self._unsearched = set(self._unlisted)  # those that may have manifests which it has not seen
        self._control_read_to = 0
        self._check_at = 0.0

    @property
    def in_use(self) -> list[str]:
        return self._watch.in_use

    def follow(self) -> bool:
        """Call it often. Returns whether a check was due.

        A server that is away only puts the check off: sealing itself reports that.
        """
        if (clock := self._context.clock).monotonic() < self._check_at:
            return False
        with suppress(SealtrailError):
            self.check()
        self._check_at = clock.monotonic() + CHECK_SECONDS
        return True

    def check(self) -> None:
        context, before = self._context, self.in_use
        with self._admin.wrap_errors("looking for the topics"):
            self._watch.refresh()
            if any(self._watch.presence[topic] == "hidden" for topic in self._unlisted):
                self._unlisted -= self._newly_announced()
        for topic in set(self.in_use).difference(before):
            log.info("Sealing %s too.", topic)
            self._unsearched.add(topic)
        for topic in sorted(self._unsearched & self._unlisted):
            if Manifests(context.store, Partition(topic, 0), context.load_trust().keyring).head():
                self._unlisted.remove(topic)
            elif topic not in self.in_use:
                self._unsearched.remove(topic)
        self.problems = {
            topic: _problem(topic, presence)
            for topic, presence in self._watch.presence.items()
            if presence != "present" and self._is_expected(topic, presence)
        }
        for topic, problem in self.problems.items():
            context.notify(notices.unsealed_topic(topic, problem, context.clock.now()))

    def _is_expected(self, topic: str, presence: Presence) -> bool:
        is_set_up = topic == self._context.erasable_topic and self._context.content_bucket is not None
        return topic not in self._unlisted or (is_set_up and presence == "hidden")

    def _newly_announced(self) -> set[str]:
        """The hidden topics that `init` says it has made, in the control events since the last call."""
        admin, control = self._admin, Partition(self._admin.topics.control, 0)
        if (end := admin.ends([control])[control]) == self._control_read_to:
            return set()
        read_to = self._control_read_to if self._control_read_to < end else 0
        start, announced = max(read_to, admin.starts([control])[control]), set[str]()
        with Reader(admin.kafka, group=admin.topics.group("sealer"), committed_only=False) as reader:
            for _, records in reader.read_range({control: start}, {control: end}):
                announced.update(*map(_topics_made_by, records.values))
        self._control_read_to = end
        return {topic for topic in announced if self._watch.presence.get(topic) == "hidden"}


def _topics_made_by(control_event: bytes | None) -> set[str]:
    with suppress(FormatError, ValueError, LookupError, TypeError, RecursionError):
        if (event := decode(control_event or b""))["action"] in (PROVISIONED_ACTION, SWITCH_ACTION):
            return set(json.loads(event["details"])["topics"])
    return set()


def _problem(topic: str, presence: Presence) -> ConfigError:
    if presence == "hidden":
        return ConfigError(
            f"{topic} is not being sealed, since this sealer's login may not see it.",
            fix="Grant the rights that `sealtrail permissions sealer` prints, before Kafka deletes what "
            "waits. Other topics are sealed as usual.",
        )
    return ConfigError(
        f"{topic} was being sealed, and is gone.",
        fix="Create it again with `sealtrail init`. Other topics are sealed as usual.",
    )
