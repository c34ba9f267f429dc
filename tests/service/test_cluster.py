"""The service with a real Redis and real workers."""

import signal
import time
from contextlib import ExitStack

from support import uploads
from support.servers import Server, Worker, free_port, is_running, redis_server, wait_until
from support.uploads import assert_problem, assert_same_answers, dense

PORTABLE = {"native": False}


def kill_the_worker_of_the_job(workers):
    busy = wait_until(lambda: [w for w in workers if w.job_child()], "a busy worker")
    busy[0].freeze_job()
    busy[0].kill()
    workers.remove(busy[0])


def test_a_job_outlives_its_worker_a_bounded_number_of_times(redis, tmp_path):
    """The cluster is slow to start, so it then also shows how a worker drains."""
    with ExitStack() as stack:
        settings = {
            "broker_url": stack.enter_context(redis_server(redis, tmp_path)),
            "store_url": tmp_path / "shared",
            "lease_seconds": 3,
            "max_attempts": 2,
            "workers": 1,
            "drain_seconds": 600,
        }

        def start_worker():
            return stack.enter_context(Worker(tmp_path, **settings))

        workers = [start_worker(), start_worker()]
        server = stack.enter_context(Server(tmp_path, host_target="aarch64-neon", **settings))

        job_id = server.submit(dense(1))
        kill_the_worker_of_the_job(workers)
        job = server.finished(job_id)
        assert (job["state"], job["attempts"]) == ("succeeded", 2)
        assert job["report"]["native"]["target"] == "aarch64-neon"  # not the worker's own CPU
        assert_same_answers(server.http.get(job["artifacts"]["model.onnx"]).content, dense(1))
        assert server.job_child() is None

        job_id = server.submit(dense(2), PORTABLE)
        for _ in range(2):
            kill_the_worker_of_the_job(workers)
            workers.append(start_worker())
        job = server.finished(job_id)
        assert (job["error"]["type"], job["attempts"]) == ("urn:satura:worker-lost", 2)

        # On SIGTERM a worker finishes the job that it has.
        job_id = server.submit(dense(3), PORTABLE)
        (worker,) = workers
        child = worker.freeze_job()
        worker.terminate()
        worker.wait_for_log("Draining")
        assert_problem(worker.get("/healthz"), 503, "unavailable", "shutting down")
        child.resume()
        assert worker.exit_status() == 0
        assert server.job(job_id)["state"] == "succeeded"

        # On a second Ctrl-C it hands its job back.
        job_id = server.submit(dense(4), PORTABLE)
        worker = start_worker()
        worker.freeze_job()
        worker.process.send_signal(signal.SIGINT)
        worker.wait_for_log("Draining")
        worker.process.send_signal(signal.SIGINT)
        assert worker.exit_status() == 0
        assert (server.job(job_id)["state"], server.job(job_id)["attempts"]) == ("queued", 0)


def test_a_restart_of_redis_costs_neither_a_worker_nor_an_attempt(redis, tmp_path):
    port, lease = free_port(), 3
    settings = {
        "broker_url": f"redis://127.0.0.1:{port}/0",
        "store_url": tmp_path / "shared",
        "lease_seconds": lease,
        "max_attempts": 1,
        "workers": 1,
    }
    with Worker(tmp_path, **settings) as worker, ExitStack() as stack:
        assert_problem(worker.get("/healthz"), 503, "unavailable", "broker")
        server = stack.enter_context(Server(tmp_path, **settings))

        broker = stack.enter_context(ExitStack())

        def start_redis():
            broker.enter_context(redis_server(redis, tmp_path, port))

        start_redis()
        first = server.submit(dense(5), PORTABLE)
        child = worker.freeze_job()

        # Redis forgets the lease of a job that is running.
        broker.close()
        assert_problem(worker.get("/healthz"), 503, "unavailable", "broker")
        start_redis()
        time.sleep(lease)  # by now a lease that was not taken again has been given up
        assert server.job(first)["state"] == "running"
        assert worker.get("/healthz").is_success

        # The work ends while Redis is away.
        broker.close()
        child.resume()
        wait_until(lambda: not is_running(child), "the work to end")
        start_redis()
        assert server.finished(first)["state"] == "succeeded"

        # The task ends while Redis is away, so that Celery cannot tell Redis of it.
        cancelled = server.submit(dense(6), PORTABLE)
        worker.freeze_job()
        worker.process.suspend()
        assert server.http.delete(f"/jobs/{cancelled}").status_code == 204
        broker.close()
        worker.process.resume()
        worker.wait_for_log("Job cancelled")
        time.sleep(2)  # the acknowledgement follows at the next turn of Celery's loop
        start_redis()
        assert server.finished(server.submit(dense(7), PORTABLE))["state"] == "succeeded"
        worker.wait_until_healthy()
        assert "satura_jobs_total" in worker.get("/metrics").text


def test_a_paused_worker_loses_its_job_and_spoils_nothing(redis, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(redis_server(redis, tmp_path))
        settings = {"broker_url": url, "lease_seconds": 3, "workers": 1}
        paused = stack.enter_context(Worker(tmp_path, **settings))
        server = stack.enter_context(Server(tmp_path, **settings))
        job_id = server.submit(dense(8), PORTABLE)
        wait_until(paused.job_child, "a job's process")
        paused.process.suspend()
        with Worker(tmp_path, **settings):
            job = server.finished(job_id)
        assert (job["state"], job["attempts"]) == ("succeeded", 2)

        paused.process.resume()
        assert server.finished(server.submit(dense(9), PORTABLE))["state"] == "succeeded"
        assert server.job(job_id) == job
        assert_same_answers(server.http.get(job["artifacts"]["model.onnx"]).content, dense(8))


def test_a_bucket_as_the_store_and_a_broker_that_forgets(redis, s3, tmp_path):
    port, model = free_port(), uploads.max_plus_min()
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/ours [1].egg").write_text(uploads.MAX_PLUS_MIN)
    with ExitStack() as stack:
        settings = {
            "environment": s3,
            "store_url": "s3://bucket/satura",
            "broker_url": f"redis://127.0.0.1:{port}/0",
        }
        server = stack.enter_context(
            Server(tmp_path / "api", rules_dir=tmp_path / "rules", **settings)
        )
        with redis_server(redis, tmp_path, port):
            job_id = server.submit(model)
        assert_problem(server.http.get("/readyz"), 503, "unavailable", "broker")
        assert_problem(server.optimize(dense(4)), 503, "unavailable", "broker")
        assert server.job(job_id)["state"] == "queued"

        stack.enter_context(redis_server(redis, tmp_path, port))
        stack.enter_context(Worker(tmp_path / "worker", **settings))
        job = server.finished(job_id)
        assert job["report"]["rules"]["max-plus-min"]["used"]
        again = server.optimize(model, params={"download": "model.onnx"})
        assert again.headers["cache-status"] == "satura; hit"
        assert_same_answers(again.content, model)

        tensor = {"datatype": "FP32", "shape": [3, 5], "data": list(range(15))}
        request = {"inputs": [tensor | {"name": name} for name in "ab"]}
        answer = server.http.post(f"/v2/models/{job_id}/infer", json=request).json()
        assert answer["outputs"][0]["data"] == list(range(0, 30, 2))

        assert server.http.delete(job["url"]).status_code == 204
        listing = server.http.get(f"{settings['environment']['AWS_ENDPOINT_URL']}/bucket").text
        assert "format.json" in listing
        assert job_id not in listing
