"""The sealtrail command, a file a subcommand."""
