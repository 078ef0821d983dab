"""Keeps events on the local disk while Kafka is away, and sends them later."""
