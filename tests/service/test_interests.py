"""Clients that leave a job, which others may share."""

import json
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from support.servers import is_running, wait_until
from support.uploads import assert_problem, dense, long_sum

PORTABLE = {"native": False}
ASYNC = {"Prefer": "respond-async"}


def post(server, model, query=""):
    """The socket of a request that has been sent. Closing it abandons the request."""
    url, body = httpx.URL(server.url), model.SerializeToString()
    client = socket.create_connection((url.host, url.port))
    head = f"POST /optimize{query} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    client.sendall(head.encode() + body)
    return client


def test_a_job_goes_with_the_last_request_that_wants_it(server):
    first = server.optimize(dense(70), headers=ASYNC).json()
    child = server.freeze_job()
    second = server.optimize(dense(70), headers=ASYNC).json()
    assert first["id"] == second["id"] and server.job(first["id"])["interest"] is None

    for url in (first["interest"], first["interest"], f"{first['url']}/interests/made-up"):
        assert server.http.delete(url).status_code == 204
        assert server.job(first["id"])["state"] == "running"
    assert server.http.delete(second["interest"]).status_code == 204
    assert_problem(server.http.get(first["url"]), 404, "not-found")
    wait_until(lambda: not is_running(child), "the job's process to end")


def test_withdrawing_takes_no_result_away(server):
    mine = server.optimize(dense(71), PORTABLE, headers=ASYNC).json()
    child = server.freeze_job()
    with post(server, dense(71), "?options=" + quote(json.dumps(PORTABLE), safe="")):
        joined = {"job": mine["id"], "outcome": "shared"}.items()
        wait_until(lambda: any(joined <= line.items() for line in server.log()), "the second")
        assert server.http.delete(mine["interest"]).status_code == 204
        child.resume()
        assert server.finished(mine["id"])["state"] == "succeeded"  # for the client that waits

    later = server.optimize(dense(71), PORTABLE, headers=ASYNC).json()
    assert server.http.delete(later["interest"]).status_code == 204
    assert server.job(mine["id"])["state"] == "succeeded"


def test_a_request_that_is_abandoned_during_its_check_leaves_no_job(server):
    def checking():
        for process in server.descendants():
            with suppress(psutil.Error):
                if Path(process.cwd()).match("scratch/folders/*/input"):
                    return process

    store = server.settings["store_url"]
    before = set(store.glob("jobs/*"))
    with post(server, long_sum(3000)):
        child = wait_until(checking, "the check", pause=0)
        child.suspend()
    wait_until(lambda: not is_running(child), "the check to be given up")
    wait_until(lambda: server.log()[-1].get("status") == 499, "the request to end")
    assert set(store.glob("jobs/*")) == before


def test_several_prefer_headers_are_one_list(server):
    lines = [("Prefer", "handling=lenient"), ("Prefer", "respond-async")]
    assert server.optimize(dense(72), PORTABLE, headers=lines).status_code == 202
    lines = [("Prefer", "respond-async"), ("Prefer", "wait=100")]
    assert server.optimize(dense(72), PORTABLE, headers=lines).status_code == 200
