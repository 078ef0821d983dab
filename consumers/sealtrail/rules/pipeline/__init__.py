"""The rule that watches the recording itself: lost, forged or misdated events, and silent agents."""
