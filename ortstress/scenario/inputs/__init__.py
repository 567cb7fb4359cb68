"""A session's inputs: read from files, derived from those, or generated."""
