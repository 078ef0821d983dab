"""Checks a live deployment's settings, keys, bucket, topics and consumers, and says what to mend."""
