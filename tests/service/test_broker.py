"""The broker's URL and its locks, against a real Redis."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from redis import Redis

from satura import OptionError
from satura.service.jobs.broker import Broker
from satura.service.problems import ProblemError
from satura.service.store.files import LocalFiles
from satura.service.store.jobs import JobStore
from support.programs import require
from support.servers import Server, Worker, free_port, redis_server, wait_until
from support.uploads import dense

ID = "a" * 32
PASSWORD, QUOTED_PASSWORD = "p@ss/w:rd%", "p%40ss%2Fw%3Ard%25"


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A Redis with a password that speaks only TLS: its URL, and its certificate for 127.0.0.1."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    command = [require("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    tls = f"--port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem"
    arguments = [*tls.split(), "--tls-auth-clients", "no", "--requirepass", PASSWORD]
    with redis_server(require("redis-server"), folder, port, arguments):
        yield f"rediss://:{QUOTED_PASSWORD}@127.0.0.1:{port}", folder / "cert.pem"


def round_trip(url):
    """Celery writes the message, and redis-py reads it."""
    with closing(Broker(url, 20)) as broker:
        before = broker.waiting()
        broker.push(ID)
        assert broker.waiting() == [*before, ID]


@pytest.mark.parametrize(
    "query",
    [
        "ssl_ca_certs={}",
        "ssl_ca_certs={}&ssl_cert_reqs=CERT_REQUIRED",
        "ssl_ca_certs={}&ssl_cert_reqs=required&db=3&health_check_interval=30",
        "ssl_cert_reqs=CERT_NONE&socket_timeout=9&socket_keepalive=false&client_name=ours",
    ],
)
def test_both_libraries_reach_the_same_database(secure, query):
    url, certificate = secure
    round_trip(f"{url}/1?{query.format(certificate)}")


@pytest.mark.parametrize("call", [lambda broker: broker.push(ID), Broker.waiting])
def test_both_libraries_check_the_certificate(secure, call):
    url, certificate = secure
    other_name = url.replace("127.0.0.1", "localhost")
    for untrusted in (url, f"{other_name}?ssl_ca_certs={certificate}"):
        with closing(Broker(untrusted, 20)) as broker:
            with pytest.raises(ProblemError, match="certificate"):
                call(broker)


def test_a_wrong_password_is_named(secure):
    url, certificate = secure
    with pytest.raises(ProblemError, match="password"):
        round_trip(f"{url.replace(QUOTED_PASSWORD, 'wrong')}?ssl_ca_certs={certificate}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://:secret@127.0.0.1", "redis://"),
        ("redis://:secret@127.0.0.1:port", "port"),
        ("redis://:secret@127.0.0.1/jobs", "database"),
        ("redis://:secret@127.0.0.1?db=three", "malformed"),
        ("redis://:secret@127.0.0.1?colour=red", "'colour'"),
        ("redis://:secret@127.0.0.1?ssl_cert_reqs=required", "rediss://"),
        ("rediss://:secret@127.0.0.1?ssl_cert_reqs=maybe", "required, optional, none"),
        ("rediss://:secret@127.0.0.1?ssl_ca_certs=missing.pem", "missing.pem"),
    ],
)
def test_a_bad_url_is_refused_at_the_start(url, cause):
    with pytest.raises(OptionError, match=cause) as raised:
        Broker(url, 20)
    assert "secret" not in str(raised.value)


def test_a_cluster_over_tls_ignores_the_variables_of_celery(secure, redis, tmp_path):
    url, certificate = secure
    with redis_server(redis, tmp_path) as decoy:
        names = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
        settings = {
            "broker_url": f"{url}?db=5&ssl_ca_certs={certificate}&ssl_cert_reqs=CERT_REQUIRED",
            "environment": {f"CELERY_{name}": decoy for name in names} | {"CELERY_LOADER": "none"},
        }
        with Worker(tmp_path, **settings) as worker, Server(tmp_path, **settings) as server:
            assert server.optimize(dense(0), {"native": False}).json()["state"] == "succeeded"
            assert worker.get("/readyz").is_success
            assert "p%40ss" not in worker.output() + server.output()
        assert Redis.from_url(decoy).keys() == []


def test_a_worker_that_asks_for_no_jobs_is_not_healthy(redis, tmp_path):
    with redis_server(redis, tmp_path) as url, closing(Broker(url, 20)) as broker:
        assert broker.waiting() == []
        with pytest.raises(ProblemError, match="not connected to the broker's queue"):
            broker.check_consuming()


def test_a_forgotten_lease_is_taken_again_but_a_forgotten_lock_stops_its_write(redis, tmp_path):
    with redis_server(redis, tmp_path) as url, closing(Broker(url, 4)) as broker:
        client, store = Redis.from_url(url), JobStore(LocalFiles(tmp_path), broker.locks)
        with broker.locks.lease("lease"):
            client.flushall()
            wait_until(client.keys, "the lease")
        assert client.keys() == []

        (tmp_path / "inputs").mkdir()
        job, _ = store.create(ID, tmp_path / "inputs")
        with pytest.raises(ProblemError, match="lost a lock"):
            store.update(ID, lambda job: client.flushall() and job.replace(attempts=9))
        assert store.get(ID) == job


def test_a_write_that_is_paused_at_its_last_step_cannot_undo_a_later_one(
    redis, tmp_path, monkeypatch
):
    with redis_server(redis, tmp_path) as url, closing(Broker(url, 20)) as broker:
        paused, other = (
            JobStore(LocalFiles(tmp_path), x) for x in (broker.locks, Broker(url, 20).locks)
        )
        (tmp_path / "inputs").mkdir()
        paused.create(ID, tmp_path / "inputs")

        def rename_much_later(draft, path):
            monkeypatch.undo()
            Redis.from_url(url).flushall()  # the lock expires
            other.update(ID, lambda job: job.replace(attempts=2))
            draft.replace(path)

        monkeypatch.setattr(Path, "replace", rename_much_later)
        with pytest.raises(ProblemError, match="lost a lock"):
            paused.update(ID, lambda job: job.replace(attempts=1))
        assert other.get(ID).attempts == 2
