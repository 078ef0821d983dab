"""Keeps events on the local disk until Kafka has them."""
