"""Stored files that are altered, cut short or lost, in a folder and in a bucket."""

import json

import pytest

from support.servers import Server, wait_until
from support.stores import altered, stored_files, truncated
from support.uploads import assert_problem, assert_same_answers, dense

PORTABLE = {"native": False, "verify": False}


def damage(server, job_id, name, change):
    files, key = stored_files(server), f"jobs/{job_id}/{name}"
    if change:
        files[key] = change(files[key])
    else:
        del files[key]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("artifacts/model.onnx", altered),
        ("artifacts/report.json", truncated),
        ("artifacts/graph.txt", None),
        ("job.json", truncated),
    ],
)
def test_a_repeat_builds_a_damaged_result_again(any_server, name, change):
    job = any_server.optimize(dense(80), PORTABLE).json()
    damage(any_server, job["id"], name, change)
    again = any_server.optimize(dense(80), PORTABLE, params={"download": "model.onnx"})
    assert again.headers["cache-status"] == "satura; fwd=miss"
    assert_same_answers(again.content, dense(80))


@pytest.mark.parametrize(
    ("name", "change", "method", "path"),
    [
        ("model.onnx", altered, "GET", "/jobs/{}/artifacts/model.onnx"),
        ("model.onnx", lambda content: content + b"more", "GET", "/jobs/{}/archive"),
        ("report.json", altered, "GET", "/v2/models/{}"),
        ("satura.json", altered, "POST", "/v2/models/{}/infer"),
    ],
)
def test_no_route_serves_damage(server, name, change, method, path):
    job_id = server.optimize(dense(81), PORTABLE).json()["id"]
    damage(server, job_id, f"artifacts/{name}", change)
    for _ in range(2):
        assert_problem(server.http.request(method, path.format(job_id)), 410, "damaged", name)
    job = server.job(job_id)
    assert (job["state"], job["artifacts"]) == ("failed", {})
    assert [key for key in stored_files(server) if job_id in key] == [f"jobs/{job_id}/job.json"]


def test_damage_far_into_a_file_is_an_error_and_no_broken_download(any_server):
    job = any_server.optimize(dense(82, width=40_000), PORTABLE).json()
    url = job["artifacts"]["model.onnx"]
    damage(any_server, job["id"], "artifacts/model.onnx", lambda content: altered(content, -9))
    assert any_server.http.get(url, headers={"Range": "bytes=0-9"}).status_code == 206
    assert_problem(any_server.http.get(url), 410, "damaged", "model.onnx")


def test_a_loaded_result_stops_answering_once_it_is_damaged(server):
    job_id = server.optimize(dense(89)).json()["id"]
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 40], "data": [1] * 80}]}
    url = f"/v2/models/{job_id}/infer"
    assert server.http.post(url, json=request).is_success
    damage(server, job_id, "artifacts/weights.bin", altered)
    assert_problem(server.http.post(url, json=request), 410, "damaged", "weights.bin")


def test_a_job_tells_of_its_damage(server):
    job_id = server.optimize(dense(83), PORTABLE).json()["id"]
    damage(server, job_id, "artifacts/model.onnx", truncated)
    assert server.job(job_id)["error"]["type"] == "urn:satura:damaged"


def test_a_record_without_checksums_is_checked_by_its_manifest(server):
    def as_released(record):
        return json.dumps(
            {k: v for k, v in json.loads(record).items() if k != "checksums"}
        ).encode()

    job = server.optimize(dense(84), PORTABLE).json()
    damage(server, job["id"], "job.json", as_released)
    assert server.job(job["id"]) == job
    damage(server, job["id"], "job.json", as_released)
    damage(server, job["id"], "artifacts/model.onnx", altered)
    assert_problem(server.http.get(job["archive"]), 410, "damaged", "model.onnx")


def test_upkeep_finds_what_nobody_asks_for(tmp_path):
    with Server(tmp_path, workers=1, sweep_seconds=0.1) as server:
        blocking = server.submit(dense(85), PORTABLE)
        child = server.freeze_job()
        bad_input, bad_record, no_record = (server.submit(dense(n), PORTABLE) for n in (86, 87, 88))
        damage(server, bad_input, "input/model/model.onnx", altered)
        damage(server, bad_record, "job.json", truncated)
        damage(server, no_record, "job.json", None)
        files = stored_files(server)
        for job_id in (blocking, bad_record, no_record):
            files.pop(f"pending/{job_id}", None)
        files["format.json"] = b"{"
        wait_until(lambda: f"pending/{blocking}" in files, "the mark to be made again")
        child.resume()

        assert "inputs have been altered" in server.finished(bad_input)["error"]["detail"]
        assert "record" in server.job(bad_record)["error"]["detail"]
        server.http.delete(f"/jobs/{blocking}")
        expected = {"format.json", f"jobs/{bad_input}/job.json", f"jobs/{bad_record}/job.json"}

        def stored():
            return {key for key in files if not key.startswith(("locks", "scratch"))}

        wait_until(lambda: stored() == expected, "a clean store")
        assert json.loads(files["format.json"]) == {"version": 2}
