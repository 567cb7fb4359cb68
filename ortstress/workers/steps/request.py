"""Sends a request to the user's app. That is a call of their code like any other."""

from ortstress.workers.steps.call import REPRO, breach, perform

__all__ = ["REPRO", "breach", "perform"]
