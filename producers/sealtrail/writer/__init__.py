"""The write path that every way in shares: prepare an event, number it, and get it to Kafka.

A recorded event passes through `dispatcher` (write it now, later, or not at all), `event_writer` (which calls
`prepare`, then numbers, encodes and signs it) and a sink: `kafka_sink`, or `spool` on the local disk.

A signal handler, or a generator that the garbage collector finalizes, may record at any moment, even while
its thread is inside this package. So locks on that path are re-entrant or absent. A forked child opens its
own connection (`process`), and never uses the threads, locks or Kafka client that it inherited.
"""
