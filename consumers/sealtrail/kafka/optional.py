"""Lets a running job take up an optional topic when it appears, and let go of one that disappears."""

import time
from collections.abc import Iterable

from sealtrail.kafka.admin import Admin, Presence

CHECK_SECONDS = 1.0
# A broker logs each question that it refuses, and a deployment may never grant the right.
HIDDEN_CHECK_SECONDS = 10.0


class TopicWatch:
    """Which of a job's topics are in use. Call `refresh` within `wrap_errors`, or in a `GroupRunner`."""

    def __init__(self, admin: Admin, topics: Iterable[str]) -> None:
        self._admin = admin
        self.topics = list(topics)
        self._due_at = {topic: 0.0 for topic in self.topics if topic in admin.topics.optional}
        self.presence: dict[str, Presence] = {}  # of the optional ones, once Kafka has answered

    @property
    def in_use(self) -> list[str]:
        return [t for t in self.topics if t not in self._due_at or self.presence.get(t) == "present"]

    def refresh(self) -> bool:
        """Ask Kafka if it is time to, so call it as often as you like. Returns whether `in_use` changed."""
        now = time.monotonic()
        if not (due := [topic for topic, due_at in self._due_at.items() if due_at <= now]):
            return False
        before = self.in_use
        for topic, presence in self._admin.presence(due).items():
            self.presence[topic] = presence
            self._due_at[topic] = now + (HIDDEN_CHECK_SECONDS if presence == "hidden" else CHECK_SECONDS)
        return self.in_use != before
