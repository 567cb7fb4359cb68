"""Reads option values as a scenario's values are read."""

from typing import Any

from ortstress.scenario.reader import read
from ortstress.scenario.tree import Node


def option_value(option: str, text: str, kind: Any) -> Any:
    return read(Node(text, option), kind)
