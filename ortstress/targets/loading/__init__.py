"""Imports the user's code, and loads in the worker what every fork of it needs."""
