"""The HTTP server behind `serve`. Only this package needs the `serve` extra."""
