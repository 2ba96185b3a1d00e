"""Label tables as other tools write them: their cells, which columns count, and where their images are."""
