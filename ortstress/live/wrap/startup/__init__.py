"""This folder goes on a wrapped program's PYTHONPATH, so it holds nothing else that could be imported."""
