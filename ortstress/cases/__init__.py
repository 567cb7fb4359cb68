"""Writes and opens a case: a folder that replays one finding anywhere."""
