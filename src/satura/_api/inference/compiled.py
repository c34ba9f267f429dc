"""A model as an `InferenceSession` runs it, and as its cache stores it."""

from __future__ import annotations

import dataclasses
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from satura.ir.errors import LoadError, damaged
from satura.ir.interface import Interface
from satura.runtime.segments import Segments
from satura.runtime.storage import load_segments, save_segments

#: Its first line is the checksum of the rest. It needs no version, since satura's is in the key.
_RECORD = "session.txt"


@dataclass(frozen=True)
class Compiled:
    segments: Segments
    #: What the code takes.
    interface: Interface
    #: The same in ONNX Runtime's words, with the dimensions that it infers.
    shown: Interface
    report: dict[str, Any]


@dataclass(frozen=True)
class Refusal:
    """satura has no verified code for the model, and need not try again."""

    reason: str


def save(outcome: Compiled | Refusal, folder: Path) -> None:
    record: dict[str, Any]
    if isinstance(outcome, Refusal):
        record = {"refusal": outcome.reason}
    else:
        save_segments(folder, outcome.segments)
        interfaces = [dataclasses.asdict(x) for x in (outcome.interface, outcome.shown)]
        record = {"interfaces": interfaces, "report": outcome.report}
    text = json.dumps(record).encode()
    (folder / _RECORD).write_bytes(_checksum(text) + b"\n" + text)


def load(folder: Path) -> Compiled | Refusal:
    """Raises LoadError if any byte is missing or wrong."""
    try:
        checksum, _, text = (folder / _RECORD).read_bytes().partition(b"\n")
    except OSError as error:
        raise LoadError(f"cannot read {error.filename}: {error.strerror}") from None
    if checksum != _checksum(text):
        raise damaged(folder / _RECORD, "its checksum is wrong")
    record = json.loads(text)
    if "refusal" in record:
        return Refusal(record["refusal"])
    interface, shown = map(Interface.from_json, record["interfaces"])
    return Compiled(load_segments(folder), interface, shown, record["report"])


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)
