"""The Open Inference routes, called with the real `tritonclient`."""

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from satura import LimitError
from support import uploads, wrong_shapes
from support.servers import is_running, wait_until
from support.uploads import assert_problem

MODEL = uploads.dense(40, batch="batch")
WEIGHTS = onnx.numpy_helper.to_array(MODEL.graph.initializer[0])


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield client


@pytest.fixture(scope="module")
def name(server):
    return server.optimize(MODEL).json()["id"]


def tensor(name, value, binary=True):
    described = triton.InferInput(name, list(value.shape), np_to_triton_dtype(value.dtype))
    return described.set_data_from_numpy(value, binary)


def session_child(server, name):
    (child,) = (p for p in server.descendants() if p.cwd().endswith(f"{name}/artifacts"))
    return child


def test_the_server_and_the_model_describe_themselves(client, name):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["name"] == "satura"
    assert client.is_model_ready(name) and client.is_model_ready(name, "1")
    assert not client.is_model_ready("other")
    metadata = client.get_model_metadata(name)
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 40]}]
    assert metadata["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 33]}]


@pytest.mark.parametrize(
    ("batch", "binary", "compression"), [(1, True, None), (5, False, "gzip"), (5, True, "deflate")]
)
def test_json_binary_and_compressed_requests_give_the_answer(
    client, name, batch, binary, compression
):
    x = np.random.default_rng(batch).standard_normal((batch, 40), np.float32)
    result = client.infer(
        name,
        [tensor("x", x, binary)],
        outputs=[triton.InferRequestedOutput("y", binary)],
        request_id="mine",
        request_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "mine"
    assert ("data" not in result.get_output("y")) == binary
    np.testing.assert_allclose(result.as_numpy("y"), np.maximum(x @ WEIGHTS, 0), atol=1e-4)


def test_other_types_and_a_deleted_job(server, client):
    model = uploads.parse("""
        types (int64[2] n, bool flag, string[2] text, float16[2] half)
           => (int64[2] negated, bool flipped, string[2] doubled, float16[2] positive) {
            negated = Neg(n)
            flipped = Not(flag)
            doubled = StringConcat(text, text)
            positive = Abs(half)
        }""")
    name = server.optimize(model).json()["id"]
    feeds = {
        "n": np.array([2**62 + 1, -3]),
        "flag": np.array(True),
        "text": np.array(["grüß".encode(), b""], object),
        "half": np.array([-1.5, 2], np.float16),
    }
    for binary in (True, False):
        result = client.infer(name, [tensor(k, v, binary or k == "half") for k, v in feeds.items()])
        assert result.as_numpy("negated").tolist() == [-(2**62) - 1, 3]
        assert result.as_numpy("flipped").tolist() is False
        assert result.as_numpy("doubled").tolist() == ["grüßgrüß".encode(), b""]
        assert result.as_numpy("positive").tolist() == [1.5, 2]

    child = session_child(server, name)
    server.http.delete(f"/jobs/{name}")
    wait_until(lambda: not is_running(child), "the session to end")


def test_errors_reach_the_client_and_a_dead_session_is_replaced(server, client, name):
    x = np.ones((1, 40), np.float32)
    with pytest.raises(InferenceServerException, match="'z'"):
        client.infer(name, [tensor("z", x)])
    child = session_child(server, name)
    child.kill()
    wait_until(lambda: not child.is_running(), "the session to be reaped")
    assert client.infer(name, [tensor("x", x)]).as_numpy("y").shape == (1, 33)


@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        ({"data": [1.0] * 39}, "invalid-input", "39 values"),
        ({"data": [None] * 40}, "invalid-input", "FP32"),
        ({"data": [1.5] * 40, "datatype": "INT64"}, "invalid-input", "INT64"),
        ({"data": [300] * 40, "datatype": "UINT8"}, "invalid-input", "300"),
        ({"shape": [2, 20]}, "invalid-input", "'x'"),
        ({"parameters": {"binary_data_size": 160}}, "invalid-input", "binary data"),
        ({"datatype": "FLOAT"}, "bad-request", "datatype"),
    ],
)
def test_bad_tensors(server, name, change, kind, cause):
    good = {"name": "x", "datatype": "FP32", "shape": [1, 40], "data": [[1.0] * 40]}
    response = server.http.post(f"/v2/models/{name}/infer", json={"inputs": [good | change]})
    assert_problem(response, 400, kind, cause)
    assert response.json()["error"] == response.json()["detail"]


@pytest.mark.parametrize("case", wrong_shapes.CASES.values(), ids=wrong_shapes.CASES)
def test_a_wrong_shape_is_named_and_the_session_lives_on(server, client, case):
    name = server.optimize(case.model).json()["id"]

    def answer():
        return client.infer(name, [tensor(*pair) for pair in case.right.items()]).as_numpy("y")

    np.testing.assert_allclose(answer(), case.answer, 1e-4, 1e-4)
    child = session_child(server, name)
    inputs = [
        {
            "name": key,
            "datatype": np_to_triton_dtype(x.dtype),
            "shape": x.shape,
            "data": x.ravel().tolist(),
        }
        for key, x in case.wrong.items()
    ]
    response = server.http.post(f"/v2/models/{name}/infer", json={"inputs": inputs})
    status, kind = (422, "limit") if case.error is LimitError else (400, "invalid-input")
    for words in case.words:
        assert_problem(response, status, kind, words)
    np.testing.assert_allclose(answer(), case.answer, 1e-4, 1e-4)
    assert is_running(child)


def test_the_health_routes_have_what_the_client_of_kserve_reads(server):
    """Its `is_server_live` and `is_server_ready` return these members of a successful answer."""
    for word in ("live", "ready"):
        assert server.http.get(f"/v2/health/{word}").raise_for_status().json()[word] is True
