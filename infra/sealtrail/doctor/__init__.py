"""Checks a deployment, and says how to mend what is wrong."""
