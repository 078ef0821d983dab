"""Runs the rules over an archive, with no Kafka."""
