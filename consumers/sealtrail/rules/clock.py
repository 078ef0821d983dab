"""Notices that the broker's clock was set back."""

# A smaller step is waited out: records that it makes late join the open bucket.
STEP_BACK_MS = 30_000


class ClockRegression:
    """Records are compared with records, and idle times with idle times: two brokers may stamp them."""

    def __init__(self, time_ms: int) -> None:
        self._latest_ms = [time_ms, time_ms]

    def went_back(self, time_ms: int, *, idle: bool) -> bool:
        latest_ms = self._latest_ms[idle]
        if time_ms > latest_ms:
            self._latest_ms[idle] = time_ms
        elif time_ms < latest_ms - STEP_BACK_MS:
            self._latest_ms = [time_ms, time_ms]
            return True
        return False
