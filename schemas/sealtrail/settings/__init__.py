"""A deployment's settings. `sections` lists them, and `load` reads sealtrail.toml and the environment."""
