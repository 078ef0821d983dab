"""Runs the rules: live on Kafka (`detector`), or over an archive (`replay`). `suggest` drafts a policy.

A live detector stores its alerts, its state and its position in one Kafka transaction, so that a crash
neither loses nor repeats an alert.
"""

from sealtrail.detect.detector import Detector
from sealtrail.detect.replay import Replay
from sealtrail.detect.suggest import Draft

__all__ = ["Detector", "Draft", "Replay"]
