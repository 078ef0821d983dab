"""Gets rid of a Kafka client that may never finish closing."""

import threading
from collections.abc import Callable


def discard(close: Callable[[], object], patience_seconds: float = 1) -> None:
    """librdkafka waits for each broker's thread, and in a client that has lost its brokers one never ends."""
    closer = threading.Thread(target=close, name="sealtrail-discard", daemon=True)
    closer.start()
    closer.join(patience_seconds)
