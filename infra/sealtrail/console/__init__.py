"""The web console and its JSON API. Like the command line, it reaches the product only through services."""
