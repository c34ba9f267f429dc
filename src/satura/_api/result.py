"""What `optimize` and `load` give. Running what was compiled ahead imports only NumPy."""

from __future__ import annotations

import operator
import os
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from satura._api import folder as layout
from satura._api.archive import is_archive, open_archive
from satura._api.saved import Saved
from satura._api.session import Session
from satura.ir.errors import LoadError, OptionError, UnsupportedError
from satura.ir.interface import Feeds, Interface, Runner
from satura.ir.native import MAX_THREADS
from satura.ir.target import Target, host
from satura.runtime import why_not_runnable
from satura.runtime.segments import Segments

if TYPE_CHECKING:
    from onnx import ModelProto

    from satura._driver.first_use import Variants
    from satura.onnx_io import Model


class Contents(Protocol):
    """What a result holds, in memory or in a folder."""

    @property
    def interface(self) -> Interface: ...

    @property
    def target(self) -> Target | None:
        """None if there is only the portable model."""

    def portable_model(self) -> Model: ...

    def segments(self) -> Segments | None:
        """The model as compiled ahead, with each overridable initializer at its default."""

    def variants(self) -> Variants:
        """Runs whatever `segments` cannot. It loads the compiler."""

    def write(self, folder: Path, report: dict[str, Any]) -> list[str]:
        """Fills an empty folder, and gives the files' names with the manifest's last."""


class Result:
    """An optimized model."""

    def __init__(self, report: dict[str, Any], contents: Contents) -> None:
        #: What was done and how it was verified, as plain JSON data.
        self.report = report
        self._contents = contents

    @cached_property
    def onnx(self) -> ModelProto:
        """The portable model. It holds a copy of the weights, which is made on first use."""
        from satura.onnx_io import to_proto

        return to_proto(self._contents.portable_model())

    def session(self, threads: int | None = None) -> Session:
        """Runs the native code, by default on every core that the process may use."""
        contents = self._contents
        if contents.target is None:
            raise UnsupportedError(
                "this result has no native code: optimize the model again with native code, "
                "or run the portable model in an ONNX runtime"
            )
        if reason := why_not_runnable(contents.target):
            raise LoadError(f"the code for {contents.target.name} cannot run here: {reason}")
        return Session(contents.interface, _runner(contents, _thread_count(threads)))

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Writes the artifacts and gives their names. It replaces only an earlier result."""
        return layout.replace_contents(
            Path(folder), partial(self._contents.write, report=self.report)
        )

    def __repr__(self) -> str:
        before, after = (self.report[key]["nodes"] for key in ("before", "after"))
        passed = self.report["verification"]["passed"]
        return f"<satura.Result: {before} -> {after} nodes, verification passed={passed}>"


def load(folder: str | os.PathLike[str]) -> Result:
    """A result that `Result.save` wrote, or a zip file of one, such as the service's archive.

    It holds machine code, so load only what you trust.
    """
    path = Path(folder).absolute()
    saved = open_archive(path) if is_archive(path) else Saved(path)
    return Result(saved.report, saved)


def contents_of(result: Result) -> Contents:
    """For satura's own tools."""
    return result._contents


def _thread_count(threads: int | None) -> int:
    try:
        count = host.usable_cores() if threads is None else operator.index(threads)
    except TypeError:
        count = 0
    if not 1 <= count <= MAX_THREADS:
        raise OptionError(f"threads must be None or from 1 to {MAX_THREADS}, not {threads!r}")
    return count


def _runner(contents: Contents, threads: int) -> Runner:
    segments = contents.segments()
    if segments is None:
        return partial(contents.variants().run, threads=threads)
    ahead = segments.runner(threads)
    overridable = {value.name for value in contents.interface.overridable}
    if not overridable:
        return ahead

    def run(feeds: Feeds) -> list[Any]:
        return (
            ahead(feeds)
            if overridable.isdisjoint(feeds)
            else contents.variants().run(feeds, threads)
        )

    return run
