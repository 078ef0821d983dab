"""Self-contained HTML pages. They hold no script, and their policy lets them load nothing."""
