"""Verifies any function, or any other model, as if it were a form of a model."""

from satura._driver.estimates import estimates_for
from satura._driver.interpreted import in_interpreter
from satura._verify.verifier import Criteria, Verifier
from satura.onnx_io import import_graph, load_model
from satura.onnx_io.interface import interface_of


def verifier_of(proto, tolerance=None, math="relaxed"):
    model = load_model(proto)
    graph = import_graph(model, for_export=True)
    criteria = Criteria(True, "f32", tolerance, (), {}, math, widened=math != "strict")
    typical = estimates_for(graph, {})[0]
    return Verifier(proto, model, graph, interface_of(model), criteria, in_interpreter, typical)


def check_function(proto, function, **options):
    """`function` takes the inputs by name, and gives the one output."""
    return verifier_of(proto, **options).check_native(lambda feeds: [function(**feeds)], True)


def check_model(proto, other):
    return verifier_of(proto).check_portable(load_model(other))
