"""The whole story, on a local stack."""
