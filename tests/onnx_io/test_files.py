"""Reading and writing the files that people have."""

import io
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from satura.ir.errors import LimitError, ModelError
from satura.onnx_io import Limits, import_graph, load_model, save_model, saving, to_proto
from support.expansions import normal, runtime_outputs
from support.portable import model_of, op_types, portable, same_answers

FEED = {"x": normal(2, 40)}


def linear():
    text = "g (float[2,40] x) => (float[2,30] y) { p = MatMul(x, w)  y = Add(p, b) }"
    return model_of(text, w=normal(40, 30), b=normal(30))


def stored_outside(folder, location="weights.bin", **entries):
    """The path of a model whose `w` claims to be at `location`; the data is in weights.bin."""
    model = linear()
    tensor = model.graph.initializer[0]
    folder.mkdir(exist_ok=True)
    (folder / "weights.bin").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_paths_bytes_and_protos_give_the_same_model(tmp_path):
    model, path = linear(), tmp_path / "модель 1.onnx"
    data = model.SerializeToString()
    path.write_bytes(data)
    for source in model, data, memoryview(data), path, str(path):
        assert to_proto(load_model(source)) == model
    assert model.SerializeToString() == data


@pytest.mark.parametrize("external", [False, True])
def test_every_kind_of_weight_is_saved_as_onnx_reads_it(tmp_path, external):
    model = linear()
    model.graph.initializer.extend(
        [
            helper.make_tensor("nibbles", TensorProto.INT4, [3, 999], np.arange(2997) % 8),
            helper.make_tensor("words", TensorProto.STRING, [2], [b"a", "é".encode()]),
            helper.make_tensor("half", TensorProto.BFLOAT16, [2], [1.5, -2]),
            numpy_helper.from_array(np.zeros((0, 3), np.float32), "empty"),
            numpy_helper.from_array(np.array(True), "flag"),
        ]
    )
    files = save_model(load_model(model), tmp_path / "m.onnx", external)
    assert files == sorted(path.name for path in tmp_path.iterdir())
    assert ("m.onnx.data" in files) == external
    for copy in onnx.load(tmp_path / "m.onnx"), to_proto(load_model(tmp_path / "m.onnx")):
        read = {x.name: numpy_helper.to_array(x) for x in copy.graph.initializer}
        for tensor in model.graph.initializer:
            np.testing.assert_array_equal(
                read[tensor.name], numpy_helper.to_array(tensor), strict=True
            )


def test_weights_go_outside_when_protobuf_could_not_hold_them(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "PROTOBUF_LIMIT", 4000)
    assert save_model(load_model(linear()), tmp_path / "m.onnx") == ["m.onnx", "m.onnx.data"]
    assert (tmp_path / "m.onnx").stat().st_size < 4000


def test_a_model_can_be_saved_over_its_own_files(tmp_path):
    save_model(load_model(linear()), tmp_path / "m.onnx", external=True)
    save_model(load_model(tmp_path / "m.onnx"), tmp_path / "m.onnx", external=True)
    same_answers(onnx.load(tmp_path / "m.onnx"), linear(), FEED)


def test_external_data_of_constants_and_subgraphs(tmp_path):
    model = model_of(
        """g (bool c) => (float[2] y) {
            k = Constant<value = float[2] {1, 2}>()
            y = If(c) <then_branch = a () => (float[2] p) { p = Add(k, w) },
                       else_branch = b () => (float[2] q) { q = Neg(k) }> }"""
    )
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([1, 2]), "k"))
    branch = next(x.g for x in model.graph.node[1].attribute if x.name == "then_branch")
    branch.initializer.append(numpy_helper.from_array(np.float32([10, 20]), "w"))
    options = {"size_threshold": 0, "convert_attribute": True, "location": "data"}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    (result,) = runtime_outputs(portable(tmp_path / "m.onnx"), {"c": np.array(True)})
    assert result.tolist() == [11, 22]


@pytest.mark.parametrize("location", ["weights.bin", "./weights.bin", ".\\weights.bin"])
def test_external_data_needs_no_length(tmp_path, location):
    assert to_proto(load_model(stored_outside(tmp_path, location))) == linear()


@pytest.mark.parametrize("form", ["../other/weights.bin", "..\\other\\weights.bin", "{}", "link"])
def test_external_data_stays_inside_the_folder(tmp_path, form):
    elsewhere = stored_outside(tmp_path / "other").with_name("weights.bin")
    path = stored_outside(tmp_path / "model", form.format(elsewhere))
    path.with_name("link").symlink_to(elsewhere)
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin', which is missing"),
        ({"offset": 8}, "truncated"),
        ({"length": 16}, "has 16 bytes of data"),
        ({"offset": -1}, "not valid"),
        ({"length": "many"}, "not valid"),
    ],
)
def test_faults_of_external_data(tmp_path, entries, message):
    with pytest.raises(ModelError, match=message):
        load_model(stored_outside(tmp_path, **entries))


def test_a_model_and_its_data_may_both_be_links_into_a_cache(tmp_path):
    blob = stored_outside(tmp_path / "blobs", "model.onnx_data")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to(blob)
    (tmp_path / "snapshot/model.onnx_data").symlink_to(blob.with_name("weights.bin"))
    assert to_proto(load_model(tmp_path / "snapshot/m.onnx")) == linear()


def test_external_data_that_cannot_be_had(tmp_path):
    path = stored_outside(tmp_path)
    with pytest.raises(ModelError, match="give the model's path"):
        load_model(path.read_bytes())
    path.with_name("weights.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="Git LFS pointer"):
        load_model(path)


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, b"x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (zipped("archive/data.pkl"), "PyTorch checkpoint"),
        (zipped("model.onnx"), "ZIP archive"),
        (pickle.dumps({"weight": 1}, protocol=2), "pickle"),
        (b'\x20\0\0\0\0\0\0\0{"w":{"dtype":"F32"}}', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (str(linear()).encode(), "binary format"),
        (numpy_helper.from_array(normal(3)).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(data, message):
    with pytest.raises(ModelError, match=message):
        load_model(data)


def test_a_file_cut_anywhere_is_called_truncated():
    data = linear().SerializeToString()
    for length in [*range(1, 80), *range(80, len(data), 97), *range(len(data) - 12, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            load_model(data[:length])


def test_damage_never_escapes_as_another_error():
    text = """g (float[1,2,n,4] x) => (float[1,?] y) <int64[2] s = {0, -1}> {
        p = MaxPool<kernel_shape = [2, 2]>(x)  t = Transpose<perm = [0, 2, 1, 3]>(p)
        y = Reshape(t, s) }"""
    data, rng, refused = model_of(text).SerializeToString(), np.random.default_rng(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        try:
            import_graph(load_model(damaged))
        except ModelError:
            refused += 1
    assert refused > 200


def test_what_is_not_a_file(tmp_path):
    for source, message in (tmp_path, "is a folder"), (tmp_path / "x", "cannot read"), (3, "int"):
        with pytest.raises(ModelError, match=message):
            load_model(source)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, w)", "reads 'w'"),
        ("a = Neg(y)  y = Neg(a)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", "already defined"),
        ("z = Neg(x)", "output 'y' is not computed"),
        ("y = Add(x)", "node 'y' (Add of f32[2]) is not valid: it cannot have 1 inputs"),
        ("y = Cast(x)", "attribute 'to' is missing"),
        ("y = Softmax<axis = 3>(x)", "axis 3 is out of range"),
    ],
)
def test_invalid_graphs(body, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        import_graph(load_model(model_of(f"g (float[2] x) => (float[2] y) {{ {body} }}")))


def test_an_opset_from_the_future():
    with pytest.raises(ModelError, match="opset 999"):
        load_model(model_of("g (float x) => (float y) { y = Neg(x) }", opset=999))


def test_unsorted_nodes_are_sorted_also_by_what_subgraphs_read():
    model = model_of(
        """g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <then_branch = a () => (float[2] p) { p = Exp(t)  t = Abs(late) },
                       else_branch = b () => (float[2] q) { q = Identity(x) }>
            late = Neg(x) }"""
    )
    (result,) = runtime_outputs(portable(model), {"x": np.float32([0, 1]), "c": np.array(True)})
    np.testing.assert_allclose(result, [1, np.e], rtol=1e-6)


def test_weights_written_as_constant_nodes_or_sparse():
    model = linear()
    weight, bias = model.graph.initializer
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weight))
    values, at = (
        numpy_helper.from_array(np.float32([5]), "b"),
        numpy_helper.from_array(np.int64([7])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, bias.dims))
    model.graph.ClearField("initializer")
    loaded = load_model(model)
    assert op_types(loaded.proto) == ["MatMul", "Add"]
    same_answers(portable(model), model, FEED)


@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_weights_stay_sparse(as_node):
    model = model_of("g (float[2] x) => (float[30000] y) { a = Add(w, w)  y = MatMul(x, a) }")
    values = numpy_helper.from_array(np.float32([5, -2]), "w")
    at = numpy_helper.from_array(np.int64([7, 59999]))
    sparse = helper.make_sparse_tensor(values, at, [2, 30000])
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    result = portable(model)
    assert result.ByteSize() < 1000
    same_answers(result, model, {"x": np.float32([3, 4])})


def test_limit_on_nodes_counts_function_calls():
    model = model_of("g (float x) => (float y) { y = local.f0(x) }")
    for level in range(20):
        calls = [
            helper.make_node(f"f{level + 1}", [a], [b], domain="local") for a, b in ("xt", "ty")
        ]
        model.functions.append(helper.make_function("local", f"f{level}", "x", "y", calls, []))
    with pytest.raises(LimitError, match="nodes"):
        load_model(model)
    model.functions[3].node[0].op_type = "f0"
    with pytest.raises(LimitError, match="calls itself"):
        load_model(model)


def test_limit_on_subgraph_depth():
    body = "v0 = Neg(x)"
    for level in range(3):
        body = f"""v{level + 1} = If(c) <then_branch = a () => (float v{level}) {{ {body} }},
                                      else_branch = b () => (float e) {{ e = Abs(x) }}>"""
    model = model_of(f"g (float x, bool c) => (float v3) {{ {body} }}")
    load_model(model, Limits(depth=3))
    with pytest.raises(LimitError, match="more than 2 deep"):
        load_model(model, Limits(depth=2))


def test_nesting_beyond_what_protobuf_reads_is_the_same_limit():
    model = model_of("g (float x) => (float y) { y = Neg(x) }")
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
    for source in model, model.SerializeToString():
        with pytest.raises(LimitError, match="deep"):
            load_model(source)


@pytest.mark.parametrize("use", ["y = ReduceSum(big)", "s = ArgMax(big)  y = ConstantOfShape(s)"])
def test_limit_on_folded_bytes_comes_before_any_allocation(use):
    text = f"g () => (float[?] y) {{ big = ConstantOfShape(shape)  {use} }}"
    with pytest.raises(LimitError, match="node 'big'"):
        import_graph(load_model(model_of(text, shape=[2**50])))


def test_names_in_a_legacy_encoding():
    model = linear()
    model.graph.initializer[0].name = model.graph.node[0].input[1] = model.graph.name = "NAME"
    data = model.SerializeToString().replace(b"NAME", "权重".encode("gbk"))
    for source in data, onnx.ModelProto.FromString(data):
        same_answers(portable(source), model, FEED)
