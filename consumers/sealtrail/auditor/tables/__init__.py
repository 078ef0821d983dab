"""SQL over an archive's verified events, through a Parquet cache.

    cache = Cache(folder, archive)
    with Tables(cache.refresh(span)) as tables:
        for row in tables.select("SELECT tool_name, count(*) FROM calls GROUP BY 1").rows: ...
    archive.report.verdict

Whatever did not verify is left out and goes into the archive's report, so a caller must look there.
"""
