"""Turns Kafka partitions into locked, hash-chained segments."""
