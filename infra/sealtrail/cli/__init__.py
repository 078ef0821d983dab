"""The sealtrail command. A subcommand parses its arguments, calls a service, and prints what that returns.

`main` lists the subcommands. Each is `command` in the module of its name.
"""
