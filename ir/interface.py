"""A model's inputs and outputs as a session shows them, and the checks on what it is fed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from satura.ir.errors import InputError
from satura.ir.narrow_types import NARROW_TYPES

#: Arrays by name. Only values that go to ONNX Runtime can be lists, dicts or None.
Feeds = Mapping[str, Any]
#: Checked inputs to all outputs, in order.
Runner = Callable[[Feeds], list[Any]]

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


class ShapePattern:
    """Extents of which only the integers are fixed. A step of generation checks hundreds."""

    def __init__(self, extents: Sequence[object]) -> None:
        fixed = [i for i, extent in enumerate(extents) if isinstance(extent, int)]
        self._length = len(extents)
        self._pick: Callable[[Sequence[object]], object] = itemgetter(*fixed) if fixed else len
        self._wanted = self._pick(extents)

    def fits(self, extents: Sequence[int]) -> bool:
        return len(extents) == self._length and self._pick(extents) == self._wanted


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, with the attributes of `onnxruntime.NodeArg`."""

    name: str
    #: Such as "tensor(float)".
    type: str
    #: None when the rank is unknown.
    shape: list[int | str | None] | None

    @cached_property
    def dtype(self) -> np.dtype[Any] | None:
        """None for what is no tensor, or has an unknown element type."""
        if not self.type.startswith("tensor("):
            return None
        element = self.type.removeprefix("tensor(").removesuffix(")")
        try:
            narrow = NARROW_TYPES.get(self.type)
            return narrow.numpy if narrow else np.dtype(_NUMPY_NAMES.get(element, element))
        except (TypeError, AttributeError):  # an older ml_dtypes lacks some
            return None

    @property
    def is_numeric(self) -> bool:
        """Whether native code can take it."""
        if self.type in NARROW_TYPES:
            return self.type == "tensor(bfloat16)"
        return self.dtype is not None and self.dtype.kind in "biuf"

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    @property
    def extents(self) -> tuple[int, ...]:
        """The shape of a static value."""
        return tuple(dim for dim in self.shape or () if isinstance(dim, int))

    def __str__(self) -> str:
        if self.shape is None:
            return self.type
        return f"{self.type}[{','.join('?' if dim is None else str(dim) for dim in self.shape)}]"

    def accept(self, value: Any) -> Any:
        """`value` as the model takes it; InputError if it does not fit."""
        if self.dtype is None:
            return value
        array = value if isinstance(value, np.ndarray) else self._converted(value)
        if array.dtype != self.dtype:
            # Byte order and the width of NumPy's strings are not part of an ONNX type.
            is_text = self.dtype.kind == "O" and array.dtype.kind in "US"
            if not is_text and array.dtype.newbyteorder("=") != self.dtype:
                raise InputError(
                    f"input {self.name!r} must be {self.dtype}, not {array.dtype}; "
                    "convert it with astype"
                )
            array = array.astype(self.dtype)
        if not self.allows(array.shape):
            raise InputError(
                f"input {self.name!r} has shape {list(array.shape)}, but the model takes {self}"
            )
        return array

    def allows(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or self._pattern.fits(shape)

    @cached_property
    def _pattern(self) -> ShapePattern:
        return ShapePattern(self.shape or ())

    def _converted(self, value: Any) -> np.ndarray[Any, Any]:
        """Python's numbers have no width, so they take the model's if their kind fits."""
        assert self.dtype is not None
        try:
            array = np.asarray(value)
            if hasattr(value, "dtype") or self.dtype.kind == "O":
                return array
            fits = {"b": "b", "i": "biu", "u": "biu"}.get(self.dtype.kind, "biuf")
            return np.array(value, self.dtype) if array.dtype.kind in fits else array
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"input {self.name!r} is not a {self.type}: {error}") from None


@dataclass(frozen=True)
class ModelMetadata:
    """As `onnxruntime.ModelMetadata`."""

    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Interface:
    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    #: Inputs that have a default value.
    overridable: tuple[NodeArg, ...] = ()
    metadata: ModelMetadata = field(default_factory=ModelMetadata)

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Interface:
        """The inverse of `dataclasses.asdict`."""
        inputs, outputs, overridable = (
            tuple(NodeArg(**value) for value in data[key])
            for key in ("inputs", "outputs", "overridable")
        )
        return Interface(inputs, outputs, overridable, ModelMetadata(**data["metadata"]))

    @property
    def is_static(self) -> bool:
        return all(value.is_static for value in self.inputs)

    @cached_property
    def accepted(self) -> dict[str, NodeArg]:
        return {value.name: value for value in self.inputs + self.overridable}

    def accept(self, feeds: Feeds) -> dict[str, Any]:
        """`feeds`, checked, in the model's order."""
        if not isinstance(feeds, Mapping):
            raise InputError(f"inputs must be a dict of arrays by name, not {type(feeds).__name__}")
        if feeds.keys() != self.accepted.keys():
            self._check_names(feeds)
        return {
            name: value.accept(feeds[name])
            for name, value in self.accepted.items()
            if name in feeds
        }

    def _check_names(self, feeds: Feeds) -> None:
        for name in feeds:
            if name not in self.accepted:
                raise InputError(f"there is no input {name!r}; the model takes {self._listed()}")
        for value in self.inputs:
            if value.name not in feeds and not value.type.startswith("optional"):
                raise InputError(
                    f"input {value.name!r} is missing; the model takes {self._listed()}"
                )

    def _listed(self) -> str:
        return ", ".join(f"{value.name!r}: {value}" for value in self.inputs) or "none"
