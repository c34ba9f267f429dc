"""The release, for the parts that lie below the public package."""

import functools
import hashlib
import os
from pathlib import Path

VERSION = "0.1.0"


@functools.cache
def fingerprint() -> str:
    """Identifies satura by its source, since a checkout changes while its version stays."""
    package = Path(__file__).parent
    sources = sorted(
        Path(folder, name)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if not name.startswith(".") and Path(folder).name != "__pycache__"
    )
    state = hashlib.sha256(VERSION.encode())
    for source in sources:
        state.update(source.read_bytes())
    return state.hexdigest()
