"""Runs actor threads one at a time, and switches between them where a schedule says."""
