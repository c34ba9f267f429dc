"""`POST /optimize` and the routes under `/jobs`, on a real server."""

import json

import numpy as np
import onnx
import pytest

import satura
from satura.ir.target.files import target_to_json
from satura.ir.target.presets import PRESETS
from support import uploads
from support.uploads import assert_problem, assert_same_answers, dense

PORTABLE = {"native": False}


def test_the_artifacts_make_a_folder_that_loads_and_runs(server, tmp_path):
    model = dense(1, batch="batch")
    response = server.optimize(model, {"shapes": {"x": [3, 40]}})
    assert response.status_code == 200, response.text
    job = response.json()
    assert job["report"]["verification"]["passed"] is True
    assert job["report"]["fallback"] == []
    assert job == server.job(job["id"])
    assert response.headers["location"] == job["url"]

    for name, url in job["artifacts"].items():
        content = server.http.get(url).raise_for_status().content
        assert bytes(server.settings["store_url"]) not in content, name
        (tmp_path / name).write_bytes(content)
    assert json.loads((tmp_path / "report.json").read_text()) == job["report"]
    x = np.random.default_rng(0).standard_normal((3, 40), np.float32)
    expected = np.maximum(x @ onnx.numpy_helper.to_array(model.graph.initializer[0]), 0)
    (y,) = satura.load(tmp_path).session().run(None, {"x": x})
    np.testing.assert_allclose(y, expected, atol=1e-4)

    mentions = [line["message"] for line in server.log() if line.get("job") == job["id"]]
    assert {"Job accepted", "Job started", "Job succeeded", "Request"} <= set(mentions)


def test_a_bare_body_and_a_form_are_the_same_job(server):
    model = dense(2)
    query = {"download": "model.onnx", "options": json.dumps(PORTABLE)}
    form_type = {"Content-Type": "application/x-www-form-urlencoded"}  # as curl --data-binary sends
    bare = server.http.post(
        "/optimize", content=model.SerializeToString(), params=query, headers=form_type
    )
    assert_same_answers(bare.raise_for_status().content, model)
    assert bare.headers["cache-status"] == "satura; fwd=miss"

    again = server.optimize(model, {"math": "relaxed", **PORTABLE})
    assert again.headers["cache-status"] == "satura; hit"
    assert again.headers["location"] == bare.headers["location"]
    assert again.json()["attempts"] == 1

    missing = server.optimize(model, PORTABLE, params={"download": "nothing"})
    assert_problem(missing, 404, "not-found", "model.onnx")
    waited = server.optimize(dense(3), PORTABLE, headers={"Prefer": "respond-async, wait=100"})
    assert (waited.status_code, waited.json()["state"]) == (200, "succeeded")


def test_all_that_affects_the_result_affects_the_id(server):
    model = dense(4)
    other_cpu = target_to_json(PRESETS["aarch64-neon"]) | {"cores": 64}
    ids = []
    for options, rules in [
        ({}, {}),
        ({"math": "strict"}, {}),
        ({"target": "aarch64-neon"}, {}),
        ({"target": other_cpu}, {}),
        ({}, {"a.egg": uploads.MAX_PLUS_MIN}),
        ({}, {"a.egg": uploads.EXPLODING}),
    ]:
        ids.append(server.submit(model, options, rules=rules))
        assert server.http.delete(f"/jobs/{ids[-1]}").status_code == 204
    assert len(set(ids)) == len(ids)


def test_a_rule_from_the_request_is_used(server):
    model = uploads.max_plus_min()
    saved_on_windows = b"\xef\xbb\xbf" + uploads.MAX_PLUS_MIN.replace("\n", "\r\n").encode()
    job = server.optimize(model, PORTABLE, rules={"my rule.txt": saved_on_windows}).json()
    assert job["report"]["rules"]["max-plus-min"]["used"]
    assert job["report"]["after"]["operators"] == {"Add": 1}
    assert_same_answers(server.http.get(job["artifacts"]["model.onnx"]).content, model)


def with_external_weights(seed, location):
    model = dense(seed)
    (tensor,) = model.graph.initializer
    weights = tensor.raw_data
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return model, weights


def test_external_weights_come_with_the_upload(server):
    model, weights = with_external_weights(5, "weights/größe [1].bin")
    assert_problem(server.optimize(model), 422, "invalid-model", "größe [1].bin")
    response = server.optimize(
        model, PORTABLE, data={"weights/größe [1].bin": weights}, params={"download": "model.onnx"}
    )
    assert_same_answers(response.raise_for_status().content, dense(5))


def test_external_weights_cannot_lie_outside_the_upload(server, tmp_path):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(with_external_weights(6, "")[1])
    for location in (str(outside), "../" * 30 + str(outside), "../options.json"):
        assert_problem(server.optimize(with_external_weights(6, location)[0]), 422, "invalid-model")


@pytest.mark.parametrize(
    "names", [["../up"], ["a/../../up"], ["."], ["model.onnx"], ["a", "a/b"], ["x" * 300]]
)
def test_unusable_names_of_data_files(server, names):
    assert_problem(server.optimize(dense(7), data=dict.fromkeys(names, b"1")), 400, "bad-request")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (dense(8).SerializeToString()[:-100], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
    ],
    ids=["empty", "truncated", "lfs"],
)
@pytest.mark.parametrize("prefer", ["", "respond-async"])
def test_a_file_that_is_no_model_is_refused_without_a_job(server, content, cause, prefer):
    response = server.optimize(content, headers={"Prefer": prefer})
    assert_problem(response, 422, "invalid-model", cause)
    assert "location" not in response.headers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"math": "sloppy"}, "math"),
        ({"shape": {}}, "shape"),
        ([], "JSON object"),
        ({"rules": ["mine.egg"]}, "form field 'rules'"),
        ({"target": "store"}, "x86-64-avx2"),  # a name in the server's working folder
        ({"target": {"version": 1}}, "missing"),
        ({"disable": ["no-such-rule"]}, "no-such-rule"),
        ({"disable": ["\ud800"]}, ""),
        ({"shapes": {"\ud800": [1]}}, ""),
        ({"target": {"version": "\ud800"}}, "version"),
    ],
)
def test_bad_options(server, options, cause):
    assert_problem(server.optimize(dense(9), options), 422, "invalid-option", cause)


def test_a_bad_rule_is_named_with_its_line(server):
    response = server.optimize(dense(9), rules={"mine.egg": "\n\n(rewrite (Nonsense x) x)"})
    assert_problem(response, 422, "invalid-rule", "mine.egg:3")


def test_a_job_that_fails_keeps_its_error(server):
    response = server.optimize(dense(10), {"shapes": {"nothing": [1]}})
    assert_problem(response, 422, "invalid-option", "nothing")
    job = server.http.get(response.json()["instance"]).json()
    assert (job["state"], job["error"]["detail"]) == ("failed", response.json()["detail"])
    assert_problem(server.http.get(f"{job['url']}/artifacts/model.onnx"), 409, "no-result")


PART = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (PART % (b"model", b"x"), "closing boundary"),
        (PART % (b"options", b"{}") + b"--b--", "no field 'model'"),
        (PART % (b"file", b"x") + b"--b--", "'file'"),
        (PART % (b"model", b"x") * 2 + b"--b--", "two models"),
        (PART % (b"data", b"x") + b"--b--", "file name"),
        (b"--b\r\n\x00\x01", "malformed"),
    ],
)
def test_bad_forms(server, body, cause):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    response = server.http.post("/optimize", content=body, headers=headers)
    assert_problem(response, 400, "bad-request", cause)


def test_an_option_in_the_wrong_place_is_not_ignored(server):
    assert_problem(server.optimize(dense(9), params={"math": "strict"}), 400, "bad-request", "math")


def test_routing_errors_are_problems_too(server):
    assert_problem(server.http.get("/nothing"), 404, "not-found")
    assert_problem(server.http.get(f"/jobs/{'0' * 32}"), 404, "not-found")
    assert_problem(server.http.delete("/jobs/%2e%2e"), 404, "not-found")
    response = server.http.put("/jobs/1")
    assert_problem(response, 405, "method-not-allowed")
    assert response.headers["allow"] == "GET, HEAD, DELETE"
