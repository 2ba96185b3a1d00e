"""The research bench: which runs make up a table, and the table itself."""
