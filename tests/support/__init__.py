"""Helpers that tests share."""

from tests.support.waiting import wait_until

__all__ = ["wait_until"]
