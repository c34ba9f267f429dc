"""Sets up the verification of a model's forms."""

from __future__ import annotations

from dataclasses import replace

from satura._driver.estimates import estimates_for
from satura._driver.interpreted import in_interpreter
from satura._driver.job import Request
from satura._verify.verifier import Verifier
from satura.ir.graph import Graph
from satura.onnx_io import Model, input_types
from satura.onnx_io.interface import interface_of
from satura.onnx_io.loader import ModelSource


def verifier_for(
    source: ModelSource | None, model: Model, graph: Graph, request: Request
) -> Verifier:
    """`graph` is `model` as imported. `source` is None for a model that satura has made."""
    interface = interface_of(model, input_types(model, request.shapes))
    typical = estimates_for(graph, request.criteria.typical_shapes)[0]
    criteria = replace(request.criteria, widened=request.recipe.widens)
    return Verifier(source, model, graph, interface, criteria, in_interpreter, typical)
