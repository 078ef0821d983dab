"""Avro's binary encoding, with no knowledge of events. Use it through `events.codec`."""
