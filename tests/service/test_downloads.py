"""Artifacts and archives, from a folder and from a bucket."""

import io
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

import satura
from satura.service.api.archive import archive_parts
from satura.service.store.records import Job, now
from satura.service.store.results import BLOCK_BYTES
from support.uploads import assert_problem, dense

PORTABLE = {"native": False}
#: Its weights fill two blocks and start a third.
LARGE = dense(60, width=64_000)


@pytest.fixture(scope="session")
def large(any_server):
    return any_server.optimize(LARGE, PORTABLE, name="größe 1.onnx").raise_for_status().json()


def test_the_archive_is_the_saved_folder(server, tmp_path):
    job = server.optimize(dense(61)).json()
    response = server.http.get(job["archive"])
    assert response.headers["content-type"] == "application/zip"
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        archive.extractall(tmp_path)
    files = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert files == {name: server.http.get(url).content for name, url in job["artifacts"].items()}
    (y,) = satura.load(tmp_path).session().run(None, {"x": np.zeros((2, 40), np.float32)})
    assert y.shape == (2, 33)


def test_an_archive_may_pass_four_gigabytes(tmp_path):
    sizes = {"weights.bin": 5 * 2**30, "last.txt": 0}
    job = Job(id="a", created_at=now(), used_at=now(), artifacts=sizes)
    with (tmp_path / "sparse.zip").open("wb") as file:
        for part in archive_parts(SimpleNamespace(job=job, crc32=lambda name: 0)):
            file.write(part) if isinstance(part, bytes) else file.seek(sizes[part], io.SEEK_CUR)
    with zipfile.ZipFile(tmp_path / "sparse.zip") as archive:
        assert {member.filename: member.file_size for member in archive.infolist()} == sizes
        assert archive.read("last.txt") == b""


@pytest.mark.parametrize("path", ["artifacts/model.onnx", "archive"])
def test_head_ranges_and_validators(any_server, large, path):
    url = f"{large['url']}/{path}"

    def get(**headers):
        return any_server.http.get(
            url, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )

    whole, head = get(), any_server.http.head(url)
    content, tag, size = whole.content, whole.headers["etag"], len(whole.content)
    assert size > 2 * BLOCK_BYTES and not head.content
    assert {**head.headers, "date": ""} == {**whole.headers, "date": ""}

    edge = BLOCK_BYTES
    for text, part in {
        "0-0": slice(0, 1),
        f"{edge - 3}-{edge + 2}": slice(edge - 3, edge + 3),
        f"{edge}-{2 * edge - 1}": slice(edge, 2 * edge),
        f"{size - 9}-": slice(size - 9, size),
        f"{size - 9}-{size + 9}": slice(size - 9, size),
        "-700": slice(size - 700, size),
    }.items():
        response = get(range=f"bytes={text}", if_range=tag)
        assert (response.status_code, response.content) == (206, content[part]), text
        assert response.headers["content-range"] == f"bytes {part.start}-{part.stop - 1}/{size}"
    for text in (f"{size}-", "-0"):
        assert_problem(response := get(range=f"bytes={text}"), 416, "bad-range")
        assert response.headers["content-range"] == f"bytes */{size}"
    for text in ("bytes=5-2", "bytes=0-1,5-6", "bytes=-", "lines=1-2"):
        assert any_server.http.head(url, headers={"Range": text}).status_code == 200, text
    assert get(range="bytes=0-0", if_range='"other"').content == content
    assert get(if_none_match=f'"other", W/{tag}').status_code == 304
    assert get(if_match=tag, range="bytes=0-0").status_code == 206
    assert_problem(get(if_match='"other"'), 412, "changed")


def test_the_name_reaches_the_result_and_does_not_spoil_the_cache(any_server, large):
    assert large["model_file"] == large["report"]["model_file"] == "größe 1.onnx"
    page = any_server.http.get(large["artifacts"]["report.html"]).text
    assert json.dumps("größe 1.onnx") in page
    disposition = any_server.http.head(large["archive"]).headers["content-disposition"]
    assert disposition.endswith("filename*=UTF-8''gr%C3%B6%C3%9Fe%201-satura.zip")
    again = any_server.optimize(LARGE, PORTABLE, name="other.onnx")
    assert (again.headers["cache-status"], again.json()) == ("satura; hit", large)


def test_errors_use_the_name_that_the_client_gave(server):
    assert_problem(server.optimize(b"", name="some/mine.pb"), 422, "invalid-model", "'mine.pb'")
    named = {"Content-Disposition": 'attachment; filename="bare.onnx"'}
    assert_problem(
        server.http.post("/optimize", headers=named), 422, "invalid-model", "'bare.onnx'"
    )


def test_a_download_outlives_its_job(any_server):
    model = dense(62, width=200_000)  # more than the sockets between can hold
    job = any_server.optimize(model, PORTABLE | {"verify": False}).json()
    with any_server.http.stream("GET", job["archive"]) as response:
        assert any_server.http.delete(job["url"]).status_code == 204
        with zipfile.ZipFile(io.BytesIO(response.read())) as archive:
            assert archive.testzip() is None
    assert_problem(any_server.http.get(job["archive"]), 404, "not-found")


def test_head_works_wherever_get_does(server):
    job_id = server.optimize(dense(63), PORTABLE).json()["id"]
    paths = [
        x for x, ways in server.http.get("/openapi.json").json()["paths"].items() if "get" in ways
    ]
    for path in [*paths, "/", "/docs", "/docs/favicon.png", "/openapi.json", "/nothing"]:
        url = path.format(id=job_id, name="report.json")
        got, head = server.http.get(url), server.http.head(url)
        assert (head.status_code, head.content) == (got.status_code, b""), path
        assert head.headers["content-type"] == got.headers["content-type"], path
