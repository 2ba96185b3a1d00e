"""The one way from image files to the cached features of a frozen backbone."""
