"""Reads the small JSON files that an option may name in place of a preset."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from satura.ir.errors import Error, OptionError

_MAX_BYTES = 1 << 16


def read_json(option: str, path: str, alternatives: str) -> Any:
    """The file's content, not yet checked. `alternatives` says what else `path` might have been."""
    try:
        with open(path, "rb") as file:
            return json.loads(file.read(_MAX_BYTES))
    except OSError as error:
        raise OptionError(
            f"{option} {path!r} is not {alternatives} or a readable file: {error.strerror}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{option} file {path!r} is not JSON: {error}") from None


@contextmanager
def errors_about(subject: str) -> Iterator[None]:
    """An error in the block becomes an OptionError that begins with `subject`."""
    try:
        yield
    except Error as error:
        raise OptionError(f"{subject}: {error}") from None
