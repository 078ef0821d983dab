"""Mutable state, in SQLite or PostgreSQL. Import it only when needed: SQLAlchemy is slow to load."""

from sealtrail.database.database import Database

__all__ = ["Database"]
