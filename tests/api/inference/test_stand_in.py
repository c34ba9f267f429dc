"""`satura.InferenceSession` beside ONNX Runtime's, which is the oracle for each call."""

import inspect
import queue
from pathlib import Path

import numpy as np
import onnx
import pytest

import satura
from satura._api.inference.session import OPTIONS
from support.expansions import normal
from support.results import assert_same, model_of, onnxruntime

pytestmark = pytest.mark.filterwarnings("error:satura leaves")

MODEL = model_of(
    """g (float[batch, 3] x, float[?, 1] shift, float scale) => (float[a, b] y, float[] top) {
        p = MatMul(x, w)  s = Add(p, shift)  y = Mul(s, scale)  top = ReduceMax(x)
    }""",
    w=normal(3, 4),
)
MODEL.metadata_props.add(key="character", value="a\nb")
BYTES = MODEL.SerializeToString()
FEEDS = {"x": normal(2, 3) + 50, "shift": normal(2, 1), "scale": np.array(2, np.float32)}
OrtValue = onnxruntime.OrtValue


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    return tmp_path_factory.mktemp("warm")


@pytest.fixture(scope="module")
def ours(warm):
    return satura.InferenceSession(BYTES, cache_dir=warm)


@pytest.fixture(scope="module")
def theirs():
    return onnxruntime.InferenceSession(BYTES, providers=["CPUExecutionProvider"])


@pytest.fixture
def both(ours, theirs):
    """Checks that a function gives the same arrays for both, with ours running natively."""

    def check(use):
        assert_same(use(ours), use(theirs))
        assert ours._reference is None

    ours.set_providers()
    return check


def test_it_describes_the_model_in_the_same_words(ours, theirs):
    def described(session):
        meta = session.get_modelmeta()
        values = *session.get_inputs(), *session.get_outputs()
        return (
            [(x.name, x.type, x.shape) for x in values],
            [getattr(meta, x) for x in dir(theirs.get_modelmeta()) if not x.startswith("_")],
            session.get_overridable_initializers(),
            session.get_providers(),
            session.get_provider_options(),
            session.get_session_options().intra_op_num_threads,
            session.end_profiling(),
            [x.name for x in session.get_input_memory_infos()],
        )

    ours.get_inputs()[0].shape[0] = 1
    ours.get_modelmeta().custom_metadata_map.clear()
    assert described(ours) == described(theirs)
    assert ours.get_outputs()[0].shape[1] == 4  # which the file does not say
    assert isinstance(ours, onnxruntime.InferenceSession)
    assert ours.report["verification"]["passed"]


def test_run_takes_what_onnx_runtime_takes(both):
    both(lambda x: x.run(None, FEEDS))
    both(lambda x: x.run([], FEEDS, onnxruntime.RunOptions()))
    both(lambda x: x.run(output_names=("top", "y"), input_feed=FEEDS, run_options=None))
    both(lambda x: x.run(["y"], FEEDS | {"x": FEEDS["x"].tolist()}))
    both(lambda x: x.run(["y"], FEEDS | {"x": OrtValue.ortvalue_from_numpy(FEEDS["x"])}))
    values = {name: OrtValue.ortvalue_from_numpy(x) for name, x in FEEDS.items()}
    both(lambda x: [value.numpy().copy() for value in x.run_with_ort_values(None, values)])


def test_an_array_for_a_scalar_is_taken_too(ours, theirs):
    feeds = FEEDS | {"scale": np.float32([[[3]]])}
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))


@pytest.mark.parametrize(
    "feeds",
    [{"x": FEEDS["x"]}, FEEDS | {"x": normal(2, 5)}, FEEDS | {"x": np.zeros((2, 3))}],
    ids=["missing", "shape", "type"],
)
def test_wrong_inputs_raise_what_callers_catch(ours, theirs, feeds):
    with pytest.raises(Exception) as expected:
        theirs.run(None, feeds)
    with pytest.raises(expected.type) as raised:
        ours.run(None, feeds)
    assert isinstance(raised.value, satura.InputError)


def test_a_run_that_is_terminated_does_not_start(ours):
    options = onnxruntime.RunOptions()
    options.terminate = True
    with pytest.raises(Exception, match="terminate"):
        ours.run(None, FEEDS, options)


def test_run_async_calls_back(ours, theirs):
    answers = queue.Queue()
    ours.run_async(None, FEEDS, lambda *answer: answers.put(answer), "mine")
    outputs, *rest = answers.get(timeout=60)
    assert_same(outputs, theirs.run(None, FEEDS))
    assert rest == ["mine", ""]
    ours.run_async(None, {}, lambda *answer: answers.put(answer), None)
    assert "'x' is missing" in answers.get(timeout=60)[2]


@pytest.mark.parametrize("new_binding", [lambda x: x.io_binding(), onnxruntime.IOBinding])
def test_bound_memory_is_read_and_written_at_each_run(both, new_binding):
    def use(session):
        x, y = FEEDS["x"].copy(), np.zeros((2, 4), np.float32)
        top = OrtValue.ortvalue_from_shape_and_type([1, 1], np.float32)
        binding = new_binding(session)
        binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
        binding.bind_cpu_input("shift", FEEDS["shift"])
        binding.bind_ortvalue_input("scale", OrtValue.ortvalue_from_numpy(FEEDS["scale"]))
        binding.bind_ortvalue_output("top", top)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        first = binding.copy_outputs_to_cpu()
        x += 1
        session.run_with_iobinding(binding)
        binding.clear_binding_outputs()
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return [*first, y, top.numpy().copy(), binding.get_outputs()[0].numpy().copy()]

    both(use)


def test_a_buffer_that_does_not_fit_is_refused(ours):
    binding, small = ours.io_binding(), np.zeros((1, 4), np.float32)
    for name, value in FEEDS.items():
        binding.bind_cpu_input(name, value)
    with pytest.raises(satura.InputError, match="cannot be bound to 'y'"):
        binding.bind_output("y", "cpu", 0, np.int32, small.shape, small.ctypes.data)
    with pytest.raises(satura.OptionError, match="'cuda'"):
        binding.bind_output("y", "cuda")
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(satura.InputError, match=r"its buffer is float32\[1, 4\]"):
        ours.run_with_iobinding(binding)


def test_the_constructor_takes_onnx_runtimes_arguments(warm, ours, tmp_path, monkeypatch):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    asked = []
    monkeypatch.setattr("satura.runtime.segments.Segments.runner", lambda _, n: asked.append(n))
    session = satura.InferenceSession(
        path_or_bytes=path,
        sess_options=options,
        providers=["CPUExecutionProvider"],
        provider_options=[{"arena_extend_strategy": "kSameAsRequested"}],
        disabled_optimizers=["ConstantFolding"],
        cache_dir=warm,
    )
    assert asked == [3] and session.get_session_options() is options
    assert (tmp_path / "optimized.onnx").exists()
    with pytest.warns(UserWarning, match="not in available provider"):
        session = satura.InferenceSession(MODEL, None, [("Nonsense", {})], cache_dir=warm)
    assert session.get_providers() == ["CPUExecutionProvider"] and session.report
    with pytest.warns(UserWarning, match="ignores provider"):
        satura.InferenceSession(str(path), provider="cpu", cache_dir=warm)


def test_each_keyword_of_optimize_is_taken_or_has_no_meaning():
    others = inspect.signature(satura.optimize).parameters.keys() ^ OPTIONS
    assert others == {
        "model",
        "native",
        "profile",
        "external_data",
        "limits",
        "progress",
        "dump",
    }


def test_options_reach_the_compiler():
    session = satura.InferenceSession(MODEL, shapes={"x": (2, 3)}, math="strict")
    assert session.get_inputs()[0].shape == [2, 3]
    assert session.report["options"]["math"] == "strict"
    with pytest.raises(satura.OptionError, match="math"):
        satura.InferenceSession(MODEL, math="loose")


@pytest.mark.parametrize(
    "name, value",
    [("rules", 5), ("rules", [None]), ("target", None), ("target", 5), ("shapes", {0: 1, "x": 1})],
)
def test_an_option_of_the_wrong_type_is_named(name, value):
    with pytest.raises(satura.OptionError, match=f"invalid option {name}"):
        satura.InferenceSession(MODEL, **{name: value})


def test_an_initializer_can_be_overridden():
    text = "g (float[2] x, float[2] b) => (float[2] y) { y = Add(x, b) }"
    session = satura.InferenceSession(model_of(text, b=np.float32([1, 2])))
    x = np.float32([10, 20])
    assert_same(session.run(None, {"x": x}), [np.float32([11, 22])])
    assert_same(session.run(None, {"x": x, "b": x}), [np.float32([20, 40])])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[] x) => (float[] y) { y = Abs(x) }", "cannot be compiled ahead"),
        ("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", "is not verified"),
    ],
)
def test_a_model_without_verified_code_is_left_to_onnx_runtime(text, reason):
    model = model_of(text)
    with pytest.warns(RuntimeWarning, match=reason):
        session = satura.InferenceSession(model)
    assert session.run(None, {"x": [np.float32([-2, -2])] if "seq" in text else [-1]})[0] == 1
    assert session.report is None and session.get_inputs()[0].name == "x"
    with pytest.raises(satura.UnsupportedError):
        satura.InferenceSession(model, fallback=False)


def test_a_fault_of_the_compiler_does_not_stop_the_program(monkeypatch, theirs):
    monkeypatch.setattr("satura._api.inference.compiling.optimize", lambda *_, **__: 1 / 0)
    with pytest.warns(RuntimeWarning, match="a fault in satura raised ZeroDivisionError"):
        session = satura.InferenceSession(MODEL)
    assert_same(session.run(None, FEEDS), theirs.run(None, FEEDS))


def test_a_file_in_onnx_runtimes_own_format_still_runs(tmp_path, theirs):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(BYTES, options)
    with pytest.warns(RuntimeWarning, match="not an ONNX model"):
        session = satura.InferenceSession(tmp_path / "model.ort")
    binding = onnxruntime.IOBinding(session)
    for name, value in FEEDS.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), theirs.run(["y"], FEEDS))


@pytest.mark.parametrize(
    ("model", "message"),
    [("missing.onnx", "cannot read"), (b"hello", "not an ONNX"), (".", "file")],
)
def test_what_nothing_can_load_is_an_error(model, message):
    with pytest.raises(satura.ModelError, match=message):
        satura.InferenceSession(model)


def test_magika_gives_its_usual_answers(monkeypatch):
    from magika import Magika

    root = Path(__file__).parents[3]
    files = [root / x for x in ("README.md", "examples/classify.c", "docs/page.png", "Makefile")]
    expected = Magika().identify_paths(files)
    monkeypatch.setattr(onnxruntime, "InferenceSession", satura.InferenceSession)
    magika = Magika()
    found = magika.identify_paths(files)
    assert magika._onnx_session.report["native"]["standalone"]
    assert [x.output.label for x in found] == [x.output.label for x in expected]
    assert [x.score for x in found] == pytest.approx([x.score for x in expected], abs=1e-4)
