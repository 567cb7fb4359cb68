"""Runs the user's own Python under the scheduler, and judges it against serial orders of the same calls."""
