"""What producers and consumers share about a Kafka client: its settings, its errors and its liveness.

It imports no client. The caller passes one in.
"""
