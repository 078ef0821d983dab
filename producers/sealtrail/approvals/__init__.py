"""Holds a marked call until a human has signed for exactly that call, and then lets it run once."""
