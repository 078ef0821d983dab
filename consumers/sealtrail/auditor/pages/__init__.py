"""Self-contained HTML pages. They hold no script, and their policy lets them load nothing."""

from sealtrail.auditor.pages.rendering import report_page, timeline_page

__all__ = ["report_page", "timeline_page"]
