"""What a job is given, as a folder that holds all that its result depends on.

options.json
target.json          the target, resolved when the job was accepted
model/               model.onnx and its external data, and nothing else
rules/               from the request
samples/             sample inputs, one .npz file each, numbered in the request's order
configured-rules/    a copy of SATURA_RULES_DIR
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from satura._version import fingerprint
from satura.service.store.records import JOB_ID_DIGITS

OPTIONS = Path("options.json")
TARGET = Path("target.json")
MODEL = Path("model/model.onnx")
REQUEST_RULES = Path("rules")
SAMPLES = Path("samples")
CONFIGURED_RULES = Path("configured-rules")


class Inputs:
    """Writes the folder, and hashes each file on the way so that none is read twice."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: What the client calls the model's file. Equal models share a job whatever their names.
        self.model_file: str | None = None
        self._hashes: dict[Path, hashlib._Hash] = {}

    def __contains__(self, path: Path) -> bool:
        return path in self._hashes

    def add(self, path: Path, content: bytes = b"") -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).open("xb").close()
        self._hashes[path] = hashlib.sha256()
        self.append(path, content)

    def append(self, path: Path, content: bytes) -> None:
        with (self.folder / path).open("ab") as file:
            file.write(content)
        self._hashes[path].update(content)

    def digest(self) -> str:
        return _combined(self._hashes)

    def job_id(self) -> str:
        key = fingerprint() + self.digest()
        return hashlib.sha256(key.encode()).hexdigest()[:JOB_ID_DIGITS]


def folder_digest(folder: Path) -> str:
    """What `Inputs.digest` gave, if the folder is still as it was written."""
    hashes = {}
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                hashes[path.relative_to(folder)] = hashlib.file_digest(file, hashlib.sha256)
    return _combined(hashes)


def _combined(hashes: Mapping[Path, hashlib._Hash]) -> str:
    files = sorted((str(path), state.hexdigest()) for path, state in hashes.items())
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()


def rule_files(folder: Path) -> list[Path]:
    """The `.egg` files under a folder. Hidden ones are editors' and Kubernetes' copies."""
    return sorted(
        path
        for path in folder.rglob("*.egg")
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    )
