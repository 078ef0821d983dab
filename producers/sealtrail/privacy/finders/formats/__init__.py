"""Finds the objects and lists inside a text: JSON, a repr, YAML, XML, CSV and the like.

A strict parser would not do. The text may be cut off at either end or stand amid prose, and each value's
place in it must be known.
"""
