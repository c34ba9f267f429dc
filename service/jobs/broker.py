"""The queue of a cluster: Celery on Redis."""

from __future__ import annotations

import json
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from queue import Empty
from typing import Any, cast

import celery
import celery.signals
import kombu.transport.redis

from satura.service.jobs.broker_url import BrokerUrl
from satura.service.jobs.redis_locks import RedisLocks, reachable
from satura.service.problems import Kind

_QUEUE = "satura"
_TASK = "satura.run_job"
#: A worker with a free slot hears from Redis every second, even if there is no job.
_MOST_SILENT_SECONDS = 10


class _Channel(kombu.transport.redis.Channel):
    """Notes when Redis last answered a request for a job. Celery has no call that tells."""

    last_answer = -math.inf

    def _brpop_read(self, **options: Any) -> Any:
        try:
            delivered = super()._brpop_read(**options)
        except Empty:
            _Channel.last_answer = time.monotonic()
            raise
        _Channel.last_answer = time.monotonic()
        return delivered


class Transport(kombu.transport.redis.Transport):
    Channel = _Channel


class Broker:
    """Implements `Queue`."""

    def __init__(self, url: str, lease_seconds: float) -> None:
        parsed = BrokerUrl.parse(url)
        self._redis = parsed.client()
        self.locks = RedisLocks(self._redis, lease_seconds)
        self._changing = threading.Lock()
        self._free_slots = 0
        self._last_freed = -math.inf
        # Celery puts these variables above all that it is told, and reads them at each use.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        self._celery = celery.Celery("satura", set_as_current=False)
        settings = parsed.celery_settings()
        # kombu would keep a copy of each message in Redis until its acknowledgement. If that fails,
        # the slot is never freed, and a worker with no slot never sees its connection break.
        # The janitor replaces lost messages, so acknowledgements need not leave the process.
        settings["broker_transport_options"] |= {"ack_emulation": False, "max_retries": 0}
        self._celery.conf.update(
            settings,
            broker_transport=f"{__name__}:{Transport.__name__}",
            task_default_queue=_QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,  # the janitor retries
            # Together, these keep a busy worker from reserving a job that an idle one could run.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_enable_prefetch_count_reduction=False,  # or a reconnection would cost slots
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,  # as from a Redis that is a replica for the moment
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
        )

    @reachable()
    def push(self, job_id: str) -> None:
        self._celery.send_task(_TASK, args=[job_id], task_id=job_id)

    @reachable()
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

        def run_in_slot(job_id: str) -> None:
            with self._changing:
                self._free_slots -= 1
            try:
                run(job_id)
            finally:
                with self._changing:
                    self._last_freed = time.monotonic()
                    self._free_slots += 1

        self._free_slots = threads
        # With a receiver for this signal, Celery leaves logging as it is.
        celery.signals.setup_logging.connect(lambda **_: None, weak=False)
        celery.signals.worker_shutting_down.connect(shutting_down, weak=False)
        self._celery.task(run_in_slot, name=_TASK, shared=False)
        self._celery.Worker(
            pool="threads",
            concurrency=threads,
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    def check_consuming(self) -> None:
        """Raises unless `consume` is busy in every slot, or is asking Redis for jobs."""
        with reachable():
            self._redis.ping()
        silence = time.monotonic() - max(_Channel.last_answer, self._last_freed)
        if _Channel.last_answer == -math.inf or (
            self._free_slots and silence > _MOST_SILENT_SECONDS
        ):
            raise Kind.UNAVAILABLE.error("the worker is not connected to the broker's queue")
