"""An export: events, with the proof that each was sealed. docs/evidence.md describes its files."""
