"""The checks of `verify --deep`, which decode each event."""
