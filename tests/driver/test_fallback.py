"""What crosses into ONNX Runtime, and what the report says of the nodes that run there."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import satura
from satura.ir.narrow_types import NARROW_TYPES
from support.expansions import normal
from support.results import assert_runs_as, model_of

OPSETS = '"": 25, "com.microsoft": 1, "acme": 1'
FLOATS = ["bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"]
IN_ONNX_RUNTIME = [*FLOATS, "float8e8m0", "int4", "uint4", "int2", "uint2"]


def code(name):
    return TensorProto.DataType.Value(name.upper())


def values(name, shape=(3, 3)):
    """Each is exact in the type. An odd count leaves a packed byte half full."""
    exact = [0.5, 1, 4, 2] if "float" in name else [1, 0, 1] if name[0] == "u" else [-2, 1, -1, 0]
    return np.resize(np.float32(exact), shape).astype(helper.tensor_dtype_to_np_dtype(code(name)))


def assert_identical(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape, got.tolist()) == (want.dtype, want.shape, want.tolist())


def listed(result):
    return [(entry["node"], entry["op_type"]) for entry in result.report["fallback"]]


@pytest.mark.parametrize("type", NARROW_TYPES)
def test_narrow_types_are_packed_as_onnx_packs_them(type):
    narrow, name = NARROW_TYPES[type], type.removeprefix("tensor(").removesuffix(")")
    array = values(name).T
    assert (narrow.code, narrow.numpy) == (code(name), array.dtype)
    stored = onnx.numpy_helper.from_array(array).raw_data
    assert narrow.packed(array) == stored and narrow.stored_bytes(9) == len(stored)
    assert_identical([narrow.unpacked(stored, 9)], [array.ravel()])


@pytest.mark.parametrize("name", IN_ONNX_RUNTIME)
def test_inputs_weights_and_outputs_may_be_narrow(name, tmp_path):
    model = model_of(
        f"""g ({name}[n, 3] q, float[n, 3] x) => (float[n, 3] y, {name}[n, 3] r, {name}[3] w) {{
            a = Cast <to = 1> (q)
            b = Cast <to = 1> (w)
            c = Add(a, b)
            y = Mul(c, x)
            r = Cast <to = {code(name)}> (x)
        }}""",
        OPSETS,
        w=values(name, 3),
    )
    result = satura.optimize(model)
    assert result.report["verification"]["passed"] is True
    result.save(tmp_path)
    for session in result.session(), satura.load(tmp_path).session():
        for rows in 3, 0:
            q = values(name, (3, rows)).T
            x = values(name, (rows, 3)).astype(np.float32)
            y = (q.astype(np.float32) + values(name, 3).astype(np.float32)) * x
            expected = [y, x.astype(q.dtype), values(name, 3)]
            assert_identical(session.run(None, {"q": q, "x": x}), expected)
    with pytest.raises(satura.InputError, match="'q' must be"):
        session.run(None, {"q": np.zeros((0, 3), np.uint8), "x": x})


@pytest.mark.parametrize("name", FLOATS[1:])
def test_a_narrow_value_is_read_again_after_native_code(name):
    model = model_of(
        f"""g (float[3, 3] x) => (float[3, 3] y) <float scale = {{0.25}}> {{
            q = QuantizeLinear <output_dtype = {code(name)}> (x, scale)
            a = DequantizeLinear(q, scale)
            most = ReduceMax <keepdims = 0> (a)
            y = DequantizeLinear(q, most)
        }}""",
        OPSETS,
    )
    result, x = satura.optimize(model, verify=False), normal(3, 3)
    assert [node for node, _ in listed(result)] == ["q", "a", "y"]
    expected = ReferenceEvaluator(model).run(None, {"x": x})
    assert_identical(result.session().run(None, {"x": x}), expected)


@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn", "int4"])
def test_narrow_values_pass_beside_strings_and_sequences(name, tmp_path):
    model = model_of(
        f"""g (string[3] text, {name}[3] q) => ({name}[3] r, seq(float[3]) items) {{
            numbers = Cast <to = 1> (text)
            r = Cast <to = {code(name)}> (numbers)
            a = Cast <to = 1> (q)
            items = SequenceConstruct(a, numbers)
        }}""",
        OPSETS,
    )
    onnx.save(model, tmp_path / "model.onnx")
    feeds = {"text": np.array(["1", "-2", "3"]), "q": (q := values(name, 3))}
    result = satura.optimize(tmp_path / "model.onnx", sample_inputs=feeds)
    assert result.report["verification"]["oracle"] == "ONNX Runtime"
    r, items = result.session().run(None, feeds)
    numbers = np.float32([1, -2, 3])
    assert_identical([r, *items], [numbers.astype(q.dtype), q.astype(np.float32), numbers])


def test_native_bfloat16_crosses_both_ways():
    model = model_of(
        """g (float[3] x) => (float[3] y) {
            half = Cast <to = 16> (x)
            q = Cast <to = 19> (half)
            back = Cast <to = 16> (q)
            y = Cast <to = 1> (back)
        }""",
        OPSETS,
    )
    assert_runs_as(satura.optimize(model).session(), model, x=normal(3))


def test_no_cut_is_made_at_a_value_of_unknown_type():
    model = model_of(
        """g (float[2, 4] x) => (float[2, 4] y) <float[2, 4] known> {
            total = ReduceSum <keepdims = 0> (x)
            untyped = com.microsoft.SampleOp(total)
            known = Add(untyped, x)
            native = Sin(known)
            y = Mul(native, untyped)
        }""",
        OPSETS,
    )
    result = satura.optimize(model)
    assert [node for node, _ in listed(result)] == ["untyped", "known", "y"]
    assert_runs_as(result.session(), model, x=normal(2, 4))


def test_float4_weights_are_native_and_float4_values_run_nowhere():
    w = values("float4e2m1", 3)
    text = """g (float[3] x) => (float[3] y) <float s = {2}> {
        a = DequantizeLinear(w, s)
        y = Add(a, x)
    }"""
    session = satura.optimize(model_of(text, OPSETS, w=w), fallback=False).session()
    x = normal(3)
    assert_identical(session.run(None, {"x": x}), [w.astype(np.float32) * 2 + x])

    text = "g (float[3] x) => (float[3] y) { q = Cast <to = 23> (x)  y = Cast <to = 1> (q) }"
    result = satura.optimize(model_of(text, OPSETS))
    assert [entry["runs"] for entry in result.report["fallback"]] == [False, False]
    with pytest.raises(satura.UnsupportedError, match="neither satura nor ONNX Runtime"):
        result.session().run(None, {"x": x})


@pytest.mark.parametrize(
    "nodes",
    [
        "a = com.microsoft.SampleOp(x)  [odd] b = acme.Mystery(a)  y = Neg(b)",
        "s = ReduceSum <keepdims=0> (x) a = com.microsoft.SampleOp(s) [odd] y = acme.Mystery(a)",
        """y = If(c) <
            then_branch = t () => (float[3] a) { a = com.microsoft.SampleOp(x) },
            else_branch = e () => (float[3] b) { [odd] b = acme.Mystery(x) }>""",
    ],
)
def test_a_node_that_nothing_can_run_is_not_said_to_run(nodes):
    model = model_of(f"g (bool c, float[3] x) => (float[3] y) {{ {nodes} }}", OPSETS)
    report = satura.optimize(model).report
    runs = {entry["node"]: entry["runs"] for entry in report["fallback"]}
    assert runs["a"] and [node for node in runs if not runs[node]] == ["odd"]
    (message,) = (x["message"] for x in report["missed"] if x["nodes"] == ["odd"])
    assert "cannot be run" in message and "runs in" not in message


def test_fallback_is_not_advised_where_it_cannot_help():
    model = model_of("g (float[3] x) => (float[3] y) { y = acme.Mystery(x) }", OPSETS)
    with pytest.raises(satura.UnsupportedError, match="ONNX Runtime cannot run it") as refusal:
        satura.optimize(model, fallback=False)
    assert "allow fallback" not in str(refusal.value)


def collecting(count, position):
    """A loop that puts `count` items into a sequence, or for None as many as its input says."""
    given, constant = (", int64 n", "") if count is None else ("", f", int64 n = {{{count}}}")
    return model_of(
        f"""g (float[2] x{given}) => (float[k] y)
            <bool yes = {{1}}, int64 front = {{0}}{constant}> {{
            [start] none = SequenceEmpty()
            [loop] items = Loop(n, yes, none) <
                body = b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {{
                    d = Identity(c)
                    f = Cast <to = 1> (i)
                    a = Add(x, f)
                    b = Neg(a)
                    t = SequenceInsert(s, b{position})
                }}>
            [join] y = ConcatFromSequence <axis = 0> (items)
        }}"""
    )


def test_a_long_loop_that_appends_is_native():
    model = collecting(None, "")
    session = satura.optimize(model, fallback=False).session()
    assert_runs_as(session, model, x=normal(2), n=np.array(900))


def test_a_loop_too_long_to_write_out_is_listed():
    model = collecting(900, ", front")
    assert [node for node, _ in listed(satura.optimize(model))] == ["start", "loop", "join"]


def test_what_falls_back_on_first_use_is_listed_then(tmp_path):
    model, feeds = collecting(None, ", front"), {"x": normal(2), "n": np.array(900)}
    result = satura.optimize(model, verify=False)
    result.save(tmp_path)
    for each in result, satura.load(tmp_path):
        assert listed(each) == []
        assert_runs_as(each.session(), model, **feeds)
        assert {node for node, _ in listed(each)} == {"start", "loop", "join"}
    session = satura.optimize(model, verify=False, fallback=False).session()
    assert_runs_as(session, model, x=normal(2), n=np.array(3))
    with pytest.raises(satura.UnsupportedError, match=r"'loop' \(Loop\) has no native code"):
        session.run(None, feeds)
