"""From files to batches: listings, the memory-mapped store and the batch schedule."""
