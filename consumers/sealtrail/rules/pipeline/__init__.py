"""The rule that watches the recording itself: gaps, clocks, signatures and silent agents."""
