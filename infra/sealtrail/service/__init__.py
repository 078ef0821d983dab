"""What the product does, for the command line and any other front end.

A service takes a `Deployment`, plain values and, if it changes anything, an `Actor`. It returns the structs
that `--json` prints, and raises sealtrail's errors. It never prints, prompts, exits or handles a signal.
"""
