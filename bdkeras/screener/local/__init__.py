"""The local score: finding a small defect by comparing each patch of an image with those of good images."""
