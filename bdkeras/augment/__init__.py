"""Weak and strong views of whole batches, with separate draws for each image."""
