"""One program, or a list of segments, as files: a manifest, the code and the weights."""

from __future__ import annotations

import json
import mmap
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from satura.ir.checksum import file_crc32
from satura.ir.dtypes import Array
from satura.ir.errors import LoadError, OptionError, damaged
from satura.ir.native import (
    ALIGNMENT,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    WEIGHTS_HEADER,
    NativeCode,
    weights_layout,
)
from satura.ir.types import TensorType
from satura.runtime.manifest import code_from_json, code_to_json
from satura.runtime.memory import prefer_huge_pages, tensor_at
from satura.runtime.program import NativeProgram
from satura.runtime.segments import Fallback, Segment, Segments

MANIFEST_FILE, CODE_FILE = "native.json", "native.bin"
SEGMENTS_MANIFEST_FILE, SEGMENTS_FILE = "segments.json", "segments.bin"

_Files = Mapping[str, Iterable[bytes | memoryview]]


def save_native(
    folder: str | os.PathLike[str], code: NativeCode, weights: Sequence[Array]
) -> list[str]:
    """Writes into an existing folder, the manifest last. Returns the files' names."""
    files: _Files = {CODE_FILE: [code.image.code], WEIGHTS_FILE: _weight_chunks(weights)}
    return _save(Path(folder) / MANIFEST_FILE, code_to_json(code), files)


def load_native(folder: str | os.PathLike[str]) -> tuple[NativeCode, list[Array]]:
    """The code and its weights, for any CPU. Checksums catch damage; they do not prove origin.

    The weights stay mapped, so processes share them. As with a shared library, their file may be
    deleted or replaced while they are in use, but not overwritten in place.
    """
    with _opened(Path(folder) / MANIFEST_FILE, CODE_FILE) as (manifest, image, block):
        code = code_from_json(manifest, image.tobytes())
        return code, _weights(block, code.weights)


def save_segments(folder: Path, segments: Segments) -> list[str]:
    """As `save_native`. A weight that several programs read is stored once."""
    programs = [x for x in segments.segments if isinstance(x, NativeProgram)]
    weights = {id(weight): weight for program in programs for weight in program.weights}
    numbers = {key: number for number, key in enumerate(weights)}
    blobs = [x.model if isinstance(x, Fallback) else x.code.image.code for x in segments.segments]

    def entry(x: Segment) -> dict[str, Any]:
        if isinstance(x, Fallback):
            return {"fallback": x.description, "inputs": x.inputs, "outputs": x.outputs}
        return {"code": code_to_json(x.code), "weights": [numbers[id(w)] for w in x.weights]}

    manifest = {
        "version": FORMAT_VERSION,
        "segments": [entry(x) | {"bytes": len(blob)} for x, blob in zip(segments.segments, blobs)],
        "outputs": segments.outputs,
    }
    # The file is never empty, which could not be mapped.
    files: _Files = {
        SEGMENTS_FILE: [*blobs, b"\n"],
        WEIGHTS_FILE: _weight_chunks(list(weights.values())),
    }
    return _save(folder / SEGMENTS_MANIFEST_FILE, manifest, files)


def load_segments(folder: Path) -> Segments:
    with _opened(folder / SEGMENTS_MANIFEST_FILE, SEGMENTS_FILE) as (manifest, blobs, block):
        entries, end = manifest["segments"], 0
        parts: list[NativeCode | Fallback] = []
        types: dict[int, TensorType] = {}
        for x in entries:
            blob, end = blobs[end : end + x["bytes"]].tobytes(), end + x["bytes"]
            if "fallback" in x:
                parts.append(Fallback(blob, tuple(x["inputs"]), tuple(x["outputs"]), x["fallback"]))
            else:
                parts.append(code := code_from_json(x["code"], blob))
                types.update(zip(x["weights"], code.weights))
        weights = _weights(block, tuple(types[number] for number in range(len(types))))
        segments = (
            part
            if isinstance(part, Fallback)
            else NativeProgram(part, [weights[n] for n in x["weights"]])
            for part, x in zip(parts, entries)
        )
        return Segments(tuple(segments), tuple(manifest["outputs"]))


def _save(path: Path, manifest: dict[str, Any], files: _Files) -> list[str]:
    manifest["files"] = {name: _write(path.with_name(name), x) for name, x in files.items()}
    manifest["crc32"] = _checksum(manifest)
    path.write_text(json.dumps(manifest, indent=1) + "\n")
    return [path.name, *files]


@contextmanager
def _opened(path: Path, code_file: str) -> Iterator[tuple[dict[str, Any], Array, Array]]:
    """The manifest, the code and the weights. What goes wrong in the block is damage too."""
    try:
        manifest = _read_manifest(path)
        code, weights = (
            _map(path.with_name(x), manifest["files"][x]) for x in (code_file, WEIGHTS_FILE)
        )
        yield manifest, code, weights
    except OSError as error:
        raise LoadError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError, RecursionError, OptionError) as error:
        raise damaged(path, str(error)) from None


def _weights(block: Array, types: tuple[TensorType, ...]) -> list[Array]:
    return [tensor_at(block, offset, type) for offset, type in zip(weights_layout(types)[0], types)]


def _weight_chunks(weights: Sequence[Array]) -> Iterator[bytes | memoryview]:
    yield WEIGHTS_HEADER
    for weight in weights:
        yield weight.reshape(-1).view(np.uint8).data
        yield bytes(-weight.nbytes % ALIGNMENT)


def _write(path: Path, chunks: Iterable[bytes | memoryview]) -> dict[str, int]:
    path.unlink(missing_ok=True)  # whoever has the old file mapped keeps it
    with path.open("wb") as file:
        file.writelines(chunks)
    return {"bytes": path.stat().st_size, "crc32": file_crc32(path)}


def _map(path: Path, expected: dict[str, int]) -> Array:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size != expected["bytes"]:
            raise damaged(path, f"it has {size:,} bytes instead of {expected['bytes']:,}")
        pages = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
    prefer_huge_pages(pages)
    if zlib.crc32(pages) != expected["crc32"]:
        raise damaged(path, "its checksum is wrong")
    return np.frombuffer(pages, np.uint8)


def _read_manifest(path: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(path.read_bytes())
    if manifest["version"] not in (1, FORMAT_VERSION):
        raise LoadError(
            f"{path} has format version {manifest['version']!r}, and this satura reads versions "
            f"1 and {FORMAT_VERSION}: optimize the model again"
        )
    if manifest.pop("crc32") != _checksum(manifest):
        raise damaged(path, "its checksum is wrong")
    return manifest


def _checksum(manifest: dict[str, Any]) -> int:
    """A wrong offset or size in the manifest would crash as surely as damaged code."""
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
