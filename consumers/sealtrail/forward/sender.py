"""Gets items to a receiver in order: waits while it is down, and sets aside what it will never take."""

import logging
import random
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence

from sealtrail.base.backoff import Backoff
from sealtrail.errors import UnavailableError
from sealtrail.forward.destination import Destination
from sealtrail.forward.exporter import NotAcceptedError, Pause
from sealtrail.forward.outgoing import Outgoing, alert_item
from sealtrail.ocsf import pipeline_notice
from sealtrail.ocsf.alert import Notice

MAX_REQUEST_BYTES = 750_000  # some Splunk releases take no more than 800,000
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60
STALL_SECONDS = 300
# A receiver that refuses more records than this within the window is itself at fault, so the rest wait.
MAX_NOTICES = 20
NOTICE_WINDOW_SECONDS = 600
_UNDELIVERED = "undelivered_record"
_SERVER_ERROR = 500
_ENVELOPE_BYTES = 300  # what a protocol adds to each record, at most
_JITTER = (0.75, 1)  # keeps forwarders from retrying in step

log = logging.getLogger(__name__)


class RetryingSender:
    """`publish` raises a pipeline alert. With `patience_seconds`, it gives up on an outage that long.

    `admits` is asked before each attempt, so that a silence also stops a backlog.
    """

    def __init__(
        self,
        destination: Destination,
        publish: Callable[[Notice], None],
        pause: Pause,
        *,
        patience_seconds: float | None = None,
        skipped_ids: Collection[str] = (),
        admits: Callable[[Outgoing], bool] = lambda _: True,
    ) -> None:
        self.held_back = 0
        self._admits = admits
        self.delivered = 0
        self.set_aside = 0
        self.problem = ""
        self._destination = destination
        self._exporter = destination.connect()
        self._publish = publish
        self._pause = pause
        self._patience_seconds = patience_seconds
        self._skipped_ids = skipped_ids
        self._noticed_at: deque[float] = deque(maxlen=MAX_NOTICES)
        self._failing_since: float | None = None
        self._backoff = Backoff(FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
        self._stall_published = False
        self._last_refused = ""
        self._last_rejected = 0

    def deliver(self, items: Sequence[Outgoing]) -> Iterator[Sequence[Outgoing]]:
        """Yield each batch once it is accepted, held back, or set aside with a notice."""
        batches = deque(self._batches(items))
        while batches:
            self._pause(0)
            batch = batches.popleft()
            wanted = [item for item in batch if self._exporter.wants(item) and self._admits(item)]
            if not wanted:
                self.held_back += len(batch)
                self._failing_since, self.problem = None, ""
                yield batch
                continue
            try:
                self._send_or_set_aside(wanted)
            except NotAcceptedError as failure:
                if len(batch) > 1 and (failure.refused or failure.status == _SERVER_ERROR):
                    half = len(batch) // 2  # to find the record that is to blame, if one is
                    batches.extendleft((batch[half:], batch[:half]))
                else:
                    batches.appendleft(batch)
                if len(batch) == 1 or not failure.refused or failure.retry_after:
                    self._back_off(batch[0], failure)
                continue
            if self._failing_since is not None:
                log.info("%s is taking records again.", self._destination.origin)
            self._failing_since, self._stall_published, self.problem = None, False, ""
            self._backoff.reset()
            self.held_back += len(batch) - len(wanted)
            yield batch

    def _batches(self, items: Sequence[Outgoing]) -> Iterator[Sequence[Outgoing]]:
        max_items = 1 if any(item.id in self._skipped_ids for item in items) else self._exporter.max_items
        start = size = 0
        for end, item in enumerate(items):
            size += (item_size := len(item.json) + _ENVELOPE_BYTES)
            if end > start and (end - start == max_items or size > MAX_REQUEST_BYTES):
                yield items[start:end]
                start, size = end, item_size
        if items:
            yield items[start:]

    def _send_or_set_aside(self, batch: Sequence[Outgoing]) -> None:
        first = batch[0]
        if first.id in self._skipped_ids:
            self._set_aside(batch, 1, self._undelivered(batch, "an operator skipped it"))
            return
        if self._last_rejected and (seconds := self._notice_wait_seconds()) > 0:
            raise NotAcceptedError(f"it has rejected parts of {MAX_NOTICES} requests", retry_after=seconds)
        try:
            self._last_rejected = rejected = self._exporter.send(batch, self._pause)
        except NotAcceptedError as failure:
            if len(batch) > 1 or not failure.refused:
                raise
            if self._last_refused != first.id:
                self._last_refused = first.id
                raise
            self._confirm_refusal(first, str(failure))
            return
        self.delivered += len(batch) - rejected
        if rejected:  # OTLP does not say which, and forbids sending them again
            self._set_aside(batch, rejected, self._undelivered(batch, f"it rejected {rejected:,}"))

    def _confirm_refusal(self, item: Outgoing, cause: str) -> None:
        """Receivers often answer a wrong secret like a bad record. So the record is set aside only if the
        receiver accepts the alert about it, and then still refuses the record.
        """
        if self._notice_wait_seconds() > 0:
            raise NotAcceptedError(f"{cause}, as for {MAX_NOTICES} others within {NOTICE_WINDOW_SECONDS} s")
        notice = self._undelivered([item], cause)
        if self._exporter.send([*filter(None, [alert_item(notice[1], item.place)])], self._pause):
            raise NotAcceptedError(cause)
        try:
            if not self._exporter.send([item], self._pause):  # it may have been mended just now
                self.delivered += 1
                return
        except NotAcceptedError as failure:
            if not failure.refused:
                raise
        self._set_aside([item], 1, notice)

    def _notice_wait_seconds(self) -> float:
        if len(self._noticed_at) < MAX_NOTICES:
            return 0
        return self._noticed_at[0] + NOTICE_WINDOW_SECONDS - time.monotonic()

    def _set_aside(self, batch: Sequence[Outgoing], count: int, notice: Notice) -> None:
        if not all(map(_is_notice, batch)):  # a notice about a notice could go round for ever
            self._publish(notice)
        self._noticed_at.append(time.monotonic())
        self.set_aside += count
        log.warning("Set aside %s from %s. See `sealtrail alerts --rule pipeline`.", count, batch[0].place)

    def _undelivered(self, batch: Sequence[Outgoing], cause: str) -> Notice:
        first, name = batch[0], self._destination.name
        what = "the record at" if len(batch) == 1 else f"all of {len(batch):,} records, from"
        message = f"The destination {name} did not take {what} {first.place} ({cause}). Forwarding goes on."
        return self._notice(_UNDELIVERED, first, message)

    def _notice(self, kind: str, item: Outgoing, message: str) -> Notice:
        name, (topic, partition) = self._destination.name, item.place.partition
        return pipeline_notice(
            kind=kind,
            identity=f"{name}/{item.id}",
            message=message,
            time_ms=item.place.time_ms,
            details={
                "destination": name,
                "delivery_id": item.id,
                "topic": topic,
                "partition": partition,
                "offset": item.place.offset,
            },
        )

    def _back_off(self, item: Outgoing, failure: NotAcceptedError) -> None:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        seconds = max(self._backoff.next_pause() * random.uniform(*_JITTER), failure.retry_after)
        self.problem = problem = (
            f"{self._destination.origin} is not taking {item.id}, {item.place} ({failure})."
        )
        if (
            self._patience_seconds is not None
            and now + seconds > self._failing_since + self._patience_seconds
        ):
            raise UnavailableError(f"{problem} Check the receiver and run this again: it goes on from there.")
        if now - self._failing_since >= STALL_SECONDS and not self._stall_published:
            self._publish(self._notice("forwarding_stalled", item, f"{problem} Later records wait for it."))
            self._stall_published = True
        log.warning("%s Trying again in %.1f s.", problem, seconds)
        self._pause(seconds)


def _is_notice(item: Outgoing) -> bool:
    details = item.fields.get("unmapped")
    return isinstance(details, dict) and details.get("kind") == _UNDELIVERED
