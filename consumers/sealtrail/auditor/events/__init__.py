"""An archive's events: verified, decoded, and with re-sent ones merged.

    for sealed_event in read_events(archive, span=span, on_undecodable=print):
        sealed_event.event["agent_id"], sealed_event.row()
    archive.report.verdict

Whatever did not verify is left out and goes into the archive's report, so a caller must look there.
"""
