"""Reduces an error's text to what stays the same between occurrences."""

import re


def essence(message: str) -> str:
    """The innermost error, without ORT's wrappers and its build machine's folders."""
    innermost = message.rsplit("Status Message:", 1)[-1]
    innermost = re.sub(r"^.*?\[ONNXRuntimeError\] : \d+ : \w+ :", "", innermost)
    return re.sub(r"/\S*/(?=\w+\.\w+:\d+)", "", innermost).strip() or message


def cause_of(message: str) -> str:
    return re.sub(r"0x[0-9a-f]+|\d+", "#", essence(message))[-160:]
