"""The key of a compiled model: a hash of all that decides what the compiler makes of it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from satura._version import fingerprint
from satura.ir.errors import ModelError
from satura.ir.target import host
from satura.ir.target.files import resolve_target, target_to_json

#: A model's file, or its bytes.
Source = Path | bytes

_PIECE_BYTES = 2 << 20


def content_hash(source: Source) -> str:
    if isinstance(source, bytes):
        return _hash_of_pieces(len(source), lambda count, at: source[at : at + count])
    try:
        if not source.is_file():  # a pipe or a device might never end
            source.stat()
            raise ModelError(f"{str(source)!r} is not a file; give the model's .onnx file")
        with source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return _hash_of_pieces(size, partial(os.pread, file.fileno()))
    except OSError as error:
        raise ModelError(f"cannot read {str(source)!r}: {error.strerror}") from None


def _hash_of_pieces(size: int, read: Callable[[int, int], bytes]) -> str:
    """On every core, since this is most of a start. A file's dates prove nothing of its content."""

    def digest(at: int) -> bytes:
        return hashlib.sha256(read(_PIECE_BYTES, at)).digest()

    with ThreadPoolExecutor(host.usable_cores()) as threads:
        digests = threads.map(digest, range(0, size, _PIECE_BYTES))
        return hashlib.sha256(b"".join(digests)).hexdigest()


def entry_key(
    source: Source, model_hash: str, data_files: Iterable[str], options: Mapping[str, Any]
) -> str:
    """`data_files` hold the model's external data, and are relative to its folder."""
    folder = source.parent if isinstance(source, Path) else Path()
    parts = {
        "satura": fingerprint(),
        "onnxruntime": onnxruntime.__version__,
        "model": model_hash,
        "data": {name: content_hash(folder / name) for name in data_files},
        "options": {
            **options,
            "target": target_to_json(resolve_target(options.get("target", "host"))),
            "rules": _rule_files(options.get("rules")),
        },
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()


def _rule_files(rules: Any) -> list[tuple[str, str | None]]:
    """The compiler is left to refuse those that are missing."""
    paths = map(Path, [rules] if isinstance(rules, str | os.PathLike) else rules or ())
    files = (
        x for path in paths for x in (sorted(path.rglob("*.egg")) if path.is_dir() else [path])
    )
    return [(x.name, content_hash(x) if x.is_file() else None) for x in files]


def _plain(value: Any) -> Any:
    """What JSON lacks."""
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return [str(value.dtype), value.shape, content_hash(value.tobytes())]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return sorted(value) if isinstance(value, set | frozenset) else repr(value)
