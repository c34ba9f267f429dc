"""The queue and the locks of a cluster: Celery and Redis."""

from __future__ import annotations

import json
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import cast

import celery
import celery.signals
import kombu.exceptions
import redis
import redis.lock

from satura.ir.errors import OptionError
from satura.service.problems import Kind

log = logging.getLogger(__name__)

_QUEUE = "satura"
_TASK = "satura.run_job"
_TIMEOUT_SECONDS = 5


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, kombu.exceptions.OperationalError) as error:
        raise Kind.UNAVAILABLE.error("the broker cannot be reached") from error


class Broker:
    """Implements `Queue` and `Locks`."""

    def __init__(self, url: str, lease_seconds: float) -> None:
        if not url.startswith(("redis://", "rediss://")):
            raise OptionError("SATURA_BROKER_URL must start with redis:// or rediss://")
        self._lease_seconds = lease_seconds
        timeouts = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
        self._redis = redis.Redis.from_url(url, **timeouts)
        self._celery = celery.Celery("satura", broker=url, set_as_current=False)
        self._celery.conf.update(
            task_default_queue=_QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,  # the janitor retries
            # Together, these keep a busy worker from reserving a job that an idle one could run.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options={"max_retries": 0, **timeouts},
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
        )

    @_reachable()
    def push(self, job_id: str) -> None:
        self._celery.send_task(_TASK, args=[job_id], task_id=job_id)

    @_reachable()
    def waiting(self) -> list[str]:
        # Celery keeps a queue as a Redis list of JSON messages, and has no call to read it.
        messages = cast(list[bytes], self._redis.lrange(_QUEUE, 0, -1))
        return [json.loads(message)["headers"]["id"] for message in reversed(messages)]

    def is_idle(self) -> bool:
        return True

    def close(self) -> None:
        self._celery.close()
        self._redis.close()

    def consume(
        self, run: Callable[[str], None], threads: int, on_signal: Callable[[], None]
    ) -> None:
        """Calls `run` for each job. After a signal it waits for the calls under way, and returns.

        Threads suffice for the pool, as the work is done in children.
        """

        def shutting_down(**_: object) -> None:
            # Celery would answer a second Ctrl-C by killing tasks, which its threads cannot do.
            signal.signal(signal.SIGINT, lambda *_: on_signal())
            on_signal()

        # With a receiver for this signal, Celery leaves logging as it is.
        celery.signals.setup_logging.connect(lambda **_: None, weak=False)
        celery.signals.worker_shutting_down.connect(shutting_down, weak=False)
        self._celery.task(run, name=_TASK, shared=False)
        self._celery.Worker(
            pool="threads",
            concurrency=threads,
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    @contextmanager
    def hold(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """The lock expires unless it is renewed, so a dead process holds it only briefly."""
        lock = self._redis.lock(
            f"satura:lock:{name}", timeout=self._lease_seconds, sleep=0.02, thread_local=False
        )
        with _reachable():
            held = lock.acquire(blocking=wait)
        if not held:
            yield False
            return
        released = threading.Event()
        threading.Thread(target=self._renew, args=(lock, released), daemon=True).start()
        try:
            yield True
        finally:
            released.set()
            with suppress(redis.RedisError):
                lock.release()

    def _renew(self, lock: redis.lock.Lock, released: threading.Event) -> None:
        while not released.wait(self._lease_seconds / 4):
            try:
                lock.reacquire()
            except redis.RedisError:
                log.warning("A lock could not be renewed", extra={"lock": lock.name})
