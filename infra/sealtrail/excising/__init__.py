"""Takes events' content out of the content bucket: finds it, locks an excision, and rewrites the objects."""
