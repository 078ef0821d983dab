"""Mutable state, in SQLite or PostgreSQL. Import it only when needed: SQLAlchemy is slow to load.

database = Database("state.db", "key store", tables, version=1, timeout_seconds=15)
with database.transaction() as connection: ...
"""

from sealtrail.database.database import Database

__all__ = ["Database"]
