"""The detection rules. They are pure and run on broker time, so that a replay gives the same alerts."""
