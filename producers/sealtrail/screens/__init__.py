"""Checks of what reaches a model and what leaves it. They report findings, and the guard acts on them."""
