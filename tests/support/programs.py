"""Finding the programs that some tests need."""

import os
import shutil

import pytest


def require(*names):
    """The path of the first of `names` on PATH. Without one, skip; in CI, fail."""
    for name in names:
        if path := shutil.which(name):
            return path
    reason = f"{' or '.join(names)} is not installed"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason}, and CI must not skip: add its package to .ci/run")
    pytest.skip(reason)
