"""Takes a compiled model from the cache, or compiles it and puts it there."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from satura._api.inference import compiled
from satura._api.inference.cache import Cache
from satura._api.inference.compiled import Compiled, Refusal
from satura._api.inference.keys import Source, content_hash, entry_key
from satura.ir.errors import LoadError, ModelError

_log = logging.getLogger("satura")


def compiled_model(
    source: Source, options: Mapping[str, Any], cache: Cache | None
) -> Compiled | Refusal:
    """The model's external files are part of its key, and finding them takes the ONNX parser.

    So a note lists them, by the hash of the model alone. A wrong note only leads to a missing key.
    """
    if cache is None:
        return _compile(source, options)
    model_hash = content_hash(source)
    noted = cache.note(model_hash) if isinstance(source, Path) else []
    if isinstance(noted, list):
        with suppress(LoadError, ModelError, TypeError):
            return compiled.load(cache.entry(entry_key(source, model_hash, noted, options)))

    data_files = _data_files(source)
    try:
        key = entry_key(source, model_hash, data_files, options)
    except TypeError:  # an option of the wrong type, which the compiler names
        key = None
    if key is None:
        return _compile(source, options)
    with cache.making(key):
        if isinstance(source, Path) and noted != data_files:
            with suppress(OSError):
                cache.write_note(model_hash, data_files)
        with suppress(LoadError):  # another process has made it meanwhile
            return compiled.load(cache.entry(key))
        outcome = _compile(source, options)
        if key != entry_key(source, content_hash(source), data_files, options):
            return outcome  # a file changed while it was being compiled
        try:
            cache.write_entry(key, partial(compiled.save, outcome))
            # Mapped from their file, the weights are shared with other processes.
            return compiled.load(cache.entry(key))
        except (OSError, LoadError) as error:
            _log.warning("the compiled model could not be kept in %s: %s", cache.folder, error)
            return outcome


def _data_files(source: Source) -> list[str]:
    from satura.onnx_io.loader import external_files

    return external_files(source) if isinstance(source, Path) else []


def _compile(source: Source, options: Mapping[str, Any]) -> Compiled | Refusal:
    from satura._api.inference.compiling import compile_model

    return compile_model(source, options)
