"""Legal holds: a case keeps a range of time from being deleted.

    for hold in list_holds(store):
        hold.case, hold.span, hold.placed.by, hold.released

Listing needs read access alone, and works on a folder too.
"""
