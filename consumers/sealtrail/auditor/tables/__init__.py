"""SQL over an archive's verified events, through a Parquet cache.

Whatever did not verify is left out and goes into the archive's report, so a caller must look there.
"""
