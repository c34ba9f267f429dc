"""The contents of a result in a folder. Each part is read, and imported, when it is needed."""

from __future__ import annotations

import dataclasses
import shutil
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from satura._api import folder as layout
from satura.ir.checksum import file_crc32
from satura.ir.errors import LoadError, ModelError, OptionError, damaged
from satura.ir.interface import Interface
from satura.ir.target.files import target_from_json
from satura.runtime import load_native
from satura.runtime.program import NativeProgram
from satura.runtime.segments import Segments
from satura.runtime.storage import SEGMENTS_MANIFEST_FILE, load_segments

if TYPE_CHECKING:
    from satura._driver.first_use import Variants
    from satura.onnx_io import Model

_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OptionError)


class Saved:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manifest = manifest = layout.read_manifest(folder)
        try:
            self.interface = Interface.from_json(manifest["interface"])
            self.target = manifest["recipe"] and target_from_json(manifest["recipe"]["target"])
            self._checksums = dict(manifest["crc32"])
            standalone = manifest["standalone"]
        except _MALFORMED as error:
            raise damaged(folder / layout.MANIFEST, repr(error)) from None
        self._segments = None
        if standalone:
            program = NativeProgram(*load_native(folder))
            self._segments = Segments((program,), program.outputs)
        elif SEGMENTS_MANIFEST_FILE in layout.listed_artifacts(manifest):
            self._segments = load_segments(folder)

    @cached_property
    def report(self) -> dict[str, Any]:
        return layout.read_json(self._folder / layout.REPORT)

    def segments(self) -> Segments | None:
        return self._segments

    def portable_model(self) -> Model:
        return self._model

    def variants(self) -> Variants:
        return self._variants

    def write(self, folder: Path, report: dict[str, Any]) -> list[str]:
        names = [*layout.listed_artifacts(self._manifest), layout.MANIFEST]
        for name in names:
            shutil.copyfile(self._folder / name, folder / name)
        return names

    @cached_property
    def _model(self) -> Model:
        from satura.onnx_io import load_model

        try:
            for name in self._checksums.keys() & layout.listed_artifacts(self._manifest):
                if file_crc32(self._folder / name) != self._checksums[name]:
                    raise damaged(self._folder / name, "its checksum is wrong")
            return load_model(self._folder / layout.MODEL)
        except OSError as error:
            raise LoadError(f"cannot read {error.filename}: {error.strerror}") from None
        except ModelError as error:
            raise LoadError(f"the saved model cannot be read: {error}") from None

    @cached_property
    def _variants(self) -> Variants:
        """They are compiled from the portable model, which equals the original."""
        from satura._driver.driver import Driver
        from satura._driver.first_use import Variants
        from satura._driver.native import NativeCompiler
        from satura._driver.recipe import Recipe
        from satura._report.summary import add_fallback

        try:
            recipe = Recipe.from_json(self._manifest["recipe"])
        except _MALFORMED as error:
            raise damaged(self._folder / layout.MANIFEST, repr(error)) from None
        model = recipe.defining(dataclasses.replace(self._model, limits=recipe.limits))
        compiler = NativeCompiler(recipe, Driver())
        compiler.finish([])
        compiler.fallback.listener = partial(add_fallback, self.report)
        return Variants(model, None, compiler)
