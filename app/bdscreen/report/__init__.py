"""Self-contained HTML pages: their shared look, and the gallery of a screening."""
