"""What a portable model keeps of the original, and how it is written."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from satura.ir import build, dims, ops
from satura.ir.dtypes import DType
from satura.ir.errors import InvalidIRError
from satura.ir.graph import Graph
from satura.ir.interpreter import interpret
from satura.ir.ops import UnaryFn
from satura.ir.types import TensorType
from satura.onnx_io import PortableCost, export_model, import_graph, load_model, tensors
from satura.onnx_io.portable.dialect import SUPPORT, Dialect
from support.expansions import assert_outputs, integers, normal, onnxruntime, runtime_outputs
from support.portable import checked, model_of, op_types, portable, price, same_answers
from support.quantized_models import saved_by_runtime

B, N = dims.symbol("b"), dims.symbol("n")


def written(make, shape="b,n,6", opset=21, sizes=((2, 5, 6), (1, 4, 6))):
    """Exports the nodes that `make` builds on one input, and runs them against the interpreter."""
    model = load_model(model_of(f"g (float[{shape}] x) => (y) {{ y = Neg(x) }}", opset))
    (x,) = import_graph(model).inputs
    graph = Graph((x,), (make(x),), ("y",))
    exported = checked(export_model(graph, model))
    for feed in (normal(*size) for size in sizes):
        assert_outputs(runtime_outputs(exported, {"x": feed}), interpret(graph, [feed]))
    return exported


def test_metadata_names_and_interface_are_kept():
    model = model_of(
        """graph_name (float[batch,3] x, int64[2] unused) => (float[batch,3] b, float[batch,3] a) {
            t = Add(x, bias)  a = Relu(t)  b = Tanh(t) }""",
        opset=15,
        bias=normal(3),
    )
    model.producer_name, model.doc_string, model.model_version = "maker", "Über", 7
    model.graph.doc_string, model.graph.input[0].doc_string = "the graph", "the input"
    helper.set_model_props(model, {"labels": "a,b"})
    for node, name in zip(model.graph.node, ["first", 'sec"ond\n', "第三"]):
        node.name = name
    result = portable(model)
    assert sorted(map(str, result.graph.node)) == sorted(map(str, model.graph.node))
    assert [x.name for x in result.graph.initializer] == ["bias"]
    for proto in model, result:
        proto.graph.ClearField("node")
    assert result == model


def test_the_same_model_gives_the_same_bytes():
    text = """g (float[n,3] x) => (float[n,3] y) {
        a = Mul(x, k)  b = Mul(a, k)  c = Sin(b)  y = Add(c, b) }"""
    results = {portable(model_of(text, k=normal(3))).SerializeToString() for _ in range(3)}
    assert len(results) == 1


def test_fixed_shapes_reach_the_outputs():
    model = model_of("g (float[n,3] x) => (float[m,3] y) { y = Concat<axis = 0>(x, x) }")
    for shapes, declared in ({"x": (4, 3)}, ["4x3", "8x3"]), (None, ["nx3", "mx3"]):
        graph = portable(model, shapes).graph
        shown = [helper.printable_type(x.type) for x in (*graph.input, *graph.output)]
        assert shown == [f"FLOAT, {shape}" for shape in declared]


def test_stale_and_negative_dimensions_are_corrected():
    model = model_of(
        "g (float[-1,3] x) => (float[1,7] y) <float[1,9] t> { t = Sin(x)  y = Cos(t) }"
    )
    result = portable(model)
    assert helper.printable_type(result.graph.output[0].type) == "FLOAT, ?x3"
    assert runtime_outputs(result, {"x": normal(5, 3)})[0].shape == (5, 3)


def test_initializers_of_an_old_ir_version_are_constants_and_are_listed():
    text = """g (float[3] x, float[3] a, float[3] b) => (float[3] y, float[3] k) {
        k = Add(a, b)  y = Mul(x, k) }"""
    model = model_of(text, opset=8, a=normal(3), b=normal(3, seed=1))
    model.ir_version = 3
    result = portable(model)
    assert result.ir_version == 3 and "Add" not in op_types(result)
    same_answers(result, model, {"x": normal(3, seed=2)})


@pytest.mark.parametrize("domain", ["", "com.example"])
def test_unknown_operators_pass_through_and_are_not_merged(domain):
    model = model_of(
        """g (float[3] x) => (float[3] y) <float[3] a> {
            i = Identity(x)  a, , c = Mystery<mode = "k">(i, , x)
            b, , d = Mystery<mode = "k">(i, , x)
            y = Add(a, b) }"""
    )
    model.opset_import.add(domain="com.example", version=2)
    for node in model.graph.node[1:3]:
        node.domain = domain
    loaded = load_model(model)
    result = export_model(import_graph(loaded, for_export=True), loaded)
    assert op_types(result) == ["Mystery", "Mystery", "Add"]
    for node, original in zip(result.graph.node, model.graph.node[1:3]):
        original.input[0] = "x"
        assert node == original
    assert result.opset_import == model.opset_import


def test_a_convolution_after_an_unknown_operator_is_still_optimized():
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) {
        u = custom.Thing(x)  c = Conv(u, w)  y = BatchNormalization(c, k, k, k, k) }"""
    model = model_of(text, w=normal(2, 2, 1, 1), k=np.float32([1, 2]))
    model.opset_import.add(domain="custom", version=1)
    assert op_types(portable(model)) == ["Thing", "Conv"]


def test_stale_shapes_inside_branches_are_not_believed():
    model = model_of(
        """g (float[n] x, float[m] z, bool c) => (int64[1] y) {
            r = If(c) <then_branch = a () => (float[1] p) { p = Neg(x) },
                       else_branch = b () => (float[1] q) { q = Neg(z) }>
            y = Shape(r) }"""
    )
    assert op_types(portable(model)) == ["If", "Shape"]


def test_a_subgraph_reads_a_removed_alias_and_reuses_an_outer_name():
    model = model_of(
        """g (float[2] x, int64 n) => (float[2] y, float[2] late) {
            alias = Identity(x)
            y = Loop(n, , x) <body = body (int64 i, bool c, float[2] s) => (bool d, float[2] late) {
                d = Identity(c)  late = Add(s, alias) }>
            late = Sin(y) }"""
    )
    same_answers(portable(model), model, {"x": normal(2), "n": np.array(3)})


def test_functions_are_inlined_unless_a_subgraph_calls_them():
    functions = """
        <domain: "local", opset_import: ["": 21]> twice (a) => (b) { t = Sin(a)  b = Add(t, t) }
        <domain: "local", opset_import: ["": 21]> inner (a) => (b) { b = Cos(a) }"""
    model = model_of(
        """g (float[2] x, int64 n) => (float[2] y) {
            p = local.twice(x)  q = local.twice(p)
            y = Loop(n, , q) <body = body (int64 i, bool c, float[2] s) => (bool d, float[2] r) {
                d = Identity(c)  r = local.inner(s) }> }"""
        + functions
    )
    model.opset_import.add(domain="local", version=1)
    result = portable(model)
    assert [function.name for function in result.functions] == ["inner"]
    same_answers(result, model, {"x": normal(2), "n": np.array(2)})


@pytest.mark.parametrize("code", [TensorProto.INT8, TensorProto.INT4])
def test_quantized_weights_stay_quantized_however_small(code):
    model = model_of(
        """g (float[2,4] x) => (float[2,4] y) {
            w = DequantizeLinear(q, scale)  p = MatMul(x, w)  y = Mul(p, scale) }""",
        scale=np.float32(0.1),
    )
    model.graph.initializer.append(helper.make_tensor("q", code, [4, 4], integers(-8, 8, 16)))
    result = portable(model)
    assert {x.name: x.data_type for x in result.graph.initializer}["q"] == code
    same_answers(result, model, {"x": normal(2, 4)})


def test_half_precision_and_tied_weights_are_stored_once_as_they_are():
    text = """g (int64[4] i) => (float[4,200] y) {
        w = Cast<to = 1>(half)  e = Gather(w, i)  t = Transpose(w)  y = MatMul(e, t) }"""
    model = model_of(text, half=normal(200, 64, dtype=np.float16))
    assert portable(model).ByteSize() < 1.05 * model.ByteSize()


def test_a_dimension_that_depends_on_data_is_read_from_its_tensor():
    text = """g (float[5] x) => (float[?] y) {
        at = NonZero(x)  count = Shape<start = 1>(at)  twice = Add(count, count)
        y = ConstantOfShape(twice) }"""
    model = model_of(text)
    same_answers(portable(model), model, {"x": np.float32([0, 1, 1, 0, 1])})


def test_optionals_and_sequences_keep_their_types():
    text = """g (float[4] x) => (optional(float[4]) o, seq(float[2]) s) {
        o = Optional(x)  s = SplitToSequence(x, two) }"""
    model = model_of(text, two=np.array(2))
    result = portable(model)
    onnx.checker.check_model(result, full_check=True)
    assert result.graph.output == model.graph.output


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ((B, N, 2, 3), ["Reshape"]),
        ((B * N, 6), ["Reshape"]),
        ((B, 1, N, 6), ["Unsqueeze"]),
    ],
)
def test_reshapes_compute_their_target_only_when_they_must(shape, nodes, opset):
    assert op_types(written(lambda x: build.reshape(x, shape), opset=opset)) == nodes


def test_a_computed_target_needs_an_opset_that_can_keep_a_zero():
    def swapped(x):
        return build.reshape(x, (N, B, 6))

    assert op_types(written(swapped, opset=14)) == ["Shape", "Gather", "Concat", "Reshape"]
    with pytest.raises(InvalidIRError, match="may be 0"):
        written(swapped, opset=13)


def test_a_reshape_is_right_for_an_empty_batch():
    written(lambda x: build.reshape(x, (B, 6 * N)), sizes=[(0, 5, 6), (2, 0, 6)])


@pytest.mark.parametrize("opset", [11, 21])
def test_dimensions_are_computed_exactly(opset):
    values = [B, 7, (N - 9) // 2, dims.minimum(B, N) * 3 + 1, dims.maximum(N - 4, B), (B - N) // N]
    written(lambda x: build.dims_tensor(values), opset=opset)


def test_a_bias_is_written_as_a_vector():
    exported = written(lambda x: build.add(x, build.constant(normal(6))))
    assert [tensor.dims for tensor in exported.graph.initializer] == [[6]]


def normalized(op, *affine):
    return lambda x: op(x, *(build.constant(normal(1, 1, 6, seed=seed)) for seed in affine))


@pytest.mark.parametrize(
    ("make", "fused"),
    [
        (ops.Unary(UnaryFn.GELU), "Gelu"),
        (ops.Unary(UnaryFn.GELU_TANH), "FastGelu"),
        (ops.Unary(UnaryFn.SILU), "QuickGelu"),
        (normalized(ops.LayerNorm(2, 1e-5), 1, 2), "LayerNormalization"),
        (normalized(ops.RMSNorm(2, 1e-5), 1), "SimplifiedLayerNormalization"),
    ],
)
def test_composites_are_spelled_so_that_onnx_runtime_fuses_them(make, fused, tmp_path):
    exported = written(
        lambda x: build.unary(UnaryFn.NEG, make(ops.Unary(UnaryFn.SIN)(x))), opset=14
    )
    assert op_types(saved_by_runtime(exported, tmp_path, "ORT_ENABLE_ALL")) == ["Sin", fused, "Neg"]


def test_what_cannot_be_written_costs_infinity():
    def cost(opset, node):
        model = model_of("g (float[n] x) => (y) { y = Neg(x) }", opset)
        return price(PortableCost(load_model(model)), node)

    x = ops.Input("x", TensorType(DType.F32, (2, 3, 4)))()
    assert cost(11, ops.Softmax(1)(x)) == math.inf > cost(13, ops.Softmax(1)(x))
    assert cost(21, ops.Unary(UnaryFn.ERF)(build.cast(x, DType.F64))) == math.inf
    assert cost(21, ops.Dims((dims.symbol("other"),), ())()) == math.inf
    assert cost(21, ops.Dims((N,), ())()) < math.inf


def test_every_supported_type_is_standard_and_has_a_kernel():
    kernels = onnxruntime.capi._pybind_state.get_all_opkernel_def()
    kernels = [k for k in kernels if k.provider == "CPUExecutionProvider" and not k.domain]
    for op_type in SUPPORT:
        own = [k for k in kernels if k.op_name == op_type]
        for opset in range(7, 24):
            dtypes = [dtype for dtype in DType if Dialect({"": opset}, ()).has(op_type, dtype)]
            if not dtypes:
                continue
            schema = onnx.defs.get_schema(op_type, opset)
            data = schema.inputs[-1 if op_type == "Where" else 0]
            current = [k for k in own if k.version_range[0] <= opset <= k.version_range[1]]
            loadable = {t for k in current for t in k.type_constraints.get(data.type_str, ())}
            for dtype in dtypes:
                name = f"tensor({tensors.type_name(tensors.CODES[dtype])})"
                assert name in data.types, (op_type, opset, dtype)
                runs = name.replace("(float16", "(float") in loadable or not current
                assert runs, (op_type, opset, dtype)


def test_weights_that_the_model_quantizes_are_stored_quantized():
    text = """g (float[2,64] x) => (float[2,64] y) {
        q = QuantizeLinear(w, scale, zero)  d = DequantizeLinear(q, scale, zero)
        y = MatMul(x, d) }"""
    model = model_of(text, w=normal(64, 64), scale=np.float32(0.1), zero=np.int8(0))
    result = portable(model)
    assert op_types(result) == ["DequantizeLinear", "MatMul"]
    same_answers(result, model, {"x": normal(2, 64)})


def test_operators_of_onnx_runtime_are_kept_and_typed_by_their_expansion():
    text = """g (float[n,32] x) => (float[n,4] y, int64[2] s) {
        p = com.microsoft.MatMulNBits<K = 32, N = 4, bits = 4, block_size = 32>(x, w, scales)
        t = Transpose(p)  y = Transpose(t)  s = Shape(t) }"""
    codes = np.arange(64, dtype=np.uint8).reshape(4, 1, 16)
    model = model_of(text, w=codes, scales=normal(4))
    model.opset_import.add(domain="com.microsoft", version=1)
    result = portable(model, {"x": (3, 32)})
    assert op_types(result) == ["MatMulNBits"]
    same_answers(result, model, {"x": normal(3, 32)})
    same_answers(portable(model), model, {"x": normal(5, 32)})
