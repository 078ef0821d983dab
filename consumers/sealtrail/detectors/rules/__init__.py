"""The rules. They touch no network, disk or clock: records and broker time go in, findings come out.

Any source of records can drive them, so the archive gives the same alerts and ids as Kafka did.
"""
