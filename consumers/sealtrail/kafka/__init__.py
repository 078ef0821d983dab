"""How sealers, detectors, forwarders and commands read and administer Kafka, and ask a Schema Registry."""
