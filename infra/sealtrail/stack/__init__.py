"""A real Kafka and a real S3 server on loopback, for trials and tests."""
