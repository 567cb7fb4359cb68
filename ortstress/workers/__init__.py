"""Runs in the interpreter under test. Imports only the standard library, numpy, anyio and ORT."""
