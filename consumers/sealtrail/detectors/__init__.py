"""The rules that watch agents, and the Kafka loop that runs them."""
