"""SQL and timelines over the sealed events.

`cache` verifies segments and copies their events into Parquet files, `session` opens DuckDB on those with the
views of `views`, and `timeline` follows an agent's work through them.
"""

from sealtrail.query.cache import Cache
from sealtrail.query.session import QuerySession
from sealtrail.query.timeline import Timeline

__all__ = ["Cache", "QuerySession", "Timeline"]
