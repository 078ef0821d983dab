"""Finding, holding and erasing one person. It joins the privacy keys to the archive."""
