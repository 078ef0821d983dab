"""What agents record: the Avro schemas and their strict codec."""
