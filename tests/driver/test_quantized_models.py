"""Quantized models through the whole pipeline: they stay small, stay in bytes, and stay right."""

import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, reference

import satura
from support.expansions import Fixed, integers, normal, one_node
from support.results import assert_runs_as, model_of

SEEDS = range(int(os.environ.get("SATURA_TEST_SEEDS", 14)))
#: Each leaves out more of the algorithms that cost would otherwise choose.
LADDER = [
    "byte-conv-in-floats",
    "byte-conv-in-words",
    "conv-split",
    "depthwise-in-bytes",
    "integer-conv-direct",
]


def compiled(model, **options):
    result = satura.optimize(model, fallback=False, **options)
    assert result.report["verification"]["passed"] and not result.report["rejected_rules"]
    return result


def stored(result, folder):
    """The types of the tensors that kernels store."""
    result.save(folder)
    heads = (x for x in (folder / "loops.txt").read_text().splitlines() if x.startswith("kernel "))
    return [head.partition("-> out: ")[2].partition("[")[0] for head in heads]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_convolutions_of_bytes_are_exact(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def draw(dtype, *shape, spread=255):
        middle = 128 * (dtype is np.uint8)
        return rng.normal(middle, spread / 4, shape).clip(middle - 128, middle + 127).astype(dtype)

    rank, groups = pick(1, 2, 2, 2, 3), pick(1, 1, 1, 2, 16)
    inner, outer = (1, 1) if groups == 16 else (pick(1, 3, 8, 20, 32), pick(1, 7, 16, 40))
    kernel = pick([3] * rank, [3] * rank, [1] * rank, rng.integers(1, 5, rank).tolist())
    attributes = {"group": groups, "pads": rng.integers(0, 3, 2 * rank).tolist()}
    attributes |= pick({}, {}, {"strides": [2] * rank}, {"dilations": [2] * rank})
    left, right = pick(np.uint8, np.int8), pick(np.int8, np.int8, np.uint8)
    w = draw(right, groups * outer, inner, *kernel, spread=pick(40, 130, 400))
    middle = right(128 * (right is np.uint8))
    zeros = pick(middle, middle, draw(right), draw(right, len(w)))
    zero = pick(Fixed(np.iinfo(left).min, left), Fixed(draw(left)), draw(left))
    x = draw(left, 2, groups * inner, *rng.integers(7, 15, rank))
    model, feeds = one_node("ConvInteger", x, Fixed(w), zero, Fixed(zeros), **attributes)
    if pick(False, True):
        for axis in 0, *range(2, x.ndim):
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"

    # The reference takes one zero point, so the filters are centred for it.
    offsets = np.reshape(zeros, (-1, *[1] * (rank + 1)))
    centred = np.float64(x) - getattr(zero, "value", zero), np.float64(w) - offsets
    plain, operands = one_node("Conv", *centred, **attributes)
    (expected,) = reference.ReferenceEvaluator(plain).run(None, operands)
    disable = LADDER[: rng.integers(len(LADDER) + 1)]
    result = satura.optimize(model, fallback=False, verify=False, disable=disable)
    np.testing.assert_array_equal(result.session().run(None, feeds)[0], expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("size", ["1, 16, 24, 24", "n, 16, h, w"])
def test_activations_stay_bytes_between_layers(dtype, size, tmp_path):
    def requantized(name, value):
        return f"""{name}_q = QuantizeLinear({value}, step, zero)
                   {name} = DequantizeLinear({name}_q, step, zero)"""

    shapes = {"dense": (32, 16, 3, 3), "taps": (32, 1, 3, 3), "points": (32, 32, 1, 1)}
    weights = {name: integers(-90, 90, *shape, dtype=np.int8) for name, shape in shapes.items()}
    filters = "".join(f"{x}_w = DequantizeLinear<axis = 0>({x}, scales)\n" for x in shapes)
    model = model_of(
        f"""g (float[{size}] x) => (float[?, 32, ?, ?] y) {{
            {filters}
            {requantized("image", "x")}
            first = Conv<pads = [1, 1, 1, 1]>(image, dense_w, bias)
            rectified = Relu(first)
            {requantized("a", "rectified")}
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            {requantized("b", "pooled")}
            second = Conv<pads = [1, 1, 1, 1], group = 32>(b, taps_w, bias)
            {requantized("c", "second")}
            third = Conv(c, points_w, bias)
            {requantized("d", "third")}
            total = Add(d, b)
            {requantized("y", "total")}
        }}""",
        **weights,
        scales=np.abs(normal(32)) / 900 + np.float32(1e-3),
        bias=normal(32) / 4,
        step=np.float32(0.043),
        zero=dtype(np.iinfo(dtype).min + 101),
    )
    result = compiled(model, sample_shapes={"x": (1, 16, 24, 24)})
    used = {name for name, rule in result.report["rules"].items() if rule["used"]}
    assert {"quantized-conv", "requantize-product"} <= used
    target = satura.optimize(
        model, target="x86-64-icelake", verify=False, sample_shapes={"x": (1, 16, 24, 24)}
    )
    types = stored(target, tmp_path / "vnni")
    assert len(types) <= 8 and set(types[:-1]) == {"u8"}, types


def decoder_head(table, lookup, dequantize=""):
    """An embedding, a layer and a product with the same embedding."""
    return model_of(
        f"""g (int64[1, n] ids) => (float[1, n, 2000] y) {{
            {dequantize}
            rows = Gather({lookup}, ids)
            hidden = Tanh(rows)
            columns = Transpose({lookup})
            y = MatMul(hidden, columns)
        }}""",
        **table,
    )


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 4), (np.float16, 2), (ml_dtypes.bfloat16, 2)]
)
def test_a_tied_embedding_is_stored_once_in_the_bits_that_it_needs(dtype, size):
    table = normal(2000, 256, dtype=dtype).astype(np.float32)
    model = decoder_head({"table": table}, "table")
    result = compiled(model, sample_shapes={"ids": (1, 1)})
    assert result.report["native"]["weight_bytes"] < 1.1 * size * table.size
    assert_runs_as(result.session(), model, ids=np.array([[-2000, 1999, 17, -1]]))
    with pytest.raises(satura.InputError):
        result.session().run(None, {"ids": np.array([[2000]])})


@pytest.mark.parametrize(("dtype", "bits"), [(ml_dtypes.int4, 4), (np.uint8, 8)])
@pytest.mark.parametrize("tokens", [1, 4000])
def test_block_weights_stay_packed_however_many_rows_there_are(dtype, bits, tokens):
    table = {
        "codes": integers(0, 256, 2000, 256).astype(dtype),
        "scales": normal(2000, 8) / 2**bits,
    }
    dequantize = "table = DequantizeLinear<axis = 1, block_size = 32>(codes, scales)"
    model = decoder_head(table, "table", dequantize)
    model.opset_import[0].version, model.ir_version = 21, 10
    options = {"verify": False, "sample_shapes": {"ids": (1, tokens)}, "fallback": False}
    result = satura.optimize(model, **options)
    # A table this small may be stored twice.
    assert result.report["native"]["weight_bytes"] < 2 * 2000 * (256 * bits / 8 + 40)
    for count in 1, 2, 9:
        assert_runs_as(result.session(), model, ids=integers(0, 2000, 1, count))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("block", [0, 32])
def test_weights_that_alone_are_quantized_stay_small(dtype, block):
    scales = normal(*([8, 512] if block else [512]), dtype=dtype) / dtype(1000)
    dequantize = helper.make_node(
        "DequantizeLinear", ["w", "s"], ["m"], axis=int(not block), block_size=block
    )
    model, _ = one_node("MatMul", normal(3, 256, dtype=dtype), Fixed(0))
    model.graph.node[0].input[1] = "m"
    model.graph.node.insert(0, dequantize)
    weights = {"w": integers(-128, 128, 256, 512, dtype=np.int8), "s": scales}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    assert compiled(model).report["native"]["weight_bytes"] < 1.2 * 256 * 512
