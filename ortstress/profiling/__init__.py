"""Profiling windows on stock ORT, and the traces that they write."""
