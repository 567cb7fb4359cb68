"""A load in the worker: threads that repeat their steps for a duration, and stream their results."""
