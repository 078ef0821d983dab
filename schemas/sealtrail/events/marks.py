"""Marks that producers write into events, and that the rules look for. They are part of the stored format."""

import re

CUT_MARK = "[cut: "  # starts the note that a recorder leaves where it shortened a text or a list
SECRET_MARK = re.compile(r"\[secret(?::\w+)?\]")  # stands where redaction removed a secret
EVENTS_DROPPED = "events_dropped"  # the `error_type` with which a recorder reports events that it lost


def cut_mark(why: str) -> str:
    return f"{CUT_MARK}{why}]"
