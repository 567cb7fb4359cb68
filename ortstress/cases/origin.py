"""What a case leaves on the machine that made it: where its other files are. The case holds only a random key."""

import re
import secrets
from pathlib import Path

import msgspec

from ortstress.engine.runtime import cache_folder
from ortstress.model.files import replace_file


class Origin(msgspec.Struct):
    # By its place in the case: the path of each file that was left out.
    files: dict[str, str] = {}
    # By how the case spells it: each text of the scenario that named the home folder, the user or the venv.
    texts: dict[str, str] = {}


class Origins:
    def __init__(self) -> None:
        # The cases of one run mostly share one.
        self._keys: dict[bytes, str] = {}

    def keep(self, origin: Origin) -> str:
        """Returns its key, which is empty if there is nothing to keep, or the cache cannot be written."""
        content = msgspec.json.encode(origin)
        if origin != Origin() and content not in self._keys:
            key = secrets.token_hex(16)
            try:
                _file_of(key).parent.mkdir(0o700, parents=True, exist_ok=True)
                replace_file(_file_of(key), content)
            except OSError:
                return ""
            self._keys[content] = key
        return self._keys.get(content, "")


def find_origin(key: str) -> Origin:
    """Empty on any other machine."""
    if not re.fullmatch("[0-9a-f]{32}", key):
        return Origin()
    try:
        return msgspec.json.decode(_file_of(key).read_bytes(), type=Origin)
    except (OSError, msgspec.DecodeError):
        return Origin()


def _file_of(key: str) -> Path:
    return cache_folder() / "origins" / f"{key}.json"
