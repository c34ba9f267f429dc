"""Tells the user what keeps a model out of a profile."""

from __future__ import annotations

from onnx import NodeProto

from satura.ir import ops
from satura.ir.errors import OptionError, UnsupportedError
from satura.ir.graph import Graph, Node
from satura.ir.profile import ANY, Profile
from satura.onnx_io import schemas
from satura.onnx_io.model import Model
from satura.onnx_io.registry import converters
from satura.onnx_io.source import source_of
from satura.onnx_io.subgraphs import all_nodes, label


def check_profile(profile: Profile, model: Model, graph: Graph) -> None:
    """Raises for a misspelt operator, and for an input or an output that no rule could change."""
    written = {schemas.name_of(x) for x in all_nodes(model.proto.graph.node)}
    for name in sorted({*profile.operators, *profile.costs} - written - {ANY}):
        if "." not in name and not schemas.exists(name) and ("", name) not in converters():
            raise OptionError(f"profile {profile.name!r}: ONNX has no operator {name!r}")
    inputs = (("input", info.name, x) for info, x in zip(model.inputs, graph.inputs))
    outputs = (("output", *pair) for pair in zip(graph.output_names, graph.outputs))
    for role, name, x in (*inputs, *outputs):
        if objection := profile.objection(x.type):
            raise UnsupportedError(
                f"{role} {name!r} has {objection}, which profile {profile.name!r} does not allow. "
                "A portable model keeps the inputs and outputs of the original"
            )


def check_operators(profile: Profile, model: Model) -> None:
    """Extraction does not see into a subgraph that stays as it was written."""
    for node in all_nodes(model.proto.graph.node):
        if not profile.allows(name := schemas.name_of(node)):
            raise UnsupportedError(
                f"node {label(node)!r} ({node.op_type}) has no form that profile "
                f"{profile.name!r} allows, and rules cannot reach it. List {name} there"
            )


def refusal(graph: Graph, node: Node, reason: str, profile: Profile) -> str:
    """For a value of `graph` that cannot be written."""
    origins = graph.origins.get(node, ())
    written = (x.op for x in graph.nodes_with_spellings() if isinstance(x.op, ops.Onnx))
    op = node.op if isinstance(node.op, ops.Onnx) else None
    op = op or next((x for x in written if source_of(x).name in origins), None)
    place = f"node {origins[0]!r}" if origins else "a node"
    subject = f"{place} ({op.op_type if op else node.op.name})"
    if not profile.is_limited:
        return f"{subject} cannot be written as ONNX: {reason}"
    pattern = _pattern(source_of(op).proto) if op else f"({node.op.name} ...)"
    is_open = reason.endswith(" Shape")
    return (
        f"{subject} has no form that profile {profile.name!r} allows: {reason}. "
        f"{'Fix the shapes, or give' if is_open else 'Give'} a rule that writes it otherwise, "
        f"such as (rewrite {pattern} ...)"
    )


def _pattern(node: NodeProto) -> str:
    inputs = [f"x{at}" if name else '""' for at, name in enumerate(node.input)]
    attributes = [f":{x.name} {x.name}" for x in node.attribute]
    outputs = [f":outputs {len(node.output)}"] if node.output[1:] else []
    name = f"{schemas.domain_of(node.domain) or 'onnx'}.{node.op_type}"
    return f"({' '.join([name, *inputs, *attributes, *outputs])})"
