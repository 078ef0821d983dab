"""The write path that every way in shares: prepare an event, number it, and get it to Kafka."""
