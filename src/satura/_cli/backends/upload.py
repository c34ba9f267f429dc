"""A job's files and options as the form that the service takes."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from satura._api.arrays import write_arrays
from satura._api.options import Options, RemoteOptions
from satura.ir import profile
from satura.ir.errors import ModelError, OptionError
from satura.ir.interface import Feeds
from satura.ir.target.files import resolve_target, target_to_json
from satura.ir.target.presets import PRESETS
from satura.onnx_io.loader import external_files
from satura.rewrites.language.loading import read_rule_files

#: As `--target`, the CPU that the service calls "host". Here that word means this machine's.
SERVER_TARGET = "server"


class Upload:
    def __init__(
        self,
        model: Path,
        options: Options,
        samples: Sequence[Feeds],
        progress: Callable[[str], None],
    ) -> None:
        if not model.is_file():
            raise ModelError(f"cannot send {str(model)!r}: it is not a file")
        self._progress, self._sent = progress, 0
        rules = read_rule_files(options.rules)
        self._rule_paths = {f"rules/{Path(x.name).stem}.egg:": f"{x.name}:" for x in rules}
        files = [("data", name, model.parent / name) for name in external_files(model)]
        files.append(("model", os.fsencode(model.name).decode(errors="replace"), model))
        self._total = sum(path.stat().st_size for _, _, path in files)
        #: As httpx takes them.
        self.parts: list[tuple[str, tuple[str | None, Any]]] = [
            ("options", (None, json.dumps(_remote(options)))),
            *(("rules", (Path(x.name).name, x.text.encode())) for x in rules),
            *(("sample_inputs", ("sample.npz", _npz(x))) for x in samples),
            *((field, (name, _File(path, self._count))) for field, name, path in files),
        ]

    def in_own_words(self, message: str) -> str:
        """A message of the service's, with the names that the command line gave."""
        for remote, local in self._rule_paths.items():
            message = message.replace(remote, local)
        return re.sub(r"^file (\d+) of sample_inputs", r"sample \1 of --input", message)

    def _count(self, sent: int) -> None:
        self._sent += sent
        self._progress(f"upload {self._sent / max(self._total, 1):.0%}")


def _remote(options: Options) -> dict[str, Any]:
    if options.tune:
        raise OptionError("--tune times kernels on this machine, so it cannot go with --server")
    values = options.model_dump(mode="json", include=set(RemoteOptions.model_fields))
    if options.target == SERVER_TARGET or (options.target == "host" and not options.native):
        values["target"] = "host"
    elif options.target not in PRESETS:
        values["target"] = target_to_json(resolve_target(options.target))
    if isinstance(options.profile, str) and options.profile not in profile.PRESETS:
        values["profile"] = profile.read_profile(options.profile)
    return values


def _npz(feeds: Feeds) -> bytes:
    write_arrays(buffer := io.BytesIO(), feeds)
    return buffer.getvalue()


class _File(io.RawIOBase):
    """A file that is open only during a read, since a model may have thousands."""

    def __init__(self, path: Path, count: Callable[[int], None]) -> None:
        self._path, self._count, self._position = path, count, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._position}
        self._position = offset + starts.get(whence, self._path.stat().st_size)
        return self._position

    def read(self, size: int = -1) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._position)
            data = file.read(size)
        self._position += len(data)
        self._count(len(data))
        return data
