"""A job store that the release left behind, with a job in each state."""

import json

import numpy as np
import onnx
import pytest

from support.results import assert_same, reference
from support.servers import Server


@pytest.fixture
def records(released):
    """By state, as the release wrote them."""
    jobs = [json.loads(x.read_text()) for x in released.glob("store/jobs/*/job.json")]
    return {job["state"]: job for job in jobs}


def serve(released):
    """The jobs grow older, and must not expire."""
    return Server(released, store_url=released / "store", store_max_days=10**6, workers=1)


def assert_infers(server, job_id, model, name, datatype, value):
    tensor = {"name": name, "datatype": datatype, "shape": value.shape, "data": value.tolist()}
    response = server.http.post(f"/v2/models/{job_id}/infer", json={"inputs": [tensor]})
    assert response.status_code == 200, response.text
    outputs = [np.float32(x["data"]).reshape(x["shape"]) for x in response.json()["outputs"]]
    assert_same(outputs, reference(onnx.load(model), {name: value}))


def test_finished_jobs_are_served_as_they_were(released, records):
    record, failed = records["succeeded"], records["failed"]
    folder = released / "store/jobs" / record["id"] / "artifacts"
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    with serve(released) as server:
        job = server.job(record["id"])
        assert {name: server.http.get(x).content for name, x in job["artifacts"].items()} == files
        assert (job["state"], job["finished_at"]) == ("succeeded", record["finished_at"])
        assert job["report"]["verification"]["passed"] is True
        assert server.job(failed["id"])["error"].items() >= failed["error"].items()
        assert server.http.delete(job["url"]).status_code == 204
    assert not folder.exists()


def test_old_results_run_and_unfinished_jobs_are_finished(released, records, avx2):
    x = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)
    runs = {
        "succeeded": ("lookup", "ids", "INT64", np.array([7, 0, 3])),
        "running": ("overridable", "x", "FP32", x),
        "queued": ("dynamic", "x", "FP32", x),
    }
    with serve(released) as server:
        for state, (model, *tensor) in runs.items():
            job = server.finished(records[state]["id"])
            assert job["state"] == "succeeded", job["error"]
            assert_infers(server, job["id"], released / "models" / f"{model}.onnx", *tensor)
        report = server.job(records["queued"]["id"])["report"]
    assert report["inputs"][0]["shape"] == [2, 8] and report["rules"]["my-abs"]["used"]
