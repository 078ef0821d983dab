"""Readers and writers of Avro's bytes. `events.codec` is the way in to them."""
