"""What frozen features tell about a pool: seeds, distances, folds and findings. All NumPy; vectors are unit length."""
