"""Watches the pipeline itself: records that are damaged, missing, forged, misdated or overdue.

A `Watcher` is a stage like the rules' own, so it is pure and its findings are written exactly once.
"""
