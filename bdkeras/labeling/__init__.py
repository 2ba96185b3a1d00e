"""Which images to ask a person about."""
