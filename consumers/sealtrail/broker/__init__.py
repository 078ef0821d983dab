"""What sealer, detectors and monitoring all ask of Kafka."""
