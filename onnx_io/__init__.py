"""ONNX in and out."""

from satura.onnx_io.importer import import_graph
from satura.onnx_io.inputs import input_types
from satura.onnx_io.loader import load_model
from satura.onnx_io.model import Limits, Model
from satura.onnx_io.source import Source, source_of

__all__ = [
    "Limits",
    "Model",
    "Source",
    "import_graph",
    "input_types",
    "load_model",
    "source_of",
]
