"""ONNX in and out."""

from onnx import ModelProto

from satura.ir.graph import Graph
from satura.ir.profile import STANDARD, Profile
from satura.onnx_io.importer import import_graph
from satura.onnx_io.inputs import input_types
from satura.onnx_io.loader import load_model
from satura.onnx_io.model import Limits, Model
from satura.onnx_io.portable.bodies import with_bodies_optimized
from satura.onnx_io.portable.cost import PortableCost
from satura.onnx_io.portable.exporter import export_graph
from satura.onnx_io.saving import needs_external_data, save_model, to_proto
from satura.onnx_io.source import Source, source_of

__all__ = [
    "Limits",
    "Model",
    "PortableCost",
    "Source",
    "export_graph",
    "export_model",
    "import_graph",
    "input_types",
    "load_model",
    "needs_external_data",
    "save_model",
    "source_of",
    "to_proto",
    "with_bodies_optimized",
]


def export_model(graph: Graph, model: Model, profile: Profile = STANDARD) -> ModelProto:
    """`export_graph`, with the weights inside."""
    return to_proto(export_graph(graph, model, profile))
