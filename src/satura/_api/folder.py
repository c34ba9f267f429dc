"""The folder of a saved result: flat files, listed by a versioned manifest."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from satura.ir.checksum import file_crc32
from satura.ir.errors import LoadError, OptionError, damaged
from satura.ir.interface import Interface

#: Version 2 may hold dynamic code and segments. In version 1, those were compiled on first use.
FORMAT_VERSION = 2
MANIFEST, MODEL, REPORT = "satura.json", "model.onnx", "report.json"


def json_text(data: Any) -> str:
    return json.dumps(data, indent=1, allow_nan=False) + "\n"


def write_manifest(
    folder: Path,
    artifacts: Sequence[str],
    model_files: Sequence[str],
    interface: Interface,
    recipe: dict[str, Any] | None,
    standalone: bool,
) -> None:
    """`recipe` is None if there is no native code, and `standalone` if that is one program."""
    manifest = {
        "version": FORMAT_VERSION,
        "artifacts": list(artifacts),
        "crc32": {name: file_crc32(folder / name) for name in model_files},
        "interface": dataclasses.asdict(interface),
        "standalone": standalone,
        "recipe": recipe,
    }
    (folder / MANIFEST).write_text(json_text(manifest))


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        what = "has no satura.json" if folder.is_dir() else "is not a folder"
        raise LoadError(
            f"{folder} {what if folder.exists() else 'does not exist'}; a saved result is the "
            "folder that `satura optimize MODEL -o FOLDER` or Result.save writes"
        )
    manifest = read_json(folder / MANIFEST)
    if manifest.get("version") not in (1, FORMAT_VERSION):
        raise LoadError(
            f"{folder / MANIFEST} has format version {manifest.get('version')!r}, and this satura "
            f"reads versions 1 and {FORMAT_VERSION}: optimize the model again"
        )
    return manifest


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, str(error)) from None
    if not isinstance(data, dict):
        raise damaged(path, "it is not a JSON object")
    return data


def listed_artifacts(manifest: dict[str, Any]) -> list[str]:
    """Only plain names count, so that an edited manifest reaches nothing outside its folder."""
    listed = manifest.get("artifacts")
    names = listed if isinstance(listed, list) else []
    return [x for x in names if isinstance(x, str) and x not in ("", "..") and Path(x).name == x]


def check_destination(folder: Path, names: Sequence[str] = (MODEL, REPORT)) -> list[str]:
    """The files of an earlier result there. OptionError if `names` would replace any other."""
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"{folder} is a file; a result is saved as a folder")
    try:
        earlier = [*listed_artifacts(read_json(folder / MANIFEST)), MANIFEST]
    except LoadError:
        earlier = []
    for name in names:
        if name not in earlier and (folder / name).exists():
            raise OptionError(
                f"{folder / name} is not part of a saved result, and would be replaced; "
                "choose another folder"
            )
    return earlier


def replace_contents(folder: Path, write: Callable[[Path], list[str]]) -> list[str]:
    """Moves files in only once `write` has made them all, so a full disk loses nothing."""
    check_destination(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
            names = write(Path(staging))
            for name in set(check_destination(folder, names)).difference(names):
                (folder / name).unlink(missing_ok=True)
            for name in names:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise SaveError(error.errno, f"cannot save to {folder}: {error.strerror}") from None
    return names


class SaveError(OptionError, OSError):
    """The folder cannot be written. As an OSError, it keeps the cause in `errno`."""

    def __str__(self) -> str:
        return str(self.strerror)
