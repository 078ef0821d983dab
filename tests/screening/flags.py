def flag_events(recorder):
    return [event for event in recorder.events if event.get("choice") == "screen_flag"]


def flags(recorder):
    inputs = [event["inputs"] for event in flag_events(recorder)]
    return [(one["stage"], one["check"], one["action"]) for one in inputs]
