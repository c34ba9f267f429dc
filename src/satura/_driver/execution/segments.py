"""The kinds of segment. Each reads values by name, and gives its results by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import InputError, UnsupportedError
from satura.ir.interface import Feeds
from satura.onnx_io import Model, to_proto
from satura.onnx_io.partition import Part
from satura.runtime.onnx_runtime import OnnxRuntime, OnnxRuntimeError


class Code(Protocol):
    """A static graph, ready to run."""

    @property
    def arena_bytes(self) -> int:
        """The memory that it keeps between runs."""

    def run(self, inputs: Sequence[Array], threads: int) -> list[Array]: ...


class Host(Protocol):
    """What a segment needs of the call that it is part of."""

    @property
    def threads(self) -> int: ...

    def run(self, part: Part, feeds: Feeds) -> list[Any]: ...

    def run_code(self, code: Code, inputs: Sequence[Array]) -> list[Array]: ...


class Segment(Protocol):
    def run(self, values: Feeds, host: Host) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Compiled:
    code: Code
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def run(self, values: Feeds, host: Host) -> dict[str, Any]:
        return dict(zip(self.outputs, host.run_code(self.code, [values[x] for x in self.inputs])))


class Foreign:
    """Nodes that run in ONNX Runtime."""

    def __init__(self, model: Model, description: str) -> None:
        self._model = model
        self._description = description
        self._loaded: dict[int, OnnxRuntime] = {}

    def run(self, values: Feeds, host: Host) -> dict[str, Any]:
        runtime = self._loaded.get(host.threads) or self._load(host.threads)
        feeds = {
            x.name: values[x.name] for x in self._model.inputs if values.get(x.name) is not None
        }
        try:
            outputs = runtime(feeds)
        except OnnxRuntimeError as error:
            raise InputError(f"{self._description} failed in ONNX Runtime: {error}") from None
        return dict(zip((x.name for x in self._model.proto.graph.output), outputs))

    def _load(self, threads: int) -> OnnxRuntime:
        try:
            serialized = to_proto(self._model).SerializeToString()
            self._loaded[threads] = OnnxRuntime(serialized, optimize=True, threads=threads)
        except OnnxRuntimeError as error:
            raise UnsupportedError(
                f"neither satura nor ONNX Runtime can run {self._description}: {error}"
            ) from None
        return self._loaded[threads]


@dataclass(frozen=True)
class Branch:
    """An If whose branches are specialised when they are taken."""

    #: Computes the condition.
    operands: Part
    then: Part
    otherwise: Part
    outputs: tuple[str, ...]

    def run(self, values: Feeds, host: Host) -> dict[str, Any]:
        (condition,) = host.run(self.operands, values)
        taken = self.then if _scalar(condition) else self.otherwise
        return dict(zip(self.outputs, host.run(taken, values)))


@dataclass(frozen=True)
class Iteration:
    """A Loop whose body is specialised for each iteration's shapes."""

    #: Computes those of `inputs` that are named.
    operands: Part
    #: The trip count, the condition and the initial values.
    inputs: tuple[str, ...]
    body: Part
    outputs: tuple[str, ...]
    #: For each stacked output, what it is after no iteration.
    empty_stack: Callable[[int], Array]

    def run(self, values: Feeds, host: Host) -> dict[str, Any]:
        given = dict(zip(self.operands.outputs, host.run(self.operands, values)))
        limit, start, *state = (given.get(name) for name in self.inputs)
        remaining = np.inf if limit is None else _scalar(limit)
        proceed = start is None or _scalar(start)
        rows: list[list[Array]] = []
        while proceed and len(rows) < remaining:
            own = zip(self.body.inputs, [*self._counters(len(rows)), *state])
            flag, *results = host.run(self.body, {**values, **dict(own)})
            state, proceed = results[: len(state)], _scalar(flag)
            rows.append(results[len(state) :])
        stacks = [
            _stacked([row[i] for row in rows]) if rows else self.empty_stack(i)
            for i in range(len(self.body.outputs) - 1 - len(state))
        ]
        return dict(zip(self.outputs, [*state, *stacks]))

    def _counters(self, index: int) -> list[Array]:
        """The iteration's number and its condition, in the ranks that the body declares."""
        ranks = (len(x.type.tensor_type.shape.dim) for x in self.body.model.inputs)
        return [np.full((1,) * rank, x) for x, rank in zip((np.int64(index), True), ranks)]


def _scalar(value: Array) -> Any:
    if value.size != 1:
        raise InputError(
            f"a condition or a trip count has shape {list(value.shape)}, not one value"
        )
    return value.item()


def _stacked(rows: list[Array]) -> Array:
    if len({row.shape for row in rows}) > 1:
        raise InputError("an output of a Loop changes its shape from one iteration to the next")
    return np.stack(rows)
