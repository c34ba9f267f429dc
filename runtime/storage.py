"""Compiled code and its weights as files: a manifest, the image and the weights."""

from __future__ import annotations

import json
import mmap
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from satura.ir.checksum import file_crc32
from satura.ir.dtypes import Array, DType
from satura.ir.errors import Error, LoadError, OptionError
from satura.ir.loops.program import Work
from satura.ir.native import (
    ALIGNMENT,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    WEIGHTS_HEADER,
    CallSite,
    Image,
    NativeCode,
    weights_layout,
)
from satura.ir.target.files import target_from_json, target_to_json
from satura.ir.types import TensorType
from satura.runtime.memory import prefer_huge_pages, tensor_at

MANIFEST_FILE, CODE_FILE = "native.json", "native.bin"


def save_native(
    folder: str | os.PathLike[str], code: NativeCode, weights: Sequence[Array]
) -> list[str]:
    """Writes into an existing folder, the manifest last. Returns the files' names."""
    folder = Path(folder)
    manifest = _to_json(code)
    manifest["files"] = {
        CODE_FILE: _write(folder / CODE_FILE, [code.image.code]),
        WEIGHTS_FILE: _write(folder / WEIGHTS_FILE, _weight_chunks(weights)),
    }
    manifest["crc32"] = _checksum(manifest)
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1) + "\n")
    return [MANIFEST_FILE, CODE_FILE, WEIGHTS_FILE]


def load_native(folder: str | os.PathLike[str]) -> tuple[NativeCode, list[Array]]:
    """The code and its weights, for any CPU. Checksums catch damage; they do not prove origin.

    The weights stay mapped, so processes share them. As with a shared library, their file may be
    deleted or replaced while they are in use, but not overwritten in place.
    """
    folder = Path(folder)
    try:
        manifest = _read_manifest(folder / MANIFEST_FILE)
        image, block = (_map(folder / n, manifest["files"][n]) for n in (CODE_FILE, WEIGHTS_FILE))
        code = _from_json(manifest, image.tobytes())
    except OSError as error:
        raise LoadError(f"cannot read {error.filename or folder}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError, RecursionError, OptionError) as error:
        raise _damaged(folder / MANIFEST_FILE, str(error)) from None
    offsets, _ = weights_layout(code.weights)
    return code, [tensor_at(block, offset, type) for offset, type in zip(offsets, code.weights)]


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
            raise _damaged(path, f"it has {size:,} bytes instead of {expected['bytes']:,}")
        pages = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
    prefer_huge_pages(pages)
    if zlib.crc32(pages) != expected["crc32"]:
        raise _damaged(path, "its checksum is wrong")
    return np.frombuffer(pages, np.uint8)


def _read_manifest(path: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(path.read_bytes())
    if manifest["version"] != FORMAT_VERSION:
        raise LoadError(
            f"{path} has format version {manifest['version']!r}, and this satura reads version "
            f"{FORMAT_VERSION}: optimize the model again"
        )
    if manifest.pop("crc32") != _checksum(manifest):
        raise _damaged(path, "its checksum is wrong")
    return manifest


def _checksum(manifest: dict[str, Any]) -> int:
    """A wrong offset or size in the manifest would crash as surely as damaged code."""
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _damaged(path: Path, reason: str) -> Error:
    return LoadError(f"{path} is damaged ({reason}): copy it again, or optimize the model again")


def _to_json(code: NativeCode) -> dict[str, Any]:
    def tensor(type: TensorType) -> dict[str, Any]:
        return {"dtype": type.dtype.value, "shape": list(map(int, type.extents))}

    def work(work: Work) -> list[float]:
        return [float(work.microseconds), int(work.flops), int(work.bytes)]

    return {
        "version": FORMAT_VERSION,
        "target": target_to_json(code.target),
        "inputs": [{"name": name, **tensor(type)} for name, type in code.inputs],
        "outputs": [{"name": name, **tensor(type)} for name, type in code.outputs],
        "arena_bytes": int(code.arena_bytes),
        "scratch_bytes": int(code.scratch_bytes),
        "weights": [tensor(type) for type in code.weights],
        "symbols": dict(code.image.symbols),
        "imports": dict(code.image.imports),
        "calls": [{**vars(call), "work": work(call.work)} for call in code.calls],
    }


def _from_json(manifest: dict[str, Any], image: bytes) -> NativeCode:
    def tensor(entry: dict[str, Any]) -> TensorType:
        return TensorType(DType(entry["dtype"]), tuple(entry["shape"]))

    return NativeCode(
        target=target_from_json(manifest["target"]),
        image=Image(image, manifest["symbols"], manifest["imports"]),
        inputs=tuple((entry["name"], tensor(entry)) for entry in manifest["inputs"]),
        outputs=tuple((entry["name"], tensor(entry)) for entry in manifest["outputs"]),
        weights=tuple(map(tensor, manifest["weights"])),
        arena_bytes=manifest["arena_bytes"],
        scratch_bytes=manifest["scratch_bytes"],
        calls=tuple(
            CallSite(call["kernel"], tuple(call["origins"]), Work(*call["work"]))
            for call in manifest["calls"]
        ),
    )
