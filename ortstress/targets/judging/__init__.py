"""Judges what a trial of the code did against serial orders of the same calls."""
