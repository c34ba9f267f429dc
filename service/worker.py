"""The process behind `satura worker`."""

from __future__ import annotations

import logging
import threading

import prometheus_client

from satura.ir.errors import OptionError
from satura.service.jobs.backend import Backend
from satura.service.jobs.runner import Runner
from satura.service.logs import configure_logging
from satura.service.settings import Settings

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    if settings.broker_url is None:
        raise OptionError(
            "a worker needs SATURA_BROKER_URL and SATURA_STORE_URL; "
            "without a broker, `satura serve` runs the jobs itself"
        )
    configure_logging(settings)
    backend = Backend(settings)
    assert backend.broker
    runner = Runner(backend)
    if settings.worker_metrics_port is not None:
        prometheus_client.start_http_server(settings.worker_metrics_port, settings.host)

    def run(job_id: str) -> None:
        backend.scratch.clear_abandoned()  # with a bucket, the janitor cannot see this machine's
        runner.run(job_id)

    deadline = threading.Timer(settings.drain_seconds, runner.interrupt)
    deadline.daemon = True

    def drain() -> None:
        if deadline.ident is None:
            deadline.start()
            log.info("Draining; a second signal stops at once")
        else:
            runner.interrupt()

    log.info("Worker started", extra={"workers": settings.workers})
    try:
        backend.broker.consume(run, settings.workers, on_signal=drain)
    finally:
        runner.interrupt()
        backend.close()
    log.info("Stopped")
