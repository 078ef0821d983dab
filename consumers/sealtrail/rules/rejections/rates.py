"""The second half of the rejections rule: adds up all partitions' tallies, and judges bucket by bucket."""

from collections import Counter, deque
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import msgspec

from sealtrail.base.times import NS_PER_MS, format_ns
from sealtrail.ocsf import Severity
from sealtrail.policy.model import BUCKET_SECONDS, Policy
from sealtrail.rules.episodes import Episodes, Heading, Match, Pointer
from sealtrail.rules.processor import Aggregator, Record, Saved, Source, entries_under, entry_of
from sealtrail.rules.rejections.buffer import TallyBuffer
from sealtrail.rules.rejections.tallies import BUCKET_MS, MAX_TALLY_ROWS, JudgeNow, Row, Tally

# Past this many agents in one window, further ones count only towards their role.
MAX_WINDOW_AGENTS = 250_000
_ENTRY = "window/"
_HEADINGS = {"rejection_rate": Heading("Too many rejected calls", Severity.MEDIUM)}

Subject = tuple[str | None, str | None]  # an agent and its role, or None and a role
_Totals = dict[Subject, tuple[int, int]]  # calls, and how many were rejected
_SubjectRow = tuple[str | None, str | None, int, int]  # a subject, its calls, and how many were rejected

_messages: msgspec.msgpack.Decoder[Tally | JudgeNow] = msgspec.msgpack.Decoder(Tally | JudgeNow)
_rows = msgspec.msgpack.Decoder(list[Row])
_subject_rows = msgspec.msgpack.Decoder(list[_SubjectRow])


class _Slice(NamedTuple):
    """Some of one bucket's sums, kept encoded, and few enough for one Kafka record."""

    bucket: int
    entry: str
    rows: bytes


class RateAggregator(Aggregator):
    def __init__(self, rule: str, policy: Policy, source: Source, saved: Saved) -> None:
        super().__init__()
        self.peak_percent = 0.0  # the highest rate that it has found over the limit
        self._sorted_offsets = count()
        self._limits = policy.rejections
        self._topic = source.topic
        self._episodes = Episodes(rule, _HEADINGS, policy, self.output, saved)
        self._judged = entry_of(saved, "judged", 0)
        self._waiting = TallyBuffer(
            source.partition_count, self.output, saved, source.erasable_partition_count
        )
        self._window = deque(sorted(entries_under(saved, _ENTRY, _Slice)))
        self._totals: _Totals = {}
        for part in self._window:
            _add(self._totals, _subject_rows.decode(part.rows), +1)
        self._breaching = set(filter(self._breaches, self._totals))

    @property
    def first_unjudged_bucket(self) -> int:
        return self._judged + 1

    def use_policy(self, policy: Policy) -> None:
        self._limits = policy.rejections
        self._episodes.policy = policy
        self._breaching = set(filter(self._breaches, self._totals))

    def rewind(self) -> int | None:
        return self._waiting.rewind()

    def forget_offsets(self) -> None:
        self._waiting.forget_offsets()

    def feed(self, records: Sequence[Record]) -> None:
        for offset, _, value, _, _ in records:
            self.take(offset, value)

    def take(self, offset: int, value: bytes) -> None:
        try:
            message = _messages.decode(value)
        except (ValueError, RecursionError):
            return
        if isinstance(message, JudgeNow):
            if self._waiting.wants_request(offset):
                self._judge_through(message.bucket)
                self.report_counts()
        elif self._waiting.wants(offset, message):
            if self._waiting.goes_back(message) and message.bucket <= self._judged:
                self._set_back_to(message.bucket - 1)
            self._waiting.add(offset, message)
            self._judge_through(self._waiting.open_bucket - 1)

    def take_sorted(self, bucket: int, rows: list[Row]) -> None:
        """Take rows from a caller that has put all partitions' in order of time, and so passes for one."""
        self.take(next(self._sorted_offsets), msgspec.msgpack.encode(Tally(0, bucket, rows)))

    def report_counts(self) -> None:
        self._episodes.report_counts()

    def _set_back_to(self, bucket: int) -> None:
        """Move the window and the episodes back with the broker's clock, so that neither lasts longer."""
        buckets = self._judged - bucket
        self.output.state["judged"] = self._judged = bucket
        self._window = deque(part._replace(bucket=part.bucket - buckets) for part in self._window)
        self.output.state.update((part.entry, part) for part in self._window)
        self._episodes.set_back_to((bucket + 1) * BUCKET_MS)

    def _judge_through(self, last: int) -> None:
        while (bucket := self._next_bucket()) is not None and bucket <= last:
            self._judge(bucket)
        self._episodes.close_quiet((last + 1) * BUCKET_MS)

    def _next_bucket(self) -> int | None:
        first = self._waiting.first_bucket
        if first is not None and first <= self._judged:
            return self._judged  # it was judged while open, and more calls have come
        return self._judged + 1 if self._window else first

    def _judge(self, bucket: int) -> None:
        self.output.state["judged"] = self._judged = bucket
        first_bucket = bucket + 1 - self._limits.window_seconds // BUCKET_SECONDS
        end_ms = (bucket + 1) * BUCKET_MS
        self._episodes.close_quiet(end_ms)
        changed = self._expire_before(first_bucket)
        newly_rejected = self._admit_through(bucket)
        self._breaching = set(filter(self._breaches, changed.union(newly_rejected, self._breaching)))
        for subject in sorted(self._breaching, key=lambda subject: (subject[0] or "", subject[1] or "")):
            agent, role = subject
            calls, rejected = self._totals[subject]
            self.peak_percent = max(self.peak_percent, 100 * rejected / calls)
            who = f"Role {role}" if agent is None else f"Agent {agent}"
            message = (
                f"{who} had {rejected:,} of {calls:,} calls rejected ({rejected / calls:.1%}) within "
                f"{self._limits.window_seconds} s; the limit is {self._limits.max_percent:g}%."
            )
            evidence: Pointer = {
                "topic": self._topic,
                "since": format_ns(first_bucket * BUCKET_MS * NS_PER_MS),
                "until": format_ns(end_ms * NS_PER_MS),
                "calls": calls,
                "rejected": rejected,
            }
            new = newly_rejected[subject]
            match = Match(agent, role, "rejection_rate", (), message, evidence)
            self._episodes.add(match, end_ms, (bucket,), count=new, earlier=rejected - new)

    def _expire_before(self, bucket: int) -> set[Subject]:
        """Successes that leave the window can raise a rate too."""
        changed: set[Subject] = set()
        while self._window and self._window[0].bucket < bucket:
            part = self._window.popleft()
            self.output.state[part.entry] = None
            rows = _subject_rows.decode(part.rows)
            _add(self._totals, rows, -1)
            changed.update(row[:2] for row in rows)
        return changed

    def _admit_through(self, bucket: int) -> Counter[Subject]:
        """Move tallies into the window. Return the rejections that they add, for every subject in them.

        They are summed first, so that the window grows with the agents and not with their calls.
        """
        sums: _Totals = {}
        while (first := self._waiting.first_bucket) is not None and first <= bucket:
            part = self._waiting.pop()
            rows = self._by_subject(_rows.decode(part.rows))
            _add(self._totals, rows, +1)
            _add(sums, rows, +1)
        rows = [(*subject, *counts) for subject, counts in sums.items()]
        for start in range(0, len(rows), MAX_TALLY_ROWS):
            entry = f"{_ENTRY}{bucket}/{part.offset}/{start}"
            encoded = msgspec.msgpack.encode(rows[start : start + MAX_TALLY_ROWS])
            self._window.append(_Slice(bucket, entry, encoded))
            self.output.state[entry] = self._window[-1]
        return Counter({subject: rejected for subject, (_, rejected) in sums.items()})

    def _by_subject(self, rows: list[Row]) -> list[_SubjectRow]:
        has_room = len(self._totals) < MAX_WINDOW_AGENTS
        by_subject: list[_SubjectRow] = []
        by_role: dict[str, tuple[int, int]] = {}
        for row in rows:
            if has_room or (row.agent, row.role) in self._totals:
                by_subject.append((row.agent, row.role, row.calls, row.rejected))
            if row.role is not None:
                calls, rejected = by_role.get(row.role, (0, 0))
                by_role[row.role] = (calls + row.calls, rejected + row.rejected)
        return by_subject + [(None, role, calls, rejected) for role, (calls, rejected) in by_role.items()]

    def _breaches(self, subject: Subject) -> bool:
        calls, rejected = self._totals.get(subject, (0, 0))
        return calls >= self._limits.min_calls and rejected * 100 > self._limits.max_percent * calls


def _add(totals: _Totals, rows: list[_SubjectRow], sign: int) -> None:
    for agent, role, more_calls, more_rejected in rows:
        calls, rejected = totals.pop((agent, role), (0, 0))
        if calls := calls + sign * more_calls:
            totals[agent, role] = (calls, rejected + sign * more_rejected)
