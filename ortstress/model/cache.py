"""Where ortstress keeps what it has fetched or built."""

import os
from pathlib import Path


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ORTSTRESS_CACHE") or Path(base) / "ortstress").absolute()
