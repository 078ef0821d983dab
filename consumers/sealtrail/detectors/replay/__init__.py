"""Runs the rules over an archive, with no Kafka.

with closing(Replay(archive, span, rules)) as replay:
    replay.run()
    for status, finding in replay.alerts(): ...
"""

from sealtrail.detectors.replay.ledger import Status
from sealtrail.detectors.replay.run import Replay

__all__ = ["Replay", "Status"]
