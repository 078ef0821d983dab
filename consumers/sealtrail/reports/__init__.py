"""Audit reports, recorded reviews, and the HTML pages that show them."""
