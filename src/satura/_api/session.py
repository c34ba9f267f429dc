"""Runs a result, with the methods of `onnxruntime.InferenceSession`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from satura.ir.errors import InputError
from satura.ir.interface import Feeds, Interface, ModelMetadata, NodeArg, Runner


class Session:
    """Made by `Result.session`. Any number of threads may call `run` at once."""

    def __init__(self, interface: Interface, runner: Runner) -> None:
        self._interface = interface
        self._runner = runner
        self._positions = {value.name: i for i, value in enumerate(interface.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: None = None
    ) -> list[Any]:
        """The named outputs, or all of them. The arrays are new, and belong to the caller."""
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list or None: write [{output_names!r}]")
        for name in output_names or ():
            if name not in self._positions:
                known = ", ".join(map(repr, self._positions))
                raise InputError(f"there is no output {name!r}; the model gives {known}")
        outputs = self._runner(self._interface.accept(input_feed))
        return (
            [outputs[self._positions[name]] for name in output_names] if output_names else outputs
        )

    def get_inputs(self) -> list[NodeArg]:
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._interface.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._interface.metadata
