"""How sealers, detectors, forwarders and commands use Kafka and a Schema Registry.

`reader` reads records. `runner` runs a job in a consumer group, and `resume` says where that job goes on.
`admin`, `client` and `lag` ask about topics and groups, and `transactions` writes atomically.
"""
