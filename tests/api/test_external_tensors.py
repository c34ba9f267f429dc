"""Tensors in other files, in each place where a model may hold one, from loading to saving."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import satura
from support.expansions import normal
from support.results import assert_same, model_of, reference

WEIGHT = np.zeros((40, 30), np.float32)
WEIGHT[::3, ::7] = normal(14, 5)
PRODUCT = "g (float[2, 40] x) => (float[2, 30] y) { y = MatMul(x, w) }"
BRANCH = """g (float[2, 40] x, bool c) => (float[2, 30] y) {
    y = If(c) <
        then_branch = a () => (float[2, 30] t) { t = MatMul(x, w) },
        else_branch = b () => (float[2, 30] e) <int64[2] s = {2, 30}> { e = ConstantOfShape(s) }>
}"""


def holding(place, is_sparse):
    """A model with WEIGHT in that place, and the tensors that store it."""
    model = model_of(BRANCH if place == "branch" else PRODUCT)
    graph = model.graph.node[0].attribute[0].g if place == "branch" else model.graph
    indices = np.flatnonzero(WEIGHT)
    tensor = numpy_helper.from_array(WEIGHT.flat[indices] if is_sparse else WEIGHT, "w")
    if is_sparse:
        tensor = helper.make_sparse_tensor(tensor, numpy_helper.from_array(indices), WEIGHT.shape)
    if place == "constant":
        key = "sparse_value" if is_sparse else "value"
        graph.node.insert(0, helper.make_node("Constant", [], ["w"], **{key: tensor}))
        tensor = getattr(graph.node[0].attribute[0], "sparse_tensor" if is_sparse else "t")
    else:
        tensors = graph.sparse_initializer if is_sparse else graph.initializer
        tensors.append(tensor)
        tensor = tensors[-1]
    return model, [tensor.values, tensor.indices] if is_sparse else [tensor]


def move_out(tensors, folder, keys):
    """With an offset, other data lies before and after each."""
    for number, tensor in enumerate(tensors):
        margin = b"\xff" * 72 * ("offset" in keys)
        (folder / f"{number}.bin").write_bytes(margin + tensor.raw_data + margin)
        entries = {"location": f"{number}.bin", "offset": 72, "length": len(tensor.raw_data)}
        for key in "location", *keys:
            tensor.external_data.add(key=key, value=str(entries[key]))
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL


@pytest.mark.parametrize("keys", [(), ("offset",), ("offset", "length")])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("place", ["main", "constant", "branch"])
def test_external_tensors_load_verify_and_save(tmp_path, place, is_sparse, keys):
    model, tensors = holding(place, is_sparse)
    move_out(tensors, tmp_path, keys)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    result = satura.optimize(tmp_path / "model.onnx")
    assert result.report["verification"]["passed"] is True
    result.save(tmp_path / "out")
    for path in tmp_path.glob("*.bin"):
        path.unlink()
    feeds = {"x": normal(2, 40)} | ({"c": np.array(True)} if place == "branch" else {})
    saved = satura.load(tmp_path / "out")
    onnx.checker.check_model(saved.onnx)
    for outputs in saved.session().run(None, feeds), reference(saved.onnx, feeds):
        assert_same(outputs, [feeds["x"] @ WEIGHT])


@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.FLOAT8E5M2, TensorProto.COMPLEX64])
def test_a_missing_length_follows_from_the_type(tmp_path, code):
    value = np.arange(5).astype(helper.tensor_dtype_to_np_dtype(code))
    model = model_of("g () => (float[5] y) { y = Identity(w) }", '"": 21', w=value)
    model.graph.output[0].type.tensor_type.elem_type = code
    move_out(model.graph.initializer, tmp_path, ["offset"])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (stored,) = satura.optimize(tmp_path / "model.onnx", native=False).onnx.graph.initializer
    assert numpy_helper.to_array(stored).tolist() == value.tolist()
