"""Accounts for the ONNX nodes that a drawn graph may lack, so that a search can find every one."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterable, MutableMapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from onnx import GraphProto, NodeProto

from satura.onnx_io import Model
from satura.onnx_io.subgraphs import given_names, graphs_of, label


class Source(StrEnum):
    """What a value depends on, from the least to the most."""

    CONSTANTS = "constants"
    SHAPES = "shapes"
    DATA = "data"


_RANKS = {source: rank for rank, source in enumerate(Source)}
#: Their results differ between runs, whatever their operands are.
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(eq=False)
class _Entry:
    proto: NodeProto
    source: Source
    #: The node that holds its graph, which also reads what that graph gives.
    within: _Entry | None
    readers: list[_Entry] = field(default_factory=list)
    is_output: bool = False
    is_used: bool = False


#: Each visible value's source, and the node that makes it.
_Values = MutableMapping[str, tuple[Source, _Entry | None]]


def absent_nodes(model: Model, drawn: Container[str]) -> list[dict[str, Any]]:
    """The nodes whose names are not `drawn`, with those that read them."""
    graph, entries = model.proto.graph, list[_Entry]()
    given: _Values = {x.name: (Source.DATA, None) for x in model.inputs}
    _walk(graph, ChainMap(given), None, entries)
    for entry in reversed(entries):
        entry.is_used = entry.is_output or any(x.is_used for x in entry.readers)
    return [
        {
            "name": label(x.proto),
            "op": x.proto.op_type,
            "source": x.source if x.is_used else None,
            "readers": list(dict.fromkeys(label(y.proto) for y in x.readers)),
            "within": x.within and label(x.within.proto),
        }
        for x in entries
        if label(x.proto) not in drawn
    ]


def _walk(
    graph: GraphProto, values: ChainMap[str, Any], within: _Entry | None, entries: list[_Entry]
) -> None:
    """Adds the graph's nodes to `entries`, each before those that read it."""

    def read(names: Iterable[str], reader: _Entry | None) -> list[Source]:
        found = [values.get(name, (Source.CONSTANTS, None)) for name in names if name]
        for _, maker in found:
            if maker and reader:
                maker.readers.append(reader)
            elif maker:
                maker.is_output = True
        return [source for source, _ in found]

    for proto in graph.node:
        entry = _Entry(proto, Source.DATA, within)
        source = max(read(proto.input, entry), key=_RANKS.__getitem__, default=Source.CONSTANTS)
        for body in graphs_of(proto):
            local = dict.fromkeys(given_names(body), (Source.CONSTANTS, None))
            formal = {x.name: (Source.DATA, None) for x in body.input}
            _walk(body, values.new_child(local | formal), entry, entries)
            source = Source.DATA
        if proto.op_type in ("Shape", "Size") and source is Source.DATA:
            source = Source.SHAPES
        entry.source = Source.DATA if proto.op_type.startswith(_RANDOM) else source
        values.update(dict.fromkeys(proto.output, (entry.source, entry)))
        entries.append(entry)
    read((x.name for x in graph.output), within)
