"""The `light` profile's student: a small convolutional network that learns a fitted model's view of the images."""
