"""Whether a saved position still holds in Kafka, and where to go on if it does not."""

from typing import Literal, NamedTuple

# "recreated": the topic was deleted and made anew, so the saved offset means nothing in it.
# "loss": Kafka deleted records before they were read.
# "truncated": the log was cut back, and now ends before the saved offset.
Gap = Literal["recreated", "loss", "truncated"]


class Resume(NamedTuple):
    offset: int
    gap: Gap | None = None


def resume_position(saved: int | None, start: int, end: int, *, same_topic: bool = True) -> Resume:
    """`start` and `end` are the partition's offsets now. `same_topic` is whether the topic's id is unchanged.

    After any gap the offset is `start`, so that nothing which Kafka still has is passed over.
    """
    if saved is None:
        return Resume(start)
    if not same_topic:
        return Resume(start, "recreated")
    if saved < start:
        return Resume(start, "loss")
    if saved > end:
        return Resume(start, "truncated")
    return Resume(saved)
