"""CPU time that redaction adds to an event."""

import statistics
import tempfile
import time
from pathlib import Path

from sealtrail.ingest.rows import to_event
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.key import write_privacy_key
from sealtrail.settings.sections import PrivacySettings, Settings
from tests.benchmarks.workload import samples

ROUNDS = 5


def microseconds_each(redactor, events):
    started = time.process_time()
    for event in events:
        redactor.redact(event, event)
    return (time.process_time() - started) / len(events) * 1e6


def main():
    events = [to_event(row) for row in samples()]
    with tempfile.TemporaryDirectory() as folder:
        write_privacy_key(key_file := Path(folder, "privacy.key"))
        redactor = open_redactor(Settings(privacy=PrivacySettings(key_file=key_file, timeout_seconds=60)))
        groups = {"all": events, "unchanged": [], "redacted": []}
        for event in events:  # this also makes the subject keys
            groups["redacted" if redactor.redact(event, event) else "unchanged"].append(event)
        for name, group in groups.items():
            if group:
                median = statistics.median(microseconds_each(redactor, group) for _ in range(ROUNDS))
                print(f"{name}: {len(group):,} events, {median:.1f} µs each")


if __name__ == "__main__":
    main()
