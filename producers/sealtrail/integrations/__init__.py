"""Adapters for agent frameworks. Import the one you use: each needs its own framework installed."""
