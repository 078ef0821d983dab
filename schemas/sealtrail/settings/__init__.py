"""Settings, from sealtrail.toml and the environment."""
