"""Runs a model of which some part can be compiled only once it is used.

Sizes never are such a part. A rank, a list of axes or an overridden initializer is: the values
that it depends on are computed first, and the rest of the model is compiled for each that occurs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from satura.ir.dtypes import Array
from satura.ir.errors import InputError, ModelError
from satura.ir.graph import Graph, Node
from satura.ir.interface import Feeds
from satura.ir.partition import Cutter
from satura.ir.sizes import input_symbols
from satura.ir.types import TensorType, symbols_of
from satura.onnx_io import Model, input_types
from satura.onnx_io.inputs import Shapes, with_ranks
from satura.onnx_io.obstacles import Obstacle, waiting_obstacles
from satura.onnx_io.tensors import is_unranked
from satura.runtime.segments import Trace

#: For each value that is waited for. A variant keeps its code and arenas, but shares its weights.
_VARIANTS_KEPT = 64


class Code(Protocol):
    def run(self, feeds: Feeds, threads: int, trace: Trace | None = None) -> list[Any]: ...


class Compiler(Protocol):
    def exclusively(self) -> AbstractContextManager[object]:
        """Held while a variant is made."""

    def import_graph(
        self, model: Model, shapes: Shapes | None, values: Feeds, known: Mapping[Node, Array]
    ) -> Graph: ...

    def build(self, graph: Graph, model: Model) -> Code: ...


@dataclass(frozen=True)
class _Knowledge:
    """What a variant is compiled for, and what the probes before it have computed."""

    model: Model
    #: The initializers that are not overridden.
    defaults: Feeds
    known: Mapping[Node, Array] = field(default_factory=dict)
    #: The names under which the values that need not be computed again are at hand.
    names: Mapping[Node, str] = field(default_factory=dict)
    #: The nodes that have defined their symbols.
    sizes: frozenset[Node] = frozenset()


@dataclass(frozen=True)
class _Probe:
    """Computes the values that nodes wait for, and whatever else later nodes will read again."""

    code: Code
    outputs: tuple[str, ...]
    needs: Mapping[Node, str]
    knowledge: _Knowledge
    variants: dict[Hashable, _Probe | Code] = field(default_factory=dict)


class Variants:
    """The compiled forms of one model. Any number of threads may run it."""

    def __init__(self, model: Model, shapes: Shapes | None, compiler: Compiler) -> None:
        self._model, self._shapes, self._compiler = model, shapes, compiler
        types = input_types(model, shapes)
        #: The inputs that declare no rank, unless they have a default.
        self.unranked = [x for x, type in types.items() if is_unranked(type)]
        self._overridable = list(model.defaults)
        self._roots: dict[Hashable, _Probe | Code] = {}
        #: The nodes that have waited for a value so far.
        self.waiting: dict[str, Obstacle] = {}

    def ahead(self) -> Code | None:
        """The code for runs that override nothing, if that needs no value to be compiled."""
        if set(self.unranked).difference(self._overridable):
            return None
        root = self._root({})
        return None if isinstance(root, _Probe) else root

    def run(self, feeds: Feeds, threads: int = 1, trace: Trace | None = None) -> list[Any]:
        values = dict(feeds)
        try:
            step = self._root(feeds)
            while isinstance(step, _Probe):
                values.update(zip(step.outputs, step.code.run(values, threads, trace)))
                step = self._after(
                    step, {x: np.array(values[name]) for x, name in step.needs.items()}
                )
        except ModelError as error:
            raise InputError(f"the model cannot run on these inputs: {error}") from None
        return step.run(values, threads, trace)

    def _root(self, feeds: Feeds) -> _Probe | Code:
        ranks = {name: np.ndim(feeds[name]) for name in self.unranked if name in feeds}
        overridden = tuple(name for name in self._overridable if name in feeds)

        def build() -> _Probe | Code:
            defaults = {
                x: value for x, value in self._model.defaults.items() if x not in overridden
            }
            return self._plan(_Knowledge(with_ranks(self._model, ranks), defaults))

        return self._remembered(self._roots, (*ranks.items(), overridden), build)

    def _after(self, probe: _Probe, found: Mapping[Node, Array]) -> _Probe | Code:
        def build() -> _Probe | Code:
            return self._plan(replace(probe.knowledge, known={**probe.knowledge.known, **found}))

        return self._remembered(
            probe.variants, tuple((x.shape, x.tobytes()) for x in found.values()), build
        )

    def _plan(self, knowledge: _Knowledge) -> _Probe | Code:
        model, names = knowledge.model, dict(knowledge.names)
        graph = self._compiler.import_graph(
            model, self._shapes, knowledge.defaults, knowledge.known
        )
        inputs = (
            x for x, info in zip(graph.inputs, model.inputs) if info.name not in knowledge.defaults
        )
        graph = replace(graph, inputs=tuple(inputs))
        waiting, cutter = waiting_obstacles(graph), Cutter(graph, names)
        symbols = set(input_symbols(graph))
        symbols.update(*(x.op.defines(x.type) for x in knowledge.sizes.intersection(graph.sizes)))

        def is_given(node: Node) -> bool:
            return node in knowledge.names and symbols_of(node.type) <= symbols

        if not waiting:
            rest = cutter.part(graph.outputs, is_given)[0] if knowledge.names else graph
            return self._compiler.build(rest, model)
        self.waiting |= {x.name: x for x in waiting}
        needs = list(dict.fromkeys(node for x in waiting for node in x.needs))
        cone = cutter.cone(needs, is_given)
        sizes = cone.intersection(graph.sizes)
        read = [x for node in graph.nodes() if node not in cone for x in node.inputs if x in cone]
        carried = [
            cutter.sources[name]
            for x in graph.sizes
            if x in sizes
            for name in sorted(x.op.defines(x.type))
        ]
        kept = (x for x in (*read, *graph.outputs) if x in cone and x.inputs and not x.is_constant)
        outputs = list(
            dict.fromkeys([*needs, *(x for x in kept if isinstance(x.type, TensorType)), *carried])
        )
        part, _ = cutter.part(outputs, is_given)
        known = replace(knowledge, names=names, sizes=knowledge.sizes | sizes)
        code = self._compiler.build(part, model)
        return _Probe(code, part.output_names, {x: cutter.name(x) for x in needs}, known)

    def _remembered(
        self,
        variants: dict[Hashable, _Probe | Code],
        key: Hashable,
        build: Callable[[], _Probe | Code],
    ) -> _Probe | Code:
        """A hit never waits for another thread's build. The oldest variant makes room."""
        if (found := variants.get(key)) is None:
            with self._compiler.exclusively():
                if (found := variants.get(key)) is None:
                    found = variants[key] = build()
                    if len(variants) > _VARIANTS_KEPT:
                        del variants[next(iter(variants))]
        return found
