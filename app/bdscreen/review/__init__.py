"""The review list: the images that need a person, the most urgent first."""
