"""What the import driver makes of shapes, values, functions and unknown operators."""

import numpy as np
import onnx
import pytest

from satura.ir import dims, ops
from satura.ir.errors import OptionError
from satura.ir.interpreter import interpret
from satura.onnx_io import import_graph, input_types, load_model, source_of
from support.expansions import agree, normal
from support.portable import model_of

PAIR = "g (float[batch,n] a, float[batch,3] b) => (float[?,?] y) { y = Concat<axis = 1>(a, b) }"


def opaque(graph):
    return [node for node in graph.nodes() if isinstance(node.op, ops.Onnx)]


def test_a_fixed_shape_fixes_its_names_in_other_inputs():
    graph = import_graph(load_model(model_of(PAIR)), {"a": (2, np.int64(5))})
    assert [x.shape for x in (*graph.inputs, *graph.outputs)] == [(2, 5), (2, 3), (2, 8)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"c": (1,)}, r"the inputs are \['a', 'b'\]"),
        ({"b": (2, 4)}, "does not fit"),
        ({"a": (2,)}, "does not fit"),
        ({"a": (2, -1)}, "negative"),
        ({"a": (2, 1.5)}, "whole numbers"),
    ],
)
def test_shapes_that_cannot_be_used(shapes, message):
    with pytest.raises(OptionError, match=message):
        import_graph(load_model(model_of(PAIR)), shapes)


@pytest.mark.parametrize("dim", [{}, {"dim_value": -1}, {"dim_param": "?"}, {"dim_param": ""}])
def test_unnamed_dimensions_are_never_taken_for_equal(dim):
    model = model_of(PAIR)
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**dim))
    a, b = (type.shape[0] for type in input_types(load_model(model)).values())
    assert a != b and isinstance(a, dims.Symbolic) and isinstance(b, dims.Symbolic)


def test_an_input_of_unknown_rank_waits_for_its_shape():
    model = model_of("g (float[] x) => (float[] y) { y = Relu(x) }")
    assert opaque(import_graph(load_model(model)))
    assert not opaque(import_graph(load_model(model), {"x": (2, 3)}))


def test_imports_for_other_shapes_share_the_weights_without_copying():
    text = "g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }"
    model = load_model(model_of(text, w=normal(64, 64, seed=41)))
    first, second = (import_graph(model, {"x": (n, 64)}).outputs[0].inputs[1] for n in (1, 9))
    assert first is second
    assert first.op.value is model.weights["w"]


def test_axes_known_at_run_time_are_asked_for():
    text = """g (float[6] x, int64[1] s) => (float[?,?] y) { t = Abs(s)  y = Unsqueeze(x, t) }"""
    model = load_model(model_of(text))
    (unsqueeze,) = opaque(import_graph(model))
    source = source_of(unsqueeze.op)
    assert (source.index, source.name) == (1, "y")

    known = import_graph(model, known={source.needs[0]: np.array([1])})
    given = import_graph(model, values={"s": np.array([-1])})
    assert known.outputs == given.outputs and given.outputs[0].shape == (6, 1)


def test_stale_value_info_is_not_believed():
    text = """g (float[n,4] x) => (int64[2] y) <float[1,9] r, float[1,9] u> {
        r = Relu(x)  u = custom.Thing(r)  y = Shape(u) }"""
    (shape,) = import_graph(load_model(model_of(text)), for_export=True).outputs
    assert not shape.is_constant and all(isinstance(d, dims.Symbolic) for d in shape.op.values)


def test_opaque_nodes_keep_the_symbols_that_onnx_can_follow():
    text = "g (float[n,4] x) => (float[n,4] y) { s = Cast<to = 8>(x)  y = Cast<to = 1>(s) }"
    graph = import_graph(load_model(model_of(text)))
    assert graph.outputs[0].type == graph.inputs[0].type
    assert "string" in source_of(opaque(graph)[0].op).reason


def test_local_functions_with_attributes_defaults_and_absent_inputs():
    model = model_of(
        """g (float[3] x) => (float[3] y) { t = local.f<slope = 0.5>(x)  y = local.f(t, top) }
        <domain: "local", opset_import: ["": 21]>
        f <slope: float = 0.1> (x, high) => (y) {
            t = LeakyRelu<alpha: float = @slope>(x)  y = Clip(t, , high) }""",
        top=np.float32(2),
    )
    (y,) = interpret(import_graph(load_model(model)), [np.float32([-20, 1, 5])])
    np.testing.assert_allclose(y, [-1, 1, 2])


def test_an_operator_with_no_converter_comes_from_its_definition():
    text = "g (float[5,4] x) => (float[3,6] y) { y = CenterCropPad(x, size) }"
    agree(model_of(text, size=[3, 6]), {"x": normal(5, 4)})


def test_every_value_knows_its_node_and_its_spelling():
    model = model_of("g (float[3] x) => (float[3] y) { y = Softsign(x) }")
    model.graph.node[0].name = "層/1"
    graph = import_graph(load_model(model))
    assert {graph.origins[node] for node in graph.nodes() if node.inputs} == {("層/1",)}
    (spelling,) = graph.spellings[graph.outputs[0]]
    assert (spelling.op.op_type, spelling.inputs) == ("Softsign", graph.inputs)


def test_a_deep_graph_needs_no_recursion():
    body = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(2000))
    graph = import_graph(load_model(model_of(f"g (float v0) => (float v2000) {{ {body} }}")))
    assert len(graph.nodes()) == 2001


def test_nodes_of_constants_are_told_apart_by_all_that_decides_them():
    text = """g (float[2,2] x) => (y) {
        a = Constant<value = float[2,2] {1, 2, 3, 4}>()
        b = Constant<value = float[2,2] {1, 2, 3, 5}>()
        again = Constant<value = float[2,2] {1, 2, 3, 4}>()
        p = Softmax<axis = 0>(a)  q = Softmax<axis = 1>(again)  r = Softmax<axis = 1>(b)
        s = LogSoftmax<axis = 1>(b)  t = Softmax<axis = 0>(again)
        m = Sub(a, b)  n = Sub(b, a)
        y = Concat<axis = 0>(x, p, q, r, s, t, m, n)
    }"""
    agree(model_of(text), {"x": normal(2, 2)})
