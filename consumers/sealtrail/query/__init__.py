"""SQL and timelines over the sealed events, through a cache of Parquet files."""
