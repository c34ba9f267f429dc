"""The process behind `satura worker`."""

from __future__ import annotations

import logging
import threading
from contextlib import ExitStack

from satura.ir.errors import OptionError
from satura.service.jobs.backend import Backend
from satura.service.jobs.runner import Runner
from satura.service.logs import configure_logging
from satura.service.problems import Kind, ProblemError
from satura.service.settings import Settings
from satura.service.worker_probes import serving_probes

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    if settings.broker_url is None:
        raise OptionError(
            "a worker needs SATURA_BROKER_URL and SATURA_STORE_URL; "
            "without a broker, `satura serve` runs the jobs itself"
        )
    configure_logging(settings)
    backend = Backend(settings)
    broker, runner = backend.broker, Runner(backend)
    assert broker

    def run(job_id: str) -> None:
        try:
            backend.clear_abandoned()  # the janitor may be on another machine
            runner.run(job_id)
        except ProblemError as error:
            log.warning("The job could not be run for now: %s", error, extra={"job": job_id})

    deadline = threading.Timer(settings.drain_seconds, runner.interrupt)
    deadline.daemon = True

    def drain() -> None:
        if deadline.ident is None:
            deadline.start()
            log.info("Draining; a second signal stops at once")
        else:
            runner.interrupt()

    def check_health() -> None:
        if deadline.ident is not None:
            raise Kind.UNAVAILABLE.error("the worker is shutting down")
        broker.check_consuming()
        backend.store.check()

    with ExitStack() as stack:
        stack.callback(backend.close)
        stack.callback(runner.interrupt)
        if (port := settings.worker_metrics_port) is not None:
            port = stack.enter_context(serving_probes(settings.host, port, check_health))
        fields = {"workers": settings.workers, "job_memory": settings.job_memory, "port": port}
        log.info("Worker started", extra=fields)
        broker.consume(run, settings.workers, on_signal=drain)
    if deadline.ident is None:
        raise Kind.INTERNAL.error("the worker has stopped taking jobs; its log has the cause")
    log.info("Stopped")
