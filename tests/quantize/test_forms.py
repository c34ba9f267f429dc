"""What each kind of quantization writes, and that ONNX Runtime and native code both run it."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import satura
from support.quantizing import deployed, distance, normal, perceptron, rows
from support.results import model_of, reference

#: The option, whether samples are given, and the error to expect of a layer or two.
WAYS = {
    "dynamic": ("int8", False, 0.03),
    "static": ("int8", True, 0.03),
    "int4": ("int4", False, 0.15),
}
every_way = pytest.mark.parametrize("way", WAYS)


def quantized(model, way, feeds, native=False, **options):
    """Checks all that every result promises."""
    mode, is_calibrated, bound = WAYS[way]
    samples = feeds if is_calibrated else None
    result = satura.optimize(model, quantize=mode, sample_inputs=samples, native=native, **options)
    assert result.report["verification"]["passed"] and not result.report["fallback"]
    onnx.checker.check_model(result.onnx, full_check=True)
    assert {node.domain for node in result.onnx.graph.node} == {""}
    stored = {x.name for x in model.graph.initializer}
    assert list(result.onnx.graph.input) == [x for x in model.graph.input if x.name not in stored]
    assert list(result.onnx.graph.output) == list(model.graph.output)
    answers = [deployed(result.onnx, feeds)]
    answers += [result.session().run(None, feeds)] if native else []
    for outputs in answers:
        for got, want in zip(outputs, reference(model, feeds), strict=True):
            assert got.dtype == want.dtype and 0 < distance(got, want) < bound
    return result


def operators(result):
    return Counter(result.report["after"]["operators"])


def large_weights(result, least):
    sizes = ((x.data_type, int(np.prod(x.dims))) for x in result.onnx.graph.initializer)
    return sorted((onnx.TensorProto.DataType.Name(t), n) for t, n in sizes if n >= least)


@pytest.mark.parametrize(
    ("way", "before", "after", "operator", "type"),
    [
        ("dynamic", 9, 11, "MatMulInteger", "INT8"),
        ("dynamic", 18, 18, "MatMulInteger", "INT8"),
        ("static", 11, 13, "QuantizeLinear", "INT8"),
        ("int4", 11, 21, "DequantizeLinear", "INT4"),
    ],
)
def test_a_perceptron_gets_small_weights_and_the_opset_that_they_need(
    way, before, after, operator, type
):
    result = quantized(perceptron(before), way, rows(40), native=True)
    outcome = result.report["quantization"]
    assert (outcome["opset_before"], outcome["opset_after"]) == (before, after)
    assert result.onnx.opset_import[0].version == after
    assert operators(result)[operator] == outcome["quantized_layers"] == 2
    assert large_weights(result, 1000) == [(type, 24 * 48), (type, 64 * 48)]
    share = result.report["after"]["weight_bytes"] / result.report["before"]["weight_bytes"]
    assert share < (0.18 if way == "int4" else 0.32)
    assert result.session().run(None, rows(0))[0].shape == (0, 24)


def test_a_dynamic_row_does_not_depend_on_its_batch():
    portable = satura.optimize(perceptron(), quantize="int8", native=False).onnx
    x = rows(3)["x"] * np.float32([[1], [1000], [0]])
    (together,) = deployed(portable, {"x": x})
    for row, want in zip(x, together):
        np.testing.assert_allclose(deployed(portable, {"x": row[None]})[0][0], want, 1e-5, 1e-5)


@pytest.mark.parametrize("way", ["dynamic", "static"])
def test_the_largest_products_do_not_saturate_in_onnx_runtime(way):
    model = model_of(
        """g (float[1, 32, 6, 6] x) => (float[1, 8] y) {
            c = Conv(x, w)  d = Conv <group = 32> (c, depthwise)  f = Flatten(d)  y = MatMul(f, v)
        }""",
        w=np.ones((32, 32, 3, 3), "f"),
        depthwise=np.ones((32, 1, 3, 3), "f"),
        v=np.ones((128, 8), "f"),
    )
    quantized(model, way, {"x": 100 + normal(1, 32, 6, 6)})


@every_way
def test_every_attribute_of_gemm(way):
    model = model_of(
        """g (float[50, n] x, float[n, 1] c) => (float[n, 20] y) {
            y = Gemm <transA = 1, transB = 1, alpha = 0.5, beta = 3.0> (x, w, c)
        }""",
        w=normal(20, 50),
    )
    quantized(model, way, {"x": normal(50, 9), "c": normal(9, 1)})


def residual_network(shape="n, 3, h, w"):
    return model_of(
        f"g (float[{shape}] x) => (float[{shape[0]}, 10] y)"
        """<float zero = {0}, float six = {6}> {
            a = Conv <pads = [1, 1, 1, 1]> (x, stem)
            b = BatchNormalization(a, scale, shift, shift, scale)
            c = Relu(b)
            d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
            e = Conv <pads = [1, 1, 1, 1], group = 32> (d, depthwise)
            f = Clip(e, zero, six)
            i = Conv <pads = [1, 1, 1, 1]> (f, dense, shift)
            j = Add(i, d)
            k = Relu(j)
            l = GlobalAveragePool(k)
            m = Flatten(l)
            y = Gemm(m, head, bias)
        }""",
        stem=normal(32, 3, 3, 3, scale=0.3),
        scale=1 + normal(32, seed=1) ** 2,
        shift=normal(32, scale=0.2),
        depthwise=normal(32, 1, 3, 3, scale=0.5),
        dense=normal(32, 32, 3, 3, scale=0.05),
        head=normal(32, 10),
        bias=normal(10),
    )


def test_a_static_network_is_bytes_from_end_to_end(tmp_path):
    result = quantized(residual_network(), "static", {"x": normal(2, 3, 12, 12)}, native=True)
    assert not operators(result).keys() & {"BatchNormalization", "Relu", "Clip", "Mul"}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(result.onnx.SerializeToString(), options)
    fused = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (3, 1, 1)
    assert (fused["QuantizeLinear"], fused["DequantizeLinear"]) == (1, 0)


def test_a_dynamic_network_multiplies_bytes_in_its_deep_layers():
    model = residual_network("2, 3, 12, 12")
    result = quantized(model, "dynamic", {"x": normal(2, 3, 12, 12)}, native=True)
    assert (operators(result)["ConvInteger"], operators(result)["Conv"]) == (1, 2)


def test_int4_leaves_convolutions_and_says_so():
    result = quantized(residual_network(), "int4", {"x": normal(1, 3, 8, 8)})
    assert [x["op_type"] for x in result.report["quantization"]["float_layers"]] == ["Conv"] * 3


def test_a_residual_stream_stays_float_and_readers_share_their_bytes():
    model = model_of(
        """g (float[n, 64] x) => (float[n, 64] y) {
            q = MatMul(x, wq)  k = MatMul(x, wk)  p = Mul(q, k)  y = Add(p, x)
        }""",
        wq=normal(64, 64, scale=0.1),
        wk=normal(64, 64, seed=1, scale=0.1),
    )
    graph = quantized(model, "static", rows(50)).onnx.graph
    assert [node.op_type for node in graph.node].count("QuantizeLinear") == 1
    assert graph.node[-1].op_type == "Add" and "x" in graph.node[-1].input


@pytest.mark.parametrize("way", ["dynamic", "static"])
def test_a_few_huge_channels_of_a_product_are_smoothed(way):
    sizes = np.where(np.arange(64) % 30, 1, 200).astype("f")
    model = model_of(
        "g (float[n, 64] x) => (float[n, 32] y) { y = MatMul(x, w) }",
        w=normal(64, 32) / sizes[:, None],
    )
    quantized(model, way, {"x": rows(100)["x"] * sizes})


def test_uneven_channels_between_convolutions_are_equalized():
    sizes = np.where(np.arange(16) % 8, 1, 30).astype("f")
    model = model_of(
        """g (float[1, 8, 9, 9] x) => (float[1, 16, 9, 9] y) {
            a = Conv(x, w, b)  r = Relu(a)  y = Conv <group = 2> (r, v)
        }""",
        w=normal(16, 8, 1, 1) * sizes[:, None, None, None],
        b=sizes,
        v=normal(16, 8, 1, 1, seed=1) / sizes[:8, None, None],
    )
    quantized(model, "static", {"x": normal(1, 8, 9, 9)})


def test_dead_filters_keep_their_bias():
    w = normal(8, 8, 1, 1) * np.float32([1, 1e-20, 0, 1] * 2)[:, None, None, None]
    model = model_of(
        "g (float[1, 8, 5, 5] x) => (float[1, 8, 5, 5] y) { y = Conv(x, w, b) }",
        w=w,
        b=np.full(8, 50, "f"),
    )
    quantized(model, "static", {"x": normal(1, 8, 5, 5)})


@every_way
@pytest.mark.parametrize("head", ["t = Transpose(table)", "t = Identity(copy)"])
def test_a_tied_embedding_is_stored_once(way, head):
    table = normal(300, 32)
    model = model_of(
        f"""g (int64[n] ids) => (float[n, 300] y) {{
            e = Gather(table, ids)  h = Tanh(e)  {head}  y = MatMul(h, t)
        }}""",
        table=table,
        copy=table.T,
    )
    result = quantized(model, way, {"ids": np.arange(0, 300, 7)}, native="table" in head)
    assert large_weights(result, 1000) == [("INT8", table.size)]


@every_way
def test_float16_keeps_its_interface(way):
    model = model_of(
        """g (float16[n, 64] x) => (float16[n, 24] y) {
            a = MatMul(x, w)  h = Tanh(a)  y = Gemm(h, v, b)
        }""",
        w=normal(64, 48, scale=0.1).astype("e"),
        v=normal(48, 24).astype("e"),
        b=normal(24).astype("e"),
    )
    quantized(model, way, {"x": rows(20)["x"].astype("e")}, native=True)


@every_way
def test_layers_in_branches(way):
    model = model_of(
        """g (float[n, 64] x, bool c) => (float[n, 32] y) {
            y = If(c) <
                then_branch = a () => (float[n, 32] t) { t = MatMul(x, w) },
                else_branch = b () => (float[n, 32] e) { p = MatMul(x, w)  e = MatMul(p, inner) }>
        }""",
        '"": 12',
        w=normal(64, 32),
    )
    inner = onnx.numpy_helper.from_array(normal(32, 32), "inner")
    model.graph.node[0].attribute[1].g.initializer.append(inner)
    result = quantized(model, way, {**rows(9), "c": np.array(False)}, native=True)
    assert result.report["quantization"]["quantized_layers"] == 3
    assert result.onnx.ByteSize() < 0.6 * model.ByteSize()


def test_a_tied_embedding_in_a_branch():
    model = model_of(
        """g (int64[n] ids, bool c) => (float[n, 300] y) {
            y = If(c) <
                then_branch = a () => (float[n, 300] t) {
                    e = Gather(table, ids)  head = Transpose(table)  t = MatMul(e, head)
                },
                else_branch = b () => (float[n, 300] o) { o = Gather(other, ids) }>
        }""",
        table=normal(300, 32),
        other=normal(300, 300),
    )
    result = quantized(model, "int4", {"ids": np.arange(9), "c": np.array(True)})
    assert result.onnx.ByteSize() < 0.3 * model.ByteSize()


def test_a_model_of_ir_version_3_gains_no_input():
    model = perceptron(8)
    model.ir_version = 3
    for x in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    quantized(model, "static", rows(20))


def test_external_data_in_and_out(tmp_path, monkeypatch, capfd):
    onnx.save(perceptron(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    monkeypatch.chdir(tmp_path)
    result = satura.optimize("m.onnx", quantize="int4", external_data=True)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["m.data", "m.onnx"]
    assert capfd.readouterr() == ("", "")
    assert "model.onnx.data" in result.save("out")
    loaded, feeds = satura.load("out"), rows(5)
    assert loaded.report["quantization"] == result.report["quantization"]
    assert distance(loaded.session().run(None, feeds), reference(loaded.onnx, feeds)) < 1e-5
