"""Graphs as plain data for a web page, and as DOT."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from satura.ir import ops
from satura.ir.graph import Graph, Node, postorder
from satura.ir.queries import bodies, operator_name
from satura.lowering.regions import Region
from satura.rewrites import EClass


def graph_data(
    graph: Graph, regions: Mapping[Node, Region] = {}, holder: Sequence[str] = ()
) -> dict[str, Any]:
    """Constants are listed with their readers, and bodies with their branch or loop.

    For a native graph, `regions` numbers the kernels. Each kernel has nodes of its own, so a value
    that two of them compute is there twice. `holder` names the nodes of a body that has no names,
    as when a recurrent layer became a loop.
    """
    kernels = {value: number for number, value in enumerate(regions)}
    nodes: list[dict[str, Any]] = []
    ids: dict[Node, int] = {}

    def operands(value: Node) -> list[Node]:
        read = regions[value].operands if value in regions else value.inputs
        return [x for x in read if not x.is_constant]

    for value in postorder([*graph.inputs, *graph.roots], operands):
        for node in regions[value].members if value in regions else (value,):
            inputs = [ids[_loaded(x)] for x in node.inputs if not x.is_constant]
            origins = graph.origins.get(node, ())
            if isinstance(node.op, ops.Store) and inputs:
                ids[node] = inputs[0]
                nodes[inputs[0]]["origins"] += origins
                continue
            ids[node] = len(nodes)
            nodes.append(
                {
                    "id": ids[node],
                    "op": "Constant" if node.is_constant else operator_name(node),
                    "name": node.op.label if isinstance(node.op, ops.Input) else None,
                    "type": str(node.type),
                    "inputs": inputs,
                    "constants": [str(x.type) for x in node.inputs if x.is_constant],
                    "origins": list(
                        origins or (holder if node.inputs and not graph.origins else ())
                    ),
                    "kernel": kernels.get(value),
                    "bodies": [graph_data(x, regions, origins or holder) for x in bodies(node.op)],
                }
            )
    outputs = [
        {"name": name, "node": ids[node]} for name, node in zip(graph.output_names, graph.outputs)
    ]
    return {"nodes": nodes, "outputs": outputs}


def drawn_names(data: dict[str, Any]) -> set[str]:
    """The ONNX nodes in what `graph_data` gave."""
    inner = (drawn_names(body) for node in data["nodes"] for body in node["bodies"])
    return {name for node in data["nodes"] for name in node["origins"]}.union(*inner)


def graph_dot(data: dict[str, Any]) -> str:
    """`data` comes from `graph_data`. The nodes of a fused kernel share a box."""
    lines = ["digraph {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    groups = defaultdict(list)
    for node in data["nodes"]:
        label = _quoted(node["name"] or node["op"], node["type"], *node["origins"][:1])
        groups[node["kernel"]].append(f"n{node['id']} [label={label}];")
    for kernel, members in groups.items():
        if kernel is not None and len(members) > 1:
            lines.append(f"  subgraph cluster_{kernel} {{ color=gray; {' '.join(members)} }}")
        else:
            lines += [f"  {member}" for member in members]
    lines += [f"  n{x} -> n{node['id']};" for node in data["nodes"] for x in node["inputs"]]
    for i, output in enumerate(data["outputs"]):
        lines.append(f"  out{i} [shape=ellipse, label={_quoted(output['name'])}];")
        lines.append(f"  n{output['node']} -> out{i};")
    return "\n".join([*lines, "}\n"])


def egraph_dot(classes: Sequence[EClass]) -> str:
    """Each e-class is a dashed box, and the e-nodes of the result are bold."""
    lines = ["digraph {", '  compound=true; node [shape=box, style=rounded, fontname="Helvetica"];']
    edges = []
    for c in classes:
        title = _quoted(c.type + " in a kernel" * c.is_fused, *c.origins[:1])
        color = "blue" if c.is_focus else "gray"
        lines.append(f"  subgraph cluster_{c.id} {{ style=dashed; color={color}; label={title};")
        for i, enode in enumerate(c.enodes):
            label = _quoted(enode.op, f"{enode.price:.4g} us", enode.rule or "")
            lines.append(
                f"    c{c.id}_{i} [label={label}, penwidth={3 if enode.is_chosen else 1}];"
            )
            edges += [f"  c{k}_0 -> c{c.id}_{i} [ltail=cluster_{k}];" for k in enode.operands]
        lines.append("  }" if c.enodes else f'    c{c.id}_0 [label="...", shape=plain]; }}')
    return "\n".join([*lines, *edges, "}\n"])


def _loaded(node: Node) -> Node:
    while isinstance(node.op, ops.Load | ops.InPlace | ops.Staged):
        node = node.inputs[0]
    return node


def _quoted(*lines: str) -> str:
    def escaped(line: str) -> str:
        text = "".join(c if c.isprintable() else " " for c in line)
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return '"' + "\\n".join(map(escaped, lines)) + '"'
