"""Checks a live deployment's settings, keys, bucket, topics and consumers, and says what to mend."""

from sealtrail.doctor.doctor import Doctor
from sealtrail.doctor.result import CheckResult

__all__ = ["CheckResult", "Doctor"]
