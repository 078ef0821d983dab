"""The detection rules. `registry` lists them, and `processor` says what a rule must provide.

A rule is pure: it reads no clock, file or network, and goes by the broker's time on each record. So a replay
of the archive raises the same alerts, with the same ids, as the live run did.
"""

from sealtrail.rules.processor import Processor
from sealtrail.rules.registry import REGISTRY, Rule

__all__ = ["REGISTRY", "Processor", "Rule"]
