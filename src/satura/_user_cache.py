"""Where satura keeps what it can make again."""

import os
from pathlib import Path


def user_cache() -> Path:
    if folder := os.environ.get("SATURA_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "satura"
