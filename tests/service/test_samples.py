"""Sample inputs over HTTP, and the options for quantizing, profiles and measuring."""

import io
import json
import zipfile

import numpy as np
import pytest

from satura.ir.errors import OptionError
from satura.service.jobs.intake import stored_options
from satura.service.jobs.options import RequestOptions
from support.quantizing import npz, perceptron, rows
from support.servers import Server
from support.uploads import assert_problem

INT8 = {"quantize": "int8", "native": False}


def send(server, *samples, options=INT8, name="sample.npz"):
    files = [("model", perceptron().SerializeToString())]
    files += [("sample_inputs", (name, content)) for content in samples]
    return server.http.post("/optimize", files=files, data={"options": json.dumps(options)})


def test_samples_calibrate_and_are_part_of_the_job(server):
    first, second = npz(**rows(5)), npz(**rows(9))
    static = send(server, first, second).raise_for_status().json()
    outcome = static["report"]["quantization"]
    assert (outcome["method"], outcome["calibration_samples"]) == ("static", 2)
    assert send(server, first, second, name="renamed").json()["id"] == static["id"]

    dynamic, fewer = send(server).json(), send(server, first).json()
    assert dynamic["report"]["quantization"]["method"] == "dynamic"
    assert len({static["id"], dynamic["id"], fewer["id"]}) == 3
    assert send(server, b"", name="").json()["id"] == dynamic["id"]  # a form's blank field


def test_requests_that_mean_the_same_are_stored_alike():
    plain = stored_options(RequestOptions(disable=("a", "b")))
    spelled = RequestOptions(disable=("b", "a", "b"), measure=True, quantize=None)
    assert plain == stored_options(spelled)
    assert plain["measure"] is True  # which is not the default of `satura.optimize`


def test_a_profile_is_a_preset_or_its_content_and_never_a_path():
    for profile in "onnxruntime", {"version": 1, "max_rank": 4}:
        assert stored_options(RequestOptions.parse({"profile": profile}))["profile"] == profile
    for profile in "profile.json", {"version": 1, "max_rank": 0}:
        with pytest.raises(OptionError, match="profile"):
            RequestOptions.parse({"profile": profile})


def test_a_job_is_measured_unless_it_asks_not_to_be(server):
    model = perceptron()
    usual, unmeasured = (server.optimize(model, x).json() for x in (None, {"measure": False}))
    assert usual["report"]["measured"]["speedup"] > 0 and unmeasured["report"]["measured"] is None
    assert usual["id"] != unmeasured["id"]


def archive(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
        zipped.writestr("x.npy", content)
    return file.getvalue()


def header(shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


BAD = {
    "empty": (b"", "is not a .npz file"),
    "npy": (header((0, 64)), "is not a .npz file"),
    "truncated": (npz(**rows(5))[:-30], "is not a .npz file"),
    "pickled": (npz(x=np.array([{}], object)), "of plain arrays"),
    "text": (archive("words"), "of plain arrays"),
    "short": (archive(header((3, 64))), "of plain arrays"),
    "vast": (archive(header((2**50, 64))), "does not fit in memory"),
    "misnamed": (npz(z=rows(1)["x"]), "there is no input 'z'"),
    "mistyped": (npz(x=np.zeros((1, 64))), "must be float32"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_sample_is_refused_before_it_is_queued(server, case):
    content, cause = BAD[case]
    response = send(server, npz(**rows(1)), content)
    assert_problem(response, 400, "invalid-input", cause)
    assert "file 2 of sample_inputs" in response.json()["detail"]
    assert "location" not in response.headers


def test_options_that_cannot_be_used(server):
    response = send(server, options={"sample_inputs": [{"x": [1]}]})
    assert_problem(response, 422, "invalid-option", "form field 'sample_inputs'")
    response = send(server, options={"max_quantization_loss": 0.1})
    assert_problem(response, 422, "invalid-option", "only with quantize")


def test_the_size_is_bounded_as_sent_and_as_unpacked(tmp_path):
    with Server(tmp_path, max_samples_size="20KB") as server:
        for content in npz(**rows(100)), npz(x=np.zeros((100, 64), "f")):
            assert_problem(send(server, content), 413, "too-large", "SATURA_MAX_SAMPLES_SIZE")
