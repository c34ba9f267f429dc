"""Keys, switches and limits, on a server that has them all set."""

import json
import socket

import httpx
import pytest

from satura import OptionError
from satura.service.api.gate import PROBES
from satura.service.server import warn_if_exposed
from satura.service.settings import Settings
from support import uploads
from support.servers import Server, wait_until
from support.uploads import assert_problem, dense


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "rules").mkdir()
    with Server(
        folder,
        api_keys="first-key, second-key",
        allow_request_rules=False,
        rules_dir=folder / "rules",
        max_upload_size="100KiB",
        max_nodes=20,
        max_subgraph_depth=1,
        max_folded_size="1MiB",
        max_infer_size="1KiB",
        upload_idle_seconds=1,
    ) as server:
        server.http.headers["Authorization"] = "Bearer first-key"
        yield server


def test_keys_cover_every_route_but_the_probes(guarded):
    paths = guarded.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/healthz/more")]
    with httpx.Client(base_url=guarded.url, trust_env=False) as stranger:
        for method, path in routes:
            response = stranger.request(method, path, headers={"X-API-Key": "first"})
            assert response.status_code == (200 if path in PROBES else 401), path
        assert_problem(stranger.get("/metrics"), 401, "unauthorized")
        assert stranger.get("/metrics", headers={"X-API-Key": "second-key"}).is_success
        assert stranger.get("/metrics", auth=("anyone", "second-key")).is_success
    assert "first-key" not in guarded.output()
    children = wait_until(guarded.descendants, "a child process")
    assert all("SATURA_API_KEYS" not in child.environ() for child in children)


def test_pages_of_other_sites_cannot_post(guarded):
    response = guarded.optimize(dense(0), headers={"Sec-Fetch-Site": "cross-site"})
    assert_problem(response, 403, "forbidden")


def test_rules_come_from_the_folder_but_not_from_requests(guarded):
    model, options = uploads.max_plus_min(), {"native": False}
    refused = guarded.optimize(model, rules={"mine.egg": uploads.MAX_PLUS_MIN})
    assert_problem(refused, 403, "forbidden", "SATURA_ALLOW_REQUEST_RULES")
    without = guarded.optimize(model, options, rules={"blank.egg": ""}).json()
    assert without["report"]["after"]["nodes"] == 3

    # Laid out as Kubernetes mounts a ConfigMap.
    folder = guarded.settings["rules_dir"]
    (folder / "..data").mkdir()
    (folder / "..data/ours.egg").write_text(uploads.MAX_PLUS_MIN)
    (folder / "ours.egg").symlink_to("..data/ours.egg")
    report = guarded.optimize(model, options).json()["report"]
    (folder / "ours.egg").unlink()
    assert report["rules"]["max-plus-min"]["used"]
    assert report["after"]["nodes"] == 1


def test_a_large_upload_is_refused_even_without_a_length(guarded):
    assert_problem(guarded.optimize(bytes(200_000)), 413, "too-large", "SATURA_MAX_UPLOAD_SIZE")
    of_unknown_length = (bytes(10_000) for _ in range(20))
    assert_problem(guarded.http.post("/optimize", content=of_unknown_length), 413, "too-large")


def test_rule_files_count_together_against_their_limit(server):
    response = server.optimize(dense(0), rules={"a.egg": ";" * 600_000, "b.egg": ";" * 600_000})
    assert_problem(response, 413, "too-large", "SATURA_MAX_RULES_SIZE")


def test_an_upload_that_stalls_times_out(guarded):
    with socket.create_connection(("127.0.0.1", httpx.URL(guarded.url).port), 60) as connection:
        connection.sendall(
            b"POST /optimize HTTP/1.1\r\nHost: localhost\r\nX-API-Key: first-key\r\n"
            b"Content-Length: 100\r\n\r\nonly this"
        )
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_too_many_nodes_are_refused(guarded):
    assert_problem(guarded.optimize(uploads.long_sum(30)), 422, "limit", "20 nodes")


def test_subgraphs_nested_too_deep_are_refused(guarded):
    def branch(name, body):
        return f"{name} () => (float[1] {name}_y) {{ {name}_y = {body} }}"

    def choice(name, then):
        branches = branch(f"{name}1", then), branch(f"{name}2", "Abs(x)")
        return "If(c) <then_branch = {}, else_branch = {}>".format(*branches)

    body = choice("outer", choice("inner", "Neg(x)"))
    model = uploads.parse(f"nested (bool c, float[1] x) => (float[1] y) {{ y = {body} }}")
    assert_problem(guarded.optimize(model), 422, "limit", "deep")


def test_a_huge_folded_constant_is_refused(guarded):
    model = uploads.parse("""
        growth (float[1] x) => (float[1] y)
        <float[2] seed = {1, 2}, int64[1] times = {1000000000000}> {
            huge = Tile(seed, times)
            waves = Sin(huge)
            total = ReduceSum(waves)
            y = Add(x, total)
        }""")
    assert_problem(guarded.optimize(model), 422, "limit", "the limit is 1,048,")  # about 1 MiB


def test_a_large_inference_request_is_refused(guarded):
    job_id = guarded.optimize(dense(1), {"native": False}).json()["id"]
    response = guarded.http.post(f"/v2/models/{job_id}/infer", content=json.dumps([0] * 1000))
    assert_problem(response, 413, "too-large", "SATURA_MAX_INFER_SIZE")


@pytest.mark.parametrize(
    ("address", "keys", "warns"),
    [("0.0.0.0", "", True), ("::", "", True), ("0.0.0.0", "k", False), ("::1", "", False)],
)
def test_warning_beyond_loopback(caplog, address, keys, warns):
    warn_if_exposed(address, Settings(api_keys=keys.split()))
    assert ("SATURA_API_KEYS" in caplog.text) == warns


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SATURA_WORKERS", "0"),
        ("SATURA_JOB_MEMORY", "plenty"),
        ("SATURA_RULES_DIR", "no/such/folder"),
        ("SATURA_API_KEYS", " , "),
        ("SATURA_BROKER_URL", "redis://127.0.0.1:1"),  # without a store
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(OptionError, match=name):
        Settings.read()


def test_the_rules_of_a_request_cannot_use_native_operators(server):
    refused = server.optimize(dense(0), rules={"mine.egg": "(unstable native)"})
    assert_problem(refused, 422, "invalid-rule", "own rules folder")
