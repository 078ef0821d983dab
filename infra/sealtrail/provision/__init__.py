"""Creates the topics and the bucket that a deployment needs."""
