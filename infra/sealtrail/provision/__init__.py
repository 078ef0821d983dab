"""Creates a deployment's topics and bucket, and derives each role's Kafka ACLs and IAM policy."""
