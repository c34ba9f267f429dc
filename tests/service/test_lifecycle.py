"""Jobs that are shared, cancelled, crash or outlive their server."""

import signal
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from support.servers import Server, is_running, wait_until
from support.uploads import assert_problem, dense

PORTABLE = {"native": False}


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and s.labels == labels)


def test_identical_requests_share_a_job_and_its_cancellation(server):
    shared_before = metric(server, "satura_submissions_total", outcome="shared")
    job_id = server.submit(dense(20))
    wait_until(lambda: server.job(job_id)["progress"]["stage"], "progress")
    child = server.freeze_job()
    job = server.job(job_id)
    assert job["state"] == "running"
    assert job["progress"]["stage"] in job["progress"]["stages"]

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.optimize, dense(20))
        wait_until(
            lambda: metric(server, "satura_submissions_total", outcome="shared") > shared_before,
            "the second request",
        )
        assert server.http.delete(f"/jobs/{job_id}").status_code == 204
        assert_problem(waiting.result(), 410, "cancelled")
    wait_until(lambda: not is_running(child), "the job's process to end")
    assert_problem(server.http.get(f"/jobs/{job_id}"), 404, "not-found")
    assert not (server.settings["store_url"] / "jobs" / job_id).exists()


def test_a_child_that_dies_fails_its_own_job_alone(server):
    doomed = server.submit(dense(21), PORTABLE)
    doomed_child = server.freeze_job()
    bystander = server.submit(dense(22), PORTABLE)
    bystander_child = server.freeze_job()
    doomed_child.kill()
    bystander_child.resume()

    error = server.finished(doomed)["error"]
    assert (error["type"], error["status"]) == ("urn:satura:crashed", 500)
    assert "SIGKILL" in error["detail"]
    assert server.finished(bystander)["state"] == "succeeded"
    assert server.optimize(dense(21), PORTABLE).status_code == 200  # a failure is not cached


def test_the_queue_is_bounded_and_survives_kill_9(tmp_path):
    with Server(tmp_path, workers=1, max_queue=1) as first:
        done = first.optimize(dense(23), PORTABLE).json()
        running = first.submit(dense(24), PORTABLE)
        first.freeze_job()
        cancelled = first.submit(dense(25), PORTABLE)

        refused = first.optimize(dense(26), PORTABLE)
        assert_problem(refused, 429, "queue-full")
        assert int(refused.headers["retry-after"]) > 0
        assert first.optimize(dense(23), PORTABLE).status_code == 200  # needs no place
        first.http.delete(f"/jobs/{cancelled}")
        queued = first.submit(dense(26), PORTABLE)

        family = first.descendants()
        first.kill()
        wait_until(lambda: not any(map(is_running, family)), "the children to end")
        assert not any(tmp_path.glob("satura-*")), "temporary files were left"

    with Server(tmp_path) as second:
        assert second.job(done["id"])["report"] == done["report"]
        jobs = [second.finished(job_id) for job_id in (running, queued)]
        assert [(job["state"], job["attempts"]) for job in jobs] == [
            ("succeeded", 2),
            ("succeeded", 1),
        ]
        wait_until(lambda: not any(tmp_path.glob("store/scratch/folders/*")), "a clean store")


def test_sigterm_drains_and_a_second_signal_hands_jobs_back(tmp_path):
    with Server(tmp_path, drain_seconds=600) as server, ThreadPoolExecutor() as pool:
        finishing = pool.submit(server.optimize, dense(27), PORTABLE)
        child = server.freeze_job()
        stuck = pool.submit(server.optimize, dense(28), PORTABLE)
        server.freeze_job()

        server.terminate()
        server.wait_for_log("Draining")
        assert server.http.head("/healthz").status_code == 200
        assert_problem(server.http.get("/readyz"), 503, "unavailable")
        refused = server.optimize(dense(29))
        assert_problem(refused, 503, "unavailable")
        assert "retry-after" in refused.headers

        child.resume()
        assert finishing.result().status_code == 200
        server.process.send_signal(signal.SIGINT)
        assert_problem(stuck.result(), 503, "unavailable", "the job is kept")
        assert server.exit_status() == 0

    with Server(tmp_path) as server:
        job = server.finished(stuck.result().json()["instance"].rpartition("/")[2])
        assert (job["state"], job["attempts"]) == ("succeeded", 1)
        server.terminate()
        assert server.exit_status() == 0
