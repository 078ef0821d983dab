"""Mutable state, in SQLite or PostgreSQL. Import it only when needed: SQLAlchemy is slow to load."""
